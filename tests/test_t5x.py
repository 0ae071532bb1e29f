"""Runs stock t5x on our gin files and checkpoints. Skips unless t5x can be imported."""

import dataclasses
import importlib.util
import json
import os
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
from etils import epath

from tests import support
from unifiedqa_v2 import UnifiedQA, locations
from unifiedqa_v2.datasets import prepared
from unifiedqa_v2.model.config import Execution, T5Config
from unifiedqa_v2.model.formats.stored import StoredModel
from unifiedqa_v2.model.formats.t5x import write_t5x
from unifiedqa_v2.model.loading import open_model
from unifiedqa_v2.model.sharding import MeshShape, make_mesh
from unifiedqa_v2.model.t5 import T5
from unifiedqa_v2.model.vocabulary import Vocabulary
from unifiedqa_v2.model.weights import count_parameters, random_weights
from unifiedqa_v2.qa.encoding import input_text
from unifiedqa_v2.qa.example import Example, Format
from unifiedqa_v2.qa.metrics import METRICS
from unifiedqa_v2.training.batches import fit_shape, make_batch
from unifiedqa_v2.training.config import read_config
from unifiedqa_v2.training.step import TrainStep

if not importlib.util.find_spec("t5x"):
    pytest.skip("t5x is not importable", allow_module_level=True)

# Adafactor factors only dimensions of 128 or more, so the matrices have both kinds.
ORIGINAL = T5Config(
    emb_dim=128,
    num_heads=4,
    head_dim=48,
    mlp_dim=256,
    num_encoder_layers=2,
    num_decoder_layers=1,
    vocab_size=64,
)
GATED = dataclasses.replace(
    ORIGINAL, mlp_activations=("gelu", "linear"), logits_via_embedding=False
)
LENGTHS = {"inputs": 64, "targets": 16}
STEPS, ROWS, QUESTIONS = 20, 4, 12
TASK = "narrativeqa"


def mesh():
    return make_mesh(MeshShape(), jax.devices()[:1])


def export_random(config, folder):
    weights = random_weights(config, mesh(), seed=0)
    model = StoredModel(
        config=config,
        vocabulary=Vocabulary(support.toy_vocabulary()),
        read=lambda name, index: weights[name][index],
    )
    folder.mkdir()
    write_t5x(model, folder)
    return folder


