import csv
import io
import json
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests import fuzzing
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.evaluation import summaries
from unifiedqa_v2.evaluation.comparison import compare
from unifiedqa_v2.evaluation.tables import markdown

TASKS = ["boolq", "squad2", "arc_easy", "pubmedqa"]


def right_on(counts):
    """Right on the first examples of each task. A question is the name of its task."""
    return lambda x: x.answers[0] if int(x.id) < counts[x.question] else "nonsense"


@pytest.fixture
def pair(prepare, scripted):
    for task in TASKS:
        row = {"question": task, "answer": "yes"}
        options = {"options": ["yes", "no"]} if task == "arc_easy" else {}
        prepare(task, "test" if task == "pubmedqa" else "validation", [row | options] * 100)
    scripted("a", TASKS, right_on({"boolq": 50, "squad2": 30, "arc_easy": 20, "pubmedqa": 90}))
    scripted("b", TASKS, right_on({"boolq": 56, "squad2": 30, "arc_easy": 50, "pubmedqa": 80}))


def rows(text):
    return {(row["domain"], row["dataset"]): row for row in csv.DictReader(io.StringIO(text))}


def test_table_1(pair, uqa):
    found = rows(uqa("compare", "a", "b", "--format", "csv"))
    columns = ["a", "b", "b - a", "b > a?"]
    assert {key: [float(row[name]) for name in columns] for key, row in found.items()} == {
        ("in", "boolq"): [50, 56, 6, 100],
        ("in", "squad2"): [30, 30, 0, 0],
        ("in", "arc_easy"): [20, 50, 30, 100],
        ("in", "average"): [33.3333, 45.3333, 12, 66.6667],
        ("out", "pubmedqa"): [90, 80, -10, 0],
        ("out", "average"): [90, 80, -10, 0],
    }


def test_intervals_are_paired(pair, uqa):
    found = rows(uqa("compare", "a", "b", "--format", "csv"))
    # Unpaired, each of these would reach more than 12 points to either side.
    assert 0 < float(found["in", "boolq"]["low"]) < 6 < float(found["in", "boolq"]["high"]) < 13
    assert float(found["in", "squad2"]["low"]) == float(found["in", "squad2"]["high"]) == 0


def test_the_papers_scorer_takes_the_first_option_for_nonsense(pair, uqa):
    found = rows(uqa("compare", "a", "b", "--format", "csv", "--paper"))
    row = found["in", "arc_easy"]
    assert (row["metric"], row["a"], row["b - a"]) == ("choice_paper", "100.0", "0.0")
    assert found["in", "boolq"]["b - a"] == "6.0"


def test_every_form_has_the_same_numbers(pair, uqa, tmp_path):
    shown = uqa("compare", "a", "b", "--names", "old", "new", "--out", "c")
    assert re.search(r"In domain.*new - old.*new > old\?.*67%.*Out of domain", shown, re.DOTALL)
    assert re.search(r"arc_easy +choice +100 +20.0 +50.0 +\+30.0", shown)
    for format, name, line in [
        ("markdown", "table.md", "| arc_easy | choice | 100 | 20.0 | 50.0 | +30.0 |"),
        ("latex", "table.tex", r"arc\_easy & choice & 100 & 20.0 & 50.0 & +30.0 &"),
        ("csv", "table.csv", "in,arc_easy,multiple_choice,validation,choice,100,20.0,50.0,30.0,"),
    ]:
        printed = uqa("compare", "a", "b", "--names", "old", "new", "--format", format)
        assert line in printed
        assert printed == (tmp_path / "c" / name).read_text()
    with pytest.raises(UserError, match="holds an evaluation"):
        uqa("compare", "a", "b", "--out", "a")


def test_other_examples_are_refused_even_with_the_same_ids(pair, prepare, scripted, uqa):
    scripted("fewer", ["boolq"], lambda x: "yes", limit=99)
    prepare("boolq", "validation", [{"question": "boolq", "answer": "no"}] * 100)
    scripted("relabelled", ["boolq"], lambda x: "yes")
    for other in ("fewer", "relabelled"):
        with pytest.raises(UserError, match=r"cannot compare boolq .* different examples"):
            uqa("compare", "a", other)


def test_tasks_of_one_side_only_are_named_and_not_averaged(pair, scripted, write, uqa):
    scripted("c", ["boolq"], lambda x: "yes")
    shown = uqa("compare", "a", "c")
    assert re.search(r"average +100 +50.0 +100.0", shown)
    assert "not in every evaluation: squad2, arc_easy, pubmedqa" in shown
    scripted("d", [write("own.jsonl", [{"question": "q", "answer": "a"}])], lambda x: "a")
    with pytest.raises(UserError, match="no task with scores in common"):
        uqa("compare", "a", "d")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("predictions/boolq.jsonl", lambda text: text[:-1], "has been changed"),
        ("results.json", lambda text: text[:100], "is damaged"),
        ("results.json", lambda text: "[]", "is damaged"),
        ("results.json", lambda text: '{"format_version": 2}', "has format version 2"),
        (
            "results.json",
            lambda text: json.dumps(json.loads(text) | {"pending": ["drop"]}),
            "has not finished drop",
        ),
    ],
)
def test_a_folder_that_cannot_be_trusted_is_refused(pair, uqa, tmp_path, name, change, message):
    path = tmp_path / "b" / name
    path.write_text(change(path.read_text()))
    with pytest.raises(UserError, match=message):
        uqa("compare", "a", "b")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_damaged_results_give_a_table_or_one_clear_line(pair, data):
    path = Path("b/results.json")
    document = data.draw(fuzzing.changed_value(json.loads(path.read_text())))
    with fuzzing.holding(path, json.dumps(document).encode()):
        compared = compare(["b"], ["a"], paper=True)
        notes = summaries.comparison_notes(compared)
        assert "In domain" in markdown(
            summaries.comparison_tables(compared, compared.groups()), notes
        )
        assert summaries.score_tables(compared.first.results)
