"""A damaged model gives one clear line, or else weights of the right shapes.

Each fixture reads its files undamaged, so that refusing everything does not pass.
"""

import collections
import dataclasses
import io
import json
import shutil

import numpy as np
import pytest
from flax import serialization
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import fuzzing, support
from unifiedqa_v2.model.formats.huggingface.writing import write_huggingface
from unifiedqa_v2.model.formats.t5x import write_t5x
from unifiedqa_v2.model.formats.torch_pickle import TorchFile
from unifiedqa_v2.model.loading import open_model
from unifiedqa_v2.model.weights import weight_specs

CONFIG = dataclasses.replace(support.TOY_CONFIG, num_encoder_layers=1, num_decoder_layers=1)


def read_whole(folder):
    model = open_model(folder)
    assert isinstance(model.config.logits_via_embedding, bool)
    assert 0 < model.config.norm_epsilon < np.inf
    for name, spec in weight_specs(model.config).items():
        assert all(type(size) is int for size in spec.shape)
        assert np.asarray(model.read(name, ()), np.float32).shape == spec.shape


@pytest.fixture(scope="module")
def hf(tmp_path_factory):
    """With an index, as a model of several shards has."""
    folder = tmp_path_factory.mktemp("hf")
    write_huggingface(support.random_model(CONFIG), folder)
    shutil.move(folder / "model.safetensors", folder / "shard")
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"any": "shard"}}')
    read_whole(folder)
    return folder


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("t5x")
    write_t5x(support.random_model(CONFIG), folder)
    # The optimiser's state is never read, so damage there would test nothing.
    path = folder / "checkpoint_0/checkpoint"
    tree = serialization.msgpack_restore(path.read_bytes())
    del tree["optimizer"]["state"]
    path.write_bytes(serialization.msgpack_serialize(tree))
    read_whole(path.parent)
    return path.parent


@pytest.mark.parametrize("name", ["config.json", "model.safetensors.index.json"])
@given(st.data())
def test_hugging_faces_json(hf, name, data):
    document = data.draw(fuzzing.changed_value(json.loads((hf / name).read_text())))
    with fuzzing.holding(hf / name, json.dumps(document).encode()):
        read_whole(hf)


@settings(max_examples=settings().max_examples // 3)
@given(st.data())
def test_the_index_of_a_t5x_checkpoint(checkpoint, data):
    path = checkpoint / "checkpoint"
    tree = serialization.msgpack_restore(path.read_bytes())
    changed = fuzzing.changed_value(tree).map(serialization.msgpack_serialize)
    content = data.draw(changed | fuzzing.changed_bytes(path.read_bytes()))
    with fuzzing.holding(path, content):
        read_whole(checkpoint)


@pytest.fixture(scope="module", params=[True, False], ids=["zip", "legacy"])
def torch_file(request, tmp_path_factory):
    torch = pytest.importorskip("torch")
    tensors = collections.OrderedDict(a=torch.ones(3, 2).T, b=torch.ones(5)[1:])
    content = io.BytesIO()
    torch.save(tensors, content, _use_new_zipfile_serialization=request.param)
    path = tmp_path_factory.mktemp("torch") / "pytorch_model.bin"
    path.write_bytes(content.getvalue())
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(TorchFile(path).read(name, ()), tensor.numpy())
    return path


@settings(max_examples=settings().max_examples * 3)
@given(st.data())
def test_a_pytorch_file(torch_file, data):
    with fuzzing.holding(torch_file, data.draw(fuzzing.changed_bytes(torch_file.read_bytes()))):
        file = TorchFile(torch_file)
        for name, shape in file.shapes().items():
            assert np.array(file.read(name, ())).shape == shape
