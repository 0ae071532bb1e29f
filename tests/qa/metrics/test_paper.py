import json
import pathlib

import pytest

from unifiedqa_v2.qa.metrics import METRICS, answers_for
from unifiedqa_v2.qa.metrics.choice import nearest_option

REFERENCE = pathlib.Path(__file__).parent / "reference"


def cases(name):
    lines = (REFERENCE / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


@pytest.mark.parametrize("name", [name for name in METRICS if name.endswith("_paper")])
def test_matches_the_authors_scripts(name):
    rows = cases(name.removesuffix("_paper"))
    assert len(rows) > 30
    for row in rows:
        score = METRICS[name](row["prediction"], row["answers"], row.get("options", ()))
        assert score == pytest.approx(row["score"], abs=1e-9), row


def test_selects_the_option_that_the_authors_select():
    for row in cases("choice"):
        assert nearest_option(row["prediction"], row["options"]) == row["selected"], row


@pytest.mark.parametrize("name", ["squad_f1_paper", "qaconv_f1_paper"])
def test_a_correct_abstention_is_marked_down(name):
    assert METRICS[name](" ⁇ no answer>", ["<No Answer>"], ()) == pytest.approx(0.8)


@pytest.mark.parametrize("name", ["drop_f1_paper", "drop_em_paper"])
def test_drop_gets_an_examples_first_answer_as_its_target_text(name):
    answers = ("Ana\tBo", "Ana")
    assert METRICS[name]("ana, bo", answers_for(name, answers), ()) == 1
    assert answers_for(name.removesuffix("_paper"), answers) == answers
