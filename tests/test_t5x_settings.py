import os
import re

import gin
import pytest
import seqio

from unifiedqa_v2 import locations, t5x_settings
from unifiedqa_v2.errors import UserError


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.chdir(tmp_path)


def test_every_name_for_a_checkpoint_becomes_a_full_path(tmp_path):
    (tmp_path / "run/checkpoint_5").mkdir(parents=True)
    (tmp_path / "run/checkpoint_5/checkpoint").touch()
    public = {"google-t5/t5-small": "/public/checkpoint_9"}
    assert t5x_settings.checkpoint("google-t5/t5-small", public) == "/public/checkpoint_9"
    assert t5x_settings.checkpoint("run", public) == str(tmp_path / "run/checkpoint_5")
    assert t5x_settings.checkpoint("gone/checkpoint_1", public) == f"{tmp_path}/gone/checkpoint_1"
    assert t5x_settings.checkpoint(None, public) == ()
    with pytest.raises(UserError, match="uqa export --format t5x"):
        t5x_settings.checkpoint("v2-small", public)


def test_the_vocabulary_is_the_named_one_or_else_the_first_found(tmp_path):
    (tmp_path / "initial").mkdir()
    (tmp_path / "initial/spiece.model").touch()
    folders = ["new_run", None, "initial/checkpoint_0"]
    t5x_settings.vocabulary(None, folders)
    assert os.environ["UQA_VOCABULARY"] == str(tmp_path / "initial/spiece.model")
    t5x_settings.vocabulary("mine.model", folders)
    assert os.environ["UQA_VOCABULARY"] == "mine.model"


def test_tasks_are_chosen_as_under_our_own_trainer():
    assert t5x_settings.task_name("boolq", (), None, None) == "uqa_boolq"
    assert t5x_settings.task_name("unifiedqa_v2", (), None, None) == "unifiedqa_v2"
    # Gin asks once for each dataset.
    [name] = {t5x_settings.task_name("unifiedqa_v1", "arc_*", None, None) for _ in range(2)}
    left = {task.name for task in seqio.MixtureRegistry.get(name).tasks}
    seqio.MixtureRegistry.remove(name)
    everything = {task.name for task in seqio.MixtureRegistry.get("unifiedqa_v1").tasks}
    assert everything - left == {"uqa_arc_easy", "uqa_arc_hard"}
    with pytest.raises(UserError, match="one task or mixture"):
        t5x_settings.task_name(["boolq", "drop"], (), None, None)


@pytest.mark.parametrize(
    ("kept", "period"), [((), None), ((250_000,), 250_000), ((100_000, 250_000), 50_000)]
)
def test_the_longest_period_that_spares_every_kept_step(kept, period):
    assert t5x_settings.keep_period(kept) == period


@pytest.mark.parametrize(
    ("ours", "theirs", "refused"),
    [
        (["train"], ["train"], t5x_settings.NOT_FOR_TRAINING),
        (["eval", "infer"], ["answering", "eval", "infer"], t5x_settings.NOT_FOR_ANSWERING),
    ],
)
def test_every_setting_of_ours_is_bound_under_t5x_or_refused(ours, theirs, refused):
    def text(folder, names):
        return "".join((locations.GIN_DIR / folder / f"{x}.gin").read_text() for x in names)

    defined = re.findall(r"^(\w+) =", text("runs", [*ours, "common", "data", "files"]), re.M)
    bound = re.findall(r"%(\w+)", text("t5x", [*theirs, "common"]))
    # t5x's own files in configs/runs/ bind these. `MODEL_DIR` and the first checkpoint only stand
    # in for a missing `CHECKPOINT_PATH`, which t5x asks for.
    stock = {
        "MIXTURE_OR_TASK_MODULE",
        "BATCH_SIZE",
        "RANDOM_SEED",
        "EVAL_PERIOD",
        "EVAL_OUTPUT_DIR",
    }
    stock |= {"TASK_FEATURE_LENGTHS", "MODEL_DIR", "INITIAL_CHECKPOINT_PATH"}
    assert {*defined} - {*bound, *refused, *stock} == set()


def test_a_setting_is_refused_only_where_it_asks_for_something():
    gin.clear_config()
    gin.parse_config("LORA_RANK = None\nOPTIMIZER = 'adafactor'\nSHUFFLE_OPTIONS = False")
    t5x_settings.refuse_unsupported(training=True)
    gin.parse_config("SHUFFLE_OPTIONS = True")
    t5x_settings.refuse_unsupported(training=False)
    with pytest.raises(UserError, match="t5x cannot do SHUFFLE_OPTIONS = True"):
        t5x_settings.refuse_unsupported(training=True)
