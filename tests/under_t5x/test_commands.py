"""t5x's train, eval and infer on our gin files."""

import shutil

import numpy as np
import pytest

from tests import support
from tests.under_t5x.common import (
    LENGTHS,
    ORIGINAL,
    QUESTIONS,
    ROWS,
    STEPS,
    TASK,
    examples,
    mesh,
    python,
    repacked,
)
from unifiedqa_v2 import UnifiedQA, locations
from unifiedqa_v2.model.config import Execution
from unifiedqa_v2.model.loading import open_model
from unifiedqa_v2.qa.encoding import input_text
from unifiedqa_v2.qa.metrics import METRICS
from unifiedqa_v2.training.step import TrainStep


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


OTHER_SETTINGS = {
    "WARMUP_STEPS": 5,
    "LEARNING_RATE_DECAY": "cosine",
    "WEIGHT_DECAY": 0.5,
    "MAX_GRADIENT_NORM": 0.5,
    "LABEL_SMOOTHING": 0.1,
}


@pytest.mark.parametrize("settings", [{}, OTHER_SETTINGS], ids=["the paper's", "others"])
def test_our_trainer_tracks_t5x_for_20_steps(home, run, batches, settings):
    if settings:
        run = train(home, "other", INITIAL_CHECKPOINT_PATH="initial", MIXING_CAP=50, **settings)
    files = "models/tiny.gin", "recipes/unifiedqa_v2.gin"
    recipe = support.training_config(*files, DROPOUT_RATE=0, **settings)
    step = TrainStep(ORIGINAL, Execution(), recipe.hyperparameters, mesh(), steps=STEPS)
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
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-6)

    trained = open_model(run)
    for name, weight in state.weights.items():
        moved = np.linalg.norm(trained.read(name, ()) - initial.read(name, ()))
        assert np.linalg.norm(trained.read(name, ()) - weight) < 0.01 * moved, name


def test_a_setting_that_t5x_lacks_is_refused_before_any_work(home):
    with pytest.raises(AssertionError, match="t5x cannot do LORA_RANK = 8"):
        train(home, "refused", LORA_RANK=8)
    assert not (home / "refused").exists()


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