def examples(count, seed):
    return [
        Example(
            id=row["id"],
            format=Format.ABSTRACTIVE,
            question=row["question"],
            context=row["context"],
            answers=(row["answer"],),
        )
        for row in support.questions(count, seed)
    ]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The working folder of every command: prepared data, and random weights to start from."""
    folder = tmp_path_factory.mktemp("t5x")
    data = epath.Path(folder / "data")
    prepared.write(TASK, "train", data, examples(600, seed=0))
    prepared.write(TASK, "validation", data, examples(QUESTIONS, seed=1))
    export_random(ORIGINAL, folder / "initial")
    return folder


def python(*arguments, cwd=None, devices=1):
    flags = {"XLA_FLAGS": f"--xla_force_host_platform_device_count={devices}"}
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | flags | {"HF_HUB_OFFLINE": "1"},
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    return support.finish(process)


def t5x(command, home, *files, devices=1, **settings):
    settings = {
        "MIXTURE_OR_TASK_NAME": TASK,
        "DATA_DIR": "data",
        "TASK_FEATURE_LENGTHS": LENGTHS,
        "BATCH_SIZE": ROWS,
        "ACTIVATION_DTYPE": "float32",
    } | settings
    return python(
        *("-m", f"t5x.{command}", f"--gin_search_paths={locations.GIN_DIR}"),
        *(f"--gin_file={file}" for file in (f"t5x/{command}.gin", "initial/model.gin", *files)),
        *(f"--gin.{name}={value!r}" for name, value in settings.items()),
        cwd=home,
        devices=devices,
    )


def train(home, run, **settings):
    settings = {
        "MODEL_DIR": run,
        "INITIAL_CHECKPOINT_PATH": "initial/checkpoint_1000000",
        "TRAIN_STEPS": STEPS,
        "SAVE_PERIOD": 4,
        "KEPT_STEPS": (7,),
        "EVAL_PERIOD": STEPS,
        "LOG_PERIOD": 1,
        "DROPOUT_RATE": 0.0,
        "train/utils.DatasetConfig.shuffle": False,
    } | settings
    t5x("train", home, "recipes/unifiedqa_v2.gin", **settings)
    return home / run


@pytest.fixture(scope="module")
def run(home):
    """Starts, like the recipe, from a checkpoint that is a million steps old."""
    from flax import serialization

    old = shutil.copytree(home / "initial/checkpoint_0", home / "initial/checkpoint_1000000")
    tree = serialization.msgpack_restore((old / "checkpoint").read_bytes())
    tree["optimizer"]["state"]["step"] = np.int32(1_000_000)
    (old / "checkpoint").write_bytes(serialization.msgpack_serialize(tree))
    folder = train(home, "run")
    shutil.rmtree(old)
    return folder


def saved_steps(run):
    return sorted(int(path.name.split("_")[1]) for path in run.glob("checkpoint_*"))


def logged_losses(run):
    import tensorflow as tf

    return {
        event.step: float(tf.make_ndarray(value.tensor))
        for file in (run / "train").glob("events.*")
        for event in tf.compat.v1.train.summary_iterator(str(file))
        for value in event.summary.value
        if value.tag == "loss"
    }


@pytest.fixture(scope="module")
def batches(home):
    """What t5x trains on when it does not shuffle."""
    import seqio

    from unifiedqa_v2 import tasks

    vocabulary = seqio.SentencePieceVocabulary(str(home / "initial/spiece.model"))
    tasks.add_task("t5x_batches", TASK, vocabulary, home / "data")
    converter = seqio.EncDecFeatureConverter(pack=True)
    dataset = seqio.get_dataset("t5x_batches", LENGTHS, converter, shuffle=False, batch_size=ROWS)
    yield list(dataset.take(STEPS).as_numpy_iterator())
    seqio.TaskRegistry.remove("t5x_batches")


def repacked(batches):
    """seqio's batches in our own layout, with the same examples in each row."""

    def segments(batch, row, tokens, stack):
        ids = batch[f"{stack}_segment_ids"][row]
        return [batch[tokens][row][ids == number] for number in range(1, ids.max() + 1)]

    def pairs(batch, row):
        inputs = segments(batch, row, "encoder_input_tokens", "encoder")
        targets = segments(batch, row, "decoder_target_tokens", "decoder")
        return list(zip(inputs, targets, strict=True))

    steps = [
        [pairs(batch, row) for row in range(len(batch["encoder_positions"]))] for batch in batches
    ]
    shape = fit_shape(steps, length=LENGTHS["inputs"], microbatches=1, shards=1)
    return [make_batch(rows, shape) for rows in steps]


def test_our_trainer_tracks_t5x_for_20_steps(home, run, batches):
    settings = {"MODEL_DIR": "unused", "DROPOUT_RATE": 0.0}
    recipe = read_config(["models/tiny.gin", "recipes/unifiedqa_v2.gin"], macros=settings)
    step = TrainStep(ORIGINAL, Execution(), recipe.hyperparameters, mesh())
    initial = open_model(home / "initial")
    state, ours = step.initial_state(initial.load(mesh())), []
    for batch in repacked(batches):
        state, metrics = step(state, batch, 0)
        ours.append(float(metrics.loss))

    losses = logged_losses(run)
    theirs = [losses[number] for number in range(1, STEPS + 1)]
    gap = np.abs(np.subtract(ours, theirs)).max()
    print(f"losses from {ours[0]:.3f} to {ours[-1]:.3f}, within {gap:.1e}")
    assert theirs[-1] < theirs[0] - 0.1
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-3)

    trained = open_model(run)
    for name, weight in state.weights.items():
        moved = np.linalg.norm(trained.read(name, ()) - initial.read(name, ()))
        assert np.linalg.norm(trained.read(name, ()) - weight) < 0.01 * moved, name


def test_steps_count_from_0_and_kept_steps_outlive_newer_ones(run):
    assert saved_steps(run) == [0, 7, 16, 20]
    [scores] = support.read_lines(run / f"inference_eval/uqa_{TASK}-metrics.jsonl")
    assert scores["step"] == STEPS


