"""The best checkpoint and early stopping, on a job whose held-out scores are given."""

import itertools
import logging
import shutil
import types

import jax
import jax.numpy as jnp
import pytest
from etils import epath

from tests import support
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.evaluation import history
from unifiedqa_v2.model.formats.run import SavedWeights
from unifiedqa_v2.storage.run_folder import RunFolder
from unifiedqa_v2.training import loop
from unifiedqa_v2.training.adapters import keep_base
from unifiedqa_v2.training.job import Evaluation, Metrics, Schedule, State, StepData


class Counting:
    """Its one weight is the number of steps taken."""

    summary, peak_flops, tasks, steps_in_a_pass = "", None, (), 1

    def __init__(self, scores, losses=None, held_out="questions", seed=0):
        self.scores, self.losses, self.held_out = scores, losses or [1] * len(scores), held_out
        self.steps, self.manifest, self.files = len(scores) - 1, {"kind": "t5", "seed": seed}, {}
        self.abstract_state = self.initial_state()

    def initial_state(self):
        return State({"steps": jnp.zeros(1)}, {"count": jnp.int32(0)})

    def from_stored(self, state):
        return state

    to_stored = from_stored

    def batches(self, position):
        return itertools.repeat(StepData(None, (), 1, 1, {}))

    def step(self, state, batch, stop):
        metrics = Metrics(jnp.ones(()), jnp.ones(()), jnp.array(stop))
        return jax.tree.map(lambda x: x + 1, state), metrics

    def evaluate(self, state):
        step = int(state.optimizer["count"])
        return Evaluation(
            {"task": self.scores[step]}, {"task": self.losses[step]}, self.scores[step]
        )


@pytest.fixture
def train(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("unifiedqa_v2"), "handlers", [caplog.handler])
    caplog.set_level(logging.INFO, "unifiedqa_v2")

    def train(job, **settings):
        periods = {"log_period": 100, "save_period": 100, "eval_period": 1, "stall_seconds": 0}
        settings = periods | {"kept_steps": (), "profile_steps": (), "gin_text": ""} | settings
        loop.train(lambda: job, schedule := Schedule(model_dir=str(tmp_path), **settings))
        return schedule.run

    return train


def step_of(run, name=""):
    path = run.path / name
    assert RunFolder.containing(path) == run
    return int(SavedWeights(run, path).read("steps")[0])


def test_the_best_outlives_newer_checkpoints_and_is_named_at_the_end(train, caplog):
    run = train(Counting([10, 20, 50, 30, 30, 40]), save_period=1, fall_back_to_best=True)
    assert run.saved_steps() == [2, 4, 5]
    assert (step_of(run, "best"), step_of(run)) == (2, 5)
    assert f"Step 2 has the best held-out score: use --model {run}/best" in caplog.text
    assert "task        10.0    50.0    40.0" in caplog.text


def test_the_loss_decides_between_equal_scores_and_is_recorded(train):
    run = train(Counting([10, 20, 20, 20], losses=[4, 3, 1, 2]))
    assert step_of(run, "best") == 2
    assert [x["validation_loss/task"] for x in run.records("metrics.jsonl")] == [3, 1, 2]
    assert history.curves(run, 2)["validation loss/task"] == {0: 4, 1: 3, 2: 1}


@pytest.mark.parametrize(("falls_back", "expected"), [(True, 0), (False, 2)])
def test_a_run_that_only_got_worse_gives_the_model_that_it_began_with(train, falls_back, expected):
    run = train(Counting([50, 40, 30]), fall_back_to_best=falls_back)
    assert (step_of(run), step_of(run, "best"), step_of(run, "checkpoints/2")) == (expected, 0, 2)
    assert step_of(train(Counting([50, 40, 30, 60]), fall_back_to_best=falls_back)) == 3
    assert run.saved_steps() == [2, 3]


def test_early_stopping_ends_the_run_until_it_is_given_more_patience(train, caplog):
    scores = [90, 10, 20, 15, 15, 30, 95]
    assert train(Counting(scores), early_stopping=2).saved_steps()[-1] == 4
    assert train(Counting(scores), early_stopping=2).saved_steps()[-1] == 4
    assert "stopped early at step 4" in caplog.text
    assert step_of(train(Counting(scores), early_stopping=3), "best") == 6


def test_early_stopping_needs_questions_and_best_needs_scores(train):
    with pytest.raises(UserError, match="EARLY_STOPPING needs held-out"):
        train(Counting([0, 0], held_out=""), early_stopping=1)
    with pytest.raises(UserError, match="has no best step"):
        step_of(train(Counting([0, 0], held_out="")), "best")


def test_scores_on_other_questions_do_not_compete(train):
    train(Counting([10, 90]))
    assert step_of(train(Counting([0, 0, 20, 10], held_out="others")), "best") == 2


def test_a_best_that_was_lost_gives_way(train, tmp_path):
    train(Counting([10, 90, 20]))
    shutil.rmtree(tmp_path / "checkpoints/1")
    assert step_of(train(Counting([10, 90, 20, 30, 25])), "best") == 3


def test_a_checkpoint_that_adapters_need_is_never_deleted(train):
    run = train(Counting([0, 0], held_out=""))
    keep_base(types.SimpleNamespace(source=str(run.checkpoint(1)), step=1))
    assert train(Counting([0] * 6, held_out=""), save_period=1).saved_steps() == [1, 4, 5]


def test_a_run_that_failed_at_its_first_step_may_start_again_otherwise(train, tmp_path):
    failing = Counting([90, 10])
    failing.step = lambda state, *_, **__: (state, Metrics(*jnp.full(3, jnp.nan)))
    with pytest.raises(UserError, match="not finite"):
        train(failing)
    with pytest.raises(UserError, match="no complete checkpoint"):
        step_of(RunFolder(epath.Path(tmp_path)))
    assert step_of(train(Counting([10, 20], seed=1)), "best") == 1


def test_a_real_run_has_losses_for_its_task_in_every_record(toy_run, tmp_path):
    first, *_, last = support.read_lines(toy_run / "evaluations.jsonl")
    line = support.read_lines(toy_run / "metrics.jsonl")[-1]
    assert line["loss/train.jsonl"] == pytest.approx(line["loss"], abs=1e-5)
    assert line["validation_loss/train.jsonl"] == last["losses"]["train.jsonl"] < 0.1
    assert first["losses"]["train.jsonl"] > 3
    [events] = (toy_run / "tensorboard").glob("events.*")
    assert b"train/loss/train.jsonl" in events.read_bytes()
    assert b"validation_loss/train.jsonl" in events.read_bytes()
    file = support.write_questions(tmp_path / "q.jsonl", 3)
    support.uqa_in_process("evaluate", file, "--model", toy_run / "best", "--out", tmp_path / "e")
    assert "step, for train.jsonl" in (tmp_path / "e/report.html").read_text()
