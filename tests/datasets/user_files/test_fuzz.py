"""Whatever a file holds, it gives sound examples or a UserError of one line.

Each test first reads an undamaged input, so that refusing everything does not pass.
"""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unifiedqa_v2.datasets.user_files import read_examples
from unifiedqa_v2.datasets.user_files.predictions import read_predictions
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.encoding import input_text, target_text

NAMES = st.sampled_from(
    ["question", "options", "answer", "answers", "context", "A", "B", "id", "text", "label", "data"]
)
PIECES = st.sampled_from(
    [*"\t\n\r,;|\"'[]{}:\\ -1Ab²", "\\n", " (A) ", " (B) ", "\\ud83d", "\\x", "true", "NaN"]
)
TEXT = st.lists(PIECES | NAMES | st.text(max_size=1), max_size=12).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=5,
)
OPENINGS = st.sampled_from(
    ["", "question,options,answer\nWho?,", "question\tanswers\nWho?\t", '[{"question": "', "a \\n"]
)
UNDAMAGED = {
    ".csv": b"question,options,answer\nWho?,x|y,y",
    ".tsv": b"question\tanswers\nWho?\tAna",
    ".json": b'[{"question": "Who?"}]',
    ".jsonl": b'{"question": "Who?"}',
    "": b"Who? \\n By Ana.\tAna",
}


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")

    def check(suffix, content, index_base=None):
        path = folder / f"a{suffix}"
        path.write_bytes(content)
        try:
            examples = list(read_examples(path, index_base=index_base))
        except UserError as error:
            assert str(error).startswith(str(path))
            assert len(str(error).splitlines()) == 1
            return []
        for example in examples:
            # Both must reach the tokeniser as valid UTF-8.
            "".join([input_text(example), *map(target_text, example.answers)]).encode()
            assert example.id and all(answer.strip() for answer in example.answers)
            assert not example.options or {*example.answers} <= {*example.options}
        return [example.question for example in examples]

    return check


@settings(max_examples=400)
@given(st.sampled_from([*UNDAMAGED]), OPENINGS, TEXT, st.binary(max_size=1))
def test_text(check, suffix, opening, text, stray):
    assert check(suffix, UNDAMAGED[suffix]) == ["Who?"]
    check(suffix, (opening + text).encode())
    check(suffix, opening.encode() + stray + text.encode())


@settings(max_examples=300)
@given(st.dictionaries(NAMES, VALUES, max_size=3), st.sampled_from([None, 0, 1]))
def test_rows(check, row, index_base):
    for base in ({}, {"question": "Who?"}, {"question": "Who?", "options": ["b", "1", "A"]}):
        if base:
            assert check(".jsonl", json.dumps(base).encode(), index_base) == ["Who?"]
        check(".jsonl", json.dumps(base | row).encode(), index_base)


@settings(max_examples=100)
@given(st.dictionaries(st.sampled_from(["prediction", "answer", "answers", "options"]), VALUES))
def test_predictions(tmp_path_factory, row):
    path = tmp_path_factory.getbasetemp() / "predictions.jsonl"
    undamaged = {"prediction": "b", "answers": [], "options": ["b", "1"]}
    for with_options in (False, True):
        path.write_text(json.dumps(undamaged))
        assert [p.text for p in read_predictions(str(path), with_options=with_options)] == ["b"]
        path.write_text(json.dumps(undamaged | row))
        try:
            [found] = read_predictions(str(path), with_options=with_options)
        except UserError as error:
            assert str(error).startswith(f"{path}, line 1: ")
        else:
            assert all(isinstance(text, str) for text in (found.text, *found.answers))
            assert not with_options or {*found.answers} <= {*found.options}


@settings(max_examples=150)
@given(st.data())
def test_damaged_parquet(check, data):
    file = pa.BufferOutputStream()
    pq.write_table(pa.table({"question": ["Who?"], "options": [["x", "y"]]}), file)
    content = bytearray(file.getvalue())
    assert check(".parquet", content) == ["Who?"]
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    check(".parquet", content)


def test_the_flag_for_a_wrapped_header_is_one_line_and_works(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text(json.dumps({"Asked\nof pupils": "Who mended it?", "answer": "Ana"}))
    with pytest.raises(UserError, match="--column 'question=Asked of pupils'"):
        list(read_examples(path))
    [example] = read_examples(path, columns={"question": "Asked of pupils"})
    assert example.question == "Who mended it?"