def test_a_resumed_run_on_two_partitions_ends_at_the_same_step(home, run):
    resumed = shutil.copytree(run, home / "resumed", ignore=shutil.ignore_patterns("*_20", "train"))
    train(home, "resumed", devices=2, MODEL_PARALLELISM=2, DROPOUT_RATE=0.1)
    assert sorted(logged_losses(resumed)) == [17, 18, 19, 20]
    assert saved_steps(resumed) == [0, 7, 16, 20]


@pytest.fixture(scope="module")
def learnt(home, toy_run):
    """A model that we trained, exported, with our own answers to the validation questions."""
    support.uqa("export", "--model", toy_run, "--format", "t5x", "--out", home / "learnt")
    answers = UnifiedQA.load(toy_run).answer_batch(examples(QUESTIONS, seed=1))
    generated = [answer.generated for answer in answers]
    assert len(set(generated)) > 3
    return generated


def test_t5x_evaluates_an_export_and_gives_our_answers(home, learnt):
    t5x("eval", home, "learnt/model.gin", CHECKPOINT_PATH="learnt", EVAL_OUTPUT_DIR="eval")
    rows = support.read_lines(home / f"eval/inference_eval/uqa_{TASK}-000000.jsonl")
    assert [row["prediction"] for row in rows] == learnt
    [scores] = support.read_lines(home / f"eval/inference_eval/uqa_{TASK}-metrics.jsonl")
    pairs = zip(learnt, examples(QUESTIONS, seed=1), strict=True)
    ours = np.mean([METRICS["rouge_l"](text, example.answers, ()) for text, example in pairs])
    assert scores["rouge_l"] == pytest.approx(100 * ours)


def test_t5x_infers_from_an_export_and_gives_our_answers(home, learnt):
    t5x("infer", home, "learnt/model.gin", CHECKPOINT_PATH="learnt", INFER_OUTPUT_DIR="infer")
    rows = support.read_lines(home / f"infer/uqa_{TASK}-predict.jsonl-00000-of-00001")
    assert [row["prediction"] for row in rows] == learnt


def test_t5x_infers_from_its_own_run(home, run):
    t5x("infer", home, CHECKPOINT_PATH="run", INFER_OUTPUT_DIR="own")
    rows = support.read_lines(home / f"own/uqa_{TASK}-predict.jsonl-00000-of-00001")
    expected = [input_text(example) for example in examples(QUESTIONS, seed=1)]
    assert [row["inputs"]["inputs_pretokenized"] for row in rows] == expected


class TheirModel:
    """t5x's model and checkpointers, without gin, on one packed row."""

    def __init__(self, config, batches):
        import seqio
        from t5x import adafactor, models, partitioning, utils
        from t5x.examples.t5 import network

        fields = network.T5Config.__dataclass_fields__
        sizes = {name: value for name, value in vars(config).items() if name in fields}
        vocabulary = seqio.PassThroughVocabulary(config.vocab_size)
        self.model = models.EncoderDecoderModel(
            network.Transformer(network.T5Config(**sizes)),
            vocabulary,
            vocabulary,
            adafactor.Adafactor(),
        )
        self.batch = {name: rows[:1] for name, rows in batches[0].items()}
        self.partitioner = partitioning.PjitPartitioner(num_partitions=1)
        self.initializer = utils.TrainStateInitializer(
            self.model.optimizer_def,
            self.model.get_initial_variables,
            {name: rows.shape for name, rows in self.batch.items()},
            self.partitioner,
        )

    def checkpointer(self, folder, layout="orbax"):
        from t5x import checkpoints

        state = self.initializer.global_train_state_shape
        if layout == "msgpack":
            return checkpoints.Checkpointer(state, self.partitioner, str(folder))
        return checkpoints.OrbaxCheckpointManagerInterface(str(folder), state, self.partitioner)

    def assert_same_logits(self, state, stored):
        theirs = jax.jit(self.model._compute_logits)(state.params, self.batch)
        theirs = theirs[self.batch["decoder_segment_ids"] > 0]
        batch = jax.tree.map(lambda array: array[0], repacked([self.batch])[0])
        forward = jax.jit(lambda w: T5(stored.config, w, Execution())(batch.inputs, batch.targets))
        ours = forward(stored.load(mesh()))[batch.targets.decoder_segment_ids > 0]
        print(f"logits within {np.abs(ours - theirs).max():.1e}")
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4)


