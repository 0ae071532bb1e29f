"""Our own reader and writer. tests/under_t5x holds them to the real t5x."""

import dataclasses
import json
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import orbax.checkpoint as ocp
import pytest
from flax import serialization, traverse_util

from tests import support
from tests.support import random_model
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.formats.t5x import write_t5x
from unifiedqa_v2.model.loading import open_model
from unifiedqa_v2.model.weights import count_parameters, weight_specs

# Its widest matrices take two chunks.
ORIGINAL = dataclasses.replace(support.TOY_CONFIG, mlp_dim=2100, num_decoder_layers=1)
GATED = support.gated(ORIGINAL)
KERNEL = "encoder/layers_1/mlp/wo/kernel"


def assert_same(found, expected):
    assert found.config == expected.config
    assert found.vocabulary.serialized == expected.vocabulary.serialized
    for name in weight_specs(expected.config):
        np.testing.assert_array_equal(found.read(name, ()), expected.read(name, ()))


@pytest.fixture
def checkpoint(tmp_path):
    write_t5x(random_model(ORIGINAL), tmp_path)
    return tmp_path / "checkpoint_0"


def edit(checkpoint, change):
    tree = serialization.msgpack_restore((checkpoint / "checkpoint").read_bytes())
    change(tree)
    (checkpoint / "checkpoint").write_bytes(serialization.msgpack_serialize(tree))


def save_with_orbax(model, folder):
    weights = {name: model.read(name, ()) for name in weight_specs(model.config)}
    state = {"target": traverse_util.unflatten_dict(weights, sep="/"), "state": {"step": 3}}
    with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as checkpointer:
        checkpointer.save(folder, ocp.args.Composite(state=ocp.args.PyTreeSave(state)))


@pytest.mark.parametrize("config", [ORIGINAL, GATED])
def test_an_export_loads_from_its_folder_or_its_checkpoint(config, tmp_path):
    model = random_model(config)
    write_t5x(model, tmp_path)
    assert_same(open_model(tmp_path), model)
    across_chunks = (slice(2000, 2090), slice(2, 5))
    part = open_model(tmp_path / "checkpoint_0").read(KERNEL, across_chunks)
    np.testing.assert_array_equal(part, model.read(KERNEL, across_chunks))


def test_a_checkpoint_copied_from_a_bucket_is_read_from_where_it_is(checkpoint):
    def as_in_a_bucket(tree):
        spec = tree["optimizer"]["target"]["token_embedder"]["embedding"]
        spec["path"] = spec["kvstore"]["path"]
        spec["kvstore"] = {"driver": "no-such-driver", "bucket": "elsewhere"}

    edit(checkpoint, as_in_a_bucket)
    assert_same(open_model(checkpoint), random_model(ORIGINAL))


def test_a_model_folder_gives_its_newest_whole_checkpoint(checkpoint):
    folder, newer = checkpoint.parent, random_model(GATED)
    shutil.copytree(checkpoint, folder / "checkpoint_9")
    save_with_orbax(newer, folder / "checkpoint_10")
    shutil.copytree(folder / "checkpoint_10", folder / "checkpoint_11.orbax-checkpoint-tmp")
    (folder / "checkpoint_12").mkdir()
    assert open_model(folder).step == 10
    assert_same(open_model(folder), newer)


def test_an_export_survives_the_clean_up_that_t5x_runs_in_a_bucket(checkpoint):
    options = ocp.CheckpointManagerOptions(
        cleanup_tmp_directories=True,
        temporary_path_class=ocp.path.atomicity.CommitFileTemporaryPath,
    )
    for folder in (checkpoint, checkpoint.parent):
        (folder / "unmarked").mkdir()
        with ocp.CheckpointManager(folder, options=options) as manager:
            manager.save(1, args=ocp.args.JsonSave({}))  # Waits for the clean-up.
        assert not (folder / "unmarked").exists()
    assert_same(open_model(checkpoint), random_model(ORIGINAL))


def test_absurd_chunks_are_refused_before_any_is_allocated(checkpoint):
    path = checkpoint / f"target.{KERNEL.replace('/', '.')}" / ".zarray"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"chunks": [10**7, 10**7]}))
    with pytest.raises(UserError, match="chunks far larger"):
        open_model(checkpoint)


def test_a_lost_chunk_is_not_read_as_zeros(checkpoint):
    (checkpoint / f"target.{KERNEL.replace('/', '.')}" / "1.0").unlink()
    with pytest.raises(UserError, match="damaged"):
        open_model(checkpoint).read(KERNEL, ())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "damaged"),
        (b"\x82\xa7version", "damaged"),
        (b"\x07", "damaged"),
        (b'model_checkpoint_path: "model.ckpt-1251000"', "TensorFlow checkpoint"),
    ],
)
def test_a_file_of_another_kind_is_named(checkpoint, content, message):
    (checkpoint / "checkpoint").write_bytes(content)
    with pytest.raises(UserError, match=message):
        open_model(checkpoint)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tree: tree.update(version=4), "format version 4"),
        (lambda tree: tree["optimizer"]["target"].update(lost={"kvstore": 3}), "damaged"),
        (lambda tree: tree["optimizer"]["target"].pop("encoder"), "no matrix encoder/relpos_bias"),
        (lambda tree: tree["optimizer"]["target"]["decoder"].pop("decoder_norm"), "is missing"),
        (lambda tree: tree["optimizer"]["target"].update(prompt=np.ones(3)), r"prompt. is \(3,"),
    ],
)
def test_another_model_is_refused(checkpoint, change, message):
    edit(checkpoint, change)
    with pytest.raises(UserError, match=message):
        open_model(checkpoint)


def test_an_unusual_vocabulary_is_not_taken_for_that_of_t5(checkpoint):
    (checkpoint.parent / "spiece.model").unlink()
    with pytest.raises(UserError, match="copy its SentencePiece model"):
        open_model(checkpoint)


def test_a_model_that_t5x_would_compute_differently_is_not_exported(tmp_path):
    with pytest.raises(UserError, match="relative_max_distance to be 128, not 64"):
        write_t5x(random_model(dataclasses.replace(ORIGINAL, relative_max_distance=64)), tmp_path)


def test_an_export_never_holds_the_whole_model(tmp_path):
    config = dataclasses.replace(ORIGINAL, emb_dim=256, head_dim=64, num_encoder_layers=12)
    model = random_model(config)
    tracemalloc.start()
    write_t5x(model, tmp_path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * count_parameters(config) / 4


def test_the_command_exports_without_tensorflow_or_t5x(checkpoint, tmp_path):
    hide = "import sys; sys.modules['tensorflow'] = sys.modules['t5x'] = None; "
    arguments = ["export", "--model", checkpoint, "--format", "t5x", "--out", tmp_path / "again"]
    subprocess.run([sys.executable, "-c", hide + support.MAIN, *arguments], check=True)
    assert_same(open_model(tmp_path / "again"), random_model(ORIGINAL))
