import contextlib
import csv
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from unifiedqa_v2.datasets.readers import split
from unifiedqa_v2.errors import UserError

GOOD = {"question": "is it", "title": "T", "passage": "P", "answer": True}
LINE = json.dumps(GOOD) + "\n"
EXAM = {"context": "C", "question": "Q", "answers": ["x", "y"], "id_string": "i"}
TWEET = {"qid": "q", "Question": "Who", "Tweet": "T"}


@pytest.mark.parametrize(
    ("task", "name", "content", "message"),
    [
        ("boolq", "dev.jsonl", LINE + "\n{oops\n", "line 3: Expecting property name"),
        ("boolq", "dev.jsonl", [GOOD, {"question": "q"}], "line 2: missing 'title'"),
        ("boolq", "dev.jsonl", [GOOD | {"answer": "perhaps"}], "line 1: the label 'perhaps'"),
        ("boolq", "dev.jsonl", LINE.encode() * 2 + b"\xff\n", "line 3: 'utf-8' codec"),
        ("boolq", "dev.jsonl", [GOOD | {"passage": "\ud800"}], "line 1: .*surrogates"),
        ("boolq", "dev.jsonl", "[" * 100_000, "line 1: Stack overflow"),
        ("tweetqa", "dev.json", [TWEET, TWEET | {"Answer": "x"}], "record 2: expected a list"),
        ("tweetqa", "dev.json", [TWEET | {"Answer": [[1]]}], "record 1: expected a text"),
        ("tweetqa", "dev.json", json.dumps([TWEET] * 2)[:-9], "after record 1: parse error"),
        ("tweetqa", "dev.json", "[" * 100_000, "nested at most 100 deep"),
        ("reclor", "val.json", [EXAM | {"answers": {"text": ["x"]}}], "record 1: expected a list"),
        ("reclor", "val.json", [EXAM | {"answers": []}], "record 1: .* there are 0 options"),
        ("cosmosqa", "valid.csv", "id,question\nx\n", "line 2: 1 cells under a header of 2"),
        ("mcscript", "dev-data.xml", "<data>\n<instance>", "no element found: line 2"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_record_is_named_in_one_line(read, task, name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}") as error:
        read(task, {name: content})
    assert "\n" not in str(error.value)


def test_a_line_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(split, "MAX_LINE_BYTES", 20)
    with pytest.raises(UserError, match="line 1: a line must be shorter than 20 bytes"):
        read("boolq", {"dev.jsonl": LINE})


def test_a_publishers_csv_has_a_limit_of_its_own(read, monkeypatch):
    host_limit = csv.field_size_limit()
    lines = "word\n" * host_limit
    files = {"test/a_test.csv": f'"{lines}",x,y,A\n'}
    assert [example.question for example in read("mmlu", files)] == [lines.strip()]
    assert csv.field_size_limit() == host_limit
    monkeypatch.setattr(split, "MAX_LINE_BYTES", 20)
    with pytest.raises(UserError, match=r"line 1: .*field limit \(20\)"):
        read("mmlu", files)


def test_a_publishers_csv_is_read_as_it_stands(read):
    [example] = read("mmlu", {"test/a_test.csv": '"Emma" is by?, "x",y,A\n'})
    assert (example.question, example.options) == ("Emma is by?", ('"x"', "y"))


def test_byte_order_marks_line_ends_and_blank_lines_change_nothing(read):
    untidy = "\ufeff" + LINE.replace("\n", "\r\n\r\n") * 2
    assert read("boolq", {"dev.jsonl": untidy}) == read("boolq", {"dev.jsonl": LINE * 2})


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=1), inner),
    max_leaves=3,
)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(["context", "question", "answers", "label", "id_string"]), VALUES)
def test_any_value_in_any_field_is_read_soundly_or_refused(read, key, value):
    assert len(read("reclor", {"val.json": [EXAM | {"label": 1}]})) == 1
    with contextlib.suppress(UserError):
        [example] = read("reclor", {"val.json": [EXAM | {"label": 1, key: value}]})
        assert example.options
        assert set(example.answers) <= set(example.options)