@pytest.fixture(scope="module", params=[ORIGINAL, GATED], ids=["original", "gated"])
def pair(request, batches):
    return request.param, TheirModel(request.param, batches)


def test_t5x_restores_an_export_with_its_optimiser_and_has_our_logits(pair, tmp_path):
    config, theirs = pair
    folder = export_random(config, tmp_path / "export")
    state = theirs.checkpointer(folder).restore(path=str(folder / "checkpoint_0"))
    expected = theirs.initializer.global_train_state_shape
    assert jax.tree.map(np.shape, state.state_dict()) == jax.tree.map(
        np.shape, expected.state_dict()
    )
    theirs.assert_same_logits(state, open_model(folder))


@pytest.mark.parametrize("layout", ["msgpack", "orbax"])
def test_we_load_what_t5x_saves_and_have_its_logits(pair, layout, tmp_path):
    config, theirs = pair
    state = theirs.initializer.from_scratch(jax.random.PRNGKey(1))
    checkpointer = theirs.checkpointer(tmp_path, layout)
    checkpointer.save(state)
    if layout == "orbax":
        checkpointer.close()
    (tmp_path / "spiece.model").write_bytes(support.toy_vocabulary())
    stored = open_model(tmp_path)
    assert stored.config == config
    theirs.assert_same_logits(state, stored)


# Stands in for t5x.train, and reports what the gin files would pass to it.
DESCRIBE_SIZES = """
import json, math, sys
import gin, jax
from t5x import train as script, utils

def train(model, checkpoint_cfg, partitioner, train_dataset_cfg, total_steps, **others):
    found = {
        "architecture": vars(model.module.config),
        "checkpoint": checkpoint_cfg.restore.path,
        "kept": checkpoint_cfg.save.checkpoint_steps[:-1],
        "partitions": partitioner._num_partitions,
        "rows": train_dataset_cfg.batch_size,
        "steps": total_steps,
    }
    if size == "11b":
        shapes = {"encoder_input_tokens": (8, 512), "decoder_input_tokens": (8, 100)}
        state = utils.TrainStateInitializer(
            model.optimizer_def, model.get_initial_variables, shapes, partitioner
        )
        def held(weight, axes):
            sharding = jax.sharding.NamedSharding(partitioner.mesh, axes or jax.P())
            return math.prod(sharding.shard_shape(weight.shape))
        weights, axes = state.global_train_state_shape.params, state.train_state_axes.params
        found["held"] = sum(jax.tree.leaves(jax.tree.map(held, weights, axes)))
    return found

train = gin.configurable(train)
gin.add_config_file_search_path(sys.argv[1])
gin.add_config_file_search_path(script._DEFAULT_GIN_SEARCH_PATHS[0])
for size in sys.argv[2:]:
    gin.clear_config()
    files = ["t5x/train.gin", f"models/{size}.gin", "recipes/unifiedqa_v2.gin"]
    gin.parse_config_files_and_bindings(files, ["MODEL_DIR = 'unused'"])
    print(json.dumps(train()))
"""


def test_every_size_gets_the_recipe_and_11b_is_partitioned(tmp_path):
    sizes = [
        path.stem for path in locations.GIN_DIR.glob("models/*.gin") if "t5_1" not in path.stem
    ]
    result = python("-c", DESCRIBE_SIZES, locations.GIN_DIR, *sizes, cwd=tmp_path, devices=8)
    described = dict(zip(sizes, map(json.loads, result.stdout.splitlines()), strict=True))
    for size, theirs in described.items():
        files = [f"models/{size}.gin", "recipes/unifiedqa_v2.gin"]
        ours = read_config(files, macros={"MODEL_DIR": "unused"})
        shared = theirs["architecture"].keys() & vars(ours.architecture).keys()
        assert (
            T5Config(**{name: theirs["architecture"][name] for name in shared}) == ours.architecture
        )
        assert (theirs["rows"], theirs["steps"], theirs["kept"]) == (
            ours.batch_size,
            350_000,
            [250_000],
        )
        if ours.initial_checkpoint:
            assert size.removeprefix("flan_") in theirs["checkpoint"].lower()
            assert ("flan" in size) == ("flan" in theirs["checkpoint"])
        if size == "11b":
            assert theirs["partitions"] == 8
            assert theirs["held"] < 1.001 * count_parameters(ours.architecture) / 8
