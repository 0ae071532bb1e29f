import csv
import io
import json
import os
import re
import sys
import tracemalloc

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from unifiedqa_v2.datasets.user_files import limits, read_examples
from unifiedqa_v2.datasets.user_files.source import can_read_twice
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import NO_ANSWER, Example, Format

HEADER = ["question", "context", "A", "B", "answer"]
WRAPPED = ["question\ntext", "context", "option\nA", "option\nB", "answer\n"]
CELLS = [
    ["Which; of these?", "", "None", "NA", "B"],
    ["Who, then?", 'By "Muñoz",\nat last.', "", "", "Muñoz"],
    ["What code?", "It is 007.", "", "", "007"],
    ["How much?", "", "", "", "1.50"],
]
ROWS = [dict(zip(HEADER, cells, strict=True)) for cells in CELLS]
EXPECTED = [
    Example(
        id="1",
        format=Format.MULTIPLE_CHOICE,
        question="Which; of these?",
        options=("None", "NA"),
        answers=("NA",),
    ),
    Example(
        id="2",
        format=Format.EXTRACTIVE,
        format_is_guessed=True,
        question="Who, then?",
        context='By "Muñoz",\nat last.',
        answers=("Muñoz",),
    ),
    Example(
        id="3",
        format=Format.EXTRACTIVE,
        format_is_guessed=True,
        question="What code?",
        context="It is 007.",
        answers=("007",),
    ),
    Example(
        id="4",
        format=Format.ABSTRACTIVE,
        format_is_guessed=True,
        question="How much?",
        answers=("1.50",),
    ),
]


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


CSV = table([HEADER, *CELLS])
JSON_LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
SAME_CONTENT = {
    "clean.csv": CSV,
    "bom.csv": "\ufeff" + CSV,
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": "sep=;\n" + table([HEADER, *CELLS], delimiter=";"),
    "quoted.CSV": table([HEADER, *CELLS], quoting=csv.QUOTE_ALL),
    "header.csv": table([[f" {name.upper()} " for name in HEADER], *CELLS]),
    "empty_rows.csv": table([[], HEADER, CELLS[0], [""] * 5, [], *CELLS[1:], [" "]]),
    "title.csv": table([["Questions", "", "", "", ""], [], HEADER, *CELLS]),
    "joined.csv": table([HEADER, CELLS[0], HEADER, *CELLS[1:]]),
    "wrapped.csv": table([WRAPPED, CELLS[0], WRAPPED, *CELLS[1:]]),
    "wrapped.txt": table([["My quiz"], WRAPPED, *CELLS], delimiter="\t"),
    "joined_boms.csv": "".join("\ufeff" + table([HEADER, cells]) for cells in CELLS),
    "pandas.csv": table([["", *HEADER, ""], *([9, *cells, ""] for cells in CELLS)]),
    "clean.tsv": table([HEADER, *CELLS], delimiter="\t"),
    "title.txt": table([["My quiz"], HEADER, *CELLS], delimiter="\t"),
    "clean.jsonl": JSON_LINES,
    "windows.jsonl": "\ufeff\r\n" + JSON_LINES.replace("\n", "\r\n\r\n"),
    "number.jsonl": JSON_LINES.replace('"1.50"', "1.50"),
    "lines.json": JSON_LINES,
    "no_suffix": JSON_LINES,
    "list.json": json.dumps(ROWS),
    "list.jsonl": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}, indent=2),
}


@pytest.mark.parametrize("name", SAME_CONTENT)
def test_however_it_was_saved(read, name):
    assert read(name, SAME_CONTENT[name]) == EXPECTED


def test_parquet(tmp_path):
    pq.write_table(pa.Table.from_pylist([*ROWS, {}]), tmp_path / "a.parquet", row_group_size=3)
    assert list(read_examples(tmp_path / "a.parquet")) == EXPECTED


def test_parquet_with_lists_and_indexes(tmp_path):
    rows = [{"question": "Which?", "choices": ["x", "y"], "answer": 1}]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    assert next(read_examples(tmp_path / "a.parquet", index_base=0)).answers == ("y",)
    with pytest.raises(UserError, match=r"a\.parquet, row 1: .*--index-base"):
        next(read_examples(tmp_path / "a.parquet"))


def test_whole_numbers_that_pandas_made_floats_because_of_a_gap(tmp_path):
    columns = {"question": ["When?"] * 3, "answer": [1999.0, float("nan"), 1.5]}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert [e.answers for e in read_examples(tmp_path / "a.parquet")] == [("1999",), (), ("1.5",)]


def test_the_class_labels_of_hugging_face(tmp_path):
    def answers(columns, **options):
        info = {"features": {"label": {"names": ["False", "True"], "_type": "ClassLabel"}}}
        metadata = {"huggingface": json.dumps({"info": info})}
        pq.write_table(pa.table(columns, metadata=metadata), tmp_path / "a.parquet")
        return [example.answers for example in read_examples(tmp_path / "a.parquet", **options)]

    assert answers({"question": ["Is it?"] * 3, "label": [1, 0, -1]}) == [("yes",), ("no",), ()]
    with_options = {"question": ["Which?"], "options": [["x", "y"]], "label": [1]}
    assert answers(with_options, index_base=0) == [("y",)]


def test_a_remote_file():
    fsspec.filesystem("memory").pipe("/bucket/a.csv", CSV.encode())
    assert list(read_examples("memory://bucket/a.csv")) == EXPECTED
    with pytest.raises(UserError, match=r"b\.csv: cannot be read: No such file"):
        next(read_examples("memory://bucket/b.csv"))
    with pytest.raises(UserError, match=r"sg://bucket/a\.csv: cannot be opened"):
        next(read_examples("sg://bucket/a.csv"))


@pytest.mark.parametrize("examples", [[], [{"note": "x"}, {"note": "y"}]])
def test_a_row_with_a_list_of_its_own_is_one_row(read, examples):
    rows = [{"Query": "Who?", "examples": examples}, {"Query": "Why?"}]
    assert [e.question for e in read("a.json", json.dumps(rows))] == ["Who?", "Why?"]


def test_squad(read):
    answers = [{"text": text, "answer_start": 0} for text in ("Ana", "Ana", "by Ana")]
    questions = [
        {"id": "x", "question": "Who?", "answers": answers, "is_impossible": False},
        {"id": "y", "question": "When?", "answers": [], "is_impossible": True},
        {"question": "Why?"},
    ]
    article = {"id": "a", "title": "T", "paragraphs": [{"context": "By Ana.", "qas": questions}]}
    examples = read("a.json", json.dumps({"version": "v2.0", "data": [article]}))
    assert [(e.id, e.answers) for e in examples] == [
        ("x", ("Ana", "by Ana")),
        ("y", (NO_ANSWER,)),
        ("3", ()),
    ]
    assert {(e.title, e.context, e.format) for e in examples} == {("T", "By Ana.", "extractive")}


def test_a_tsv_without_quoting(read):
    [example] = read("a.tsv", 'question\tanswer\n"Emma" is by whom?\tAusten\n')
    assert example.question == '"Emma" is by whom?'


def test_a_single_column(read):
    assert [e.question for e in read("a.tsv", "Question\nWho, then?\n")] == ["Who, then?"]


def test_a_long_context(read):
    [example] = read("a.csv", table([["question", "context"], ["Who?", "word, " * 500_000]]))
    assert len(example.context) == 3_000_000


def test_the_hosts_csv_limit_is_neither_changed_nor_obeyed(tmp_path):
    (tmp_path / "a.csv").write_text(CSV)
    before = csv.field_size_limit(3)
    try:
        # Also at every call and return within the reader, where another thread might look.
        limits_seen = set()
        sys.setprofile(lambda *_: limits_seen.add(csv.field_size_limit()))
        examples = list(read_examples(tmp_path / "a.csv"))
    finally:
        sys.setprofile(None)
        after = csv.field_size_limit(before)
    assert (examples, limits_seen, after) == (EXPECTED, {3}, 3)


def test_only_a_pipe_cannot_be_read_twice(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert not any(map(can_read_twice, ["-", str(tmp_path / "pipe")]))
    assert all(map(can_read_twice, [__file__, "memory://bucket/a.csv"]))


def test_says_which_lines_it_skips(read, caplog):
    read("a.csv", "My quiz\n" + CSV)
    assert "line 1: skipping 'My quiz'" in caplog.text


GOOD = '{"question": "Who?"}\n'
BAD_FILES = [
    ("a.csv", CSV + "Who?,,x,y,C\n", "line 7: the answer 'C' is not"),
    ("a.csv", CSV + "Who, then?,,x,y,A\n", "line 7: 6 cells under a header of 5"),
    ("a.csv", CSV + "Who?,x\n", "line 7: 2 cells"),
    ("a.csv", CSV + "context,question,A,B,answer\n", "line 7: the header comes again"),
    ("a.csv", CSV + ",,,,Ana\n", "line 7: the question is empty"),
    ("a.csv", 'question,answer\n"Who?,Ana\nWhy?,So\n', "line 2: a double quote is unclosed"),
    ("a.csv", "question,answer,Answer\n", "line 1: there are two columns named"),
    ("a.csv", "frage,antwort\nWer?,Ana\n", "line 1: no column is named question"),
    ("a.csv", ",,\n", "line 1: no column is named question; found none"),
    ("a.tsv", "source\ttarget\nWho?\tAna\n", "line 1: no column is named question"),
    ("a.csv", CSV.encode("cp1252"), "line 3: not UTF-8 text"),
    ("a.csv", b"question\n" + b"Who?\n" * 5000 + b"\xe9\n", "line 5002: not UTF-8 text"),
    ("a.csv", CSV.encode("utf-16"), "line 1: not UTF-8 text"),
    ("a.tsv", "Who?\tAna".encode("utf-16-le"), "line 1: holds a NUL"),
    ("a.csv", "question,answer\n", "no questions"),
    ("a.jsonl", "", "no questions"),
    ("a.json", "[]", "no questions"),
    ("a.jsonl", GOOD + "\n" + GOOD[:-3] + "\n" + GOOD, "line 3: not valid JSON"),
    ("a.jsonl", GOOD[:-2] + "\n" + GOOD, "line 1: not valid JSON"),
    ("a.jsonl", GOOD + '"Who?"\n', "line 2: expected a JSON object"),
    ("a.jsonl", GOOD + '{"x": "Who?"}\n', "line 2: no column is named question; found 'x'"),
    ("a.jsonl", '{"question": "a", "question": "b"}', "line 1: the key 'question' is given twice"),
    ("a.jsonl", '{"id": ' + "9" * 5000 + "}", "line 1: a whole number has too many digits"),
    ("a.json", f"[\n{GOOD},\n" + '{"question": ""}]', "line 4, item 2: the question is empty"),
    ("a.json", f"[\n{GOOD}{GOOD}]", "line 3: not valid JSON"),
    ("a.json", f"[\n{GOOD}", "line 3: not valid JSON"),
    ("a.json", '{"data": [{"qas": [{"question": ""}]}]}', "data[0].qas[0]: the question is"),
    ("a.json", "[" * 100_000, "nested too deeply"),
    ("a.json", '{"data": [' * 9 + GOOD + "]}" * 9, "nested over 8 levels"),
    ("a.parquet", CSV, "not a readable Parquet file"),
    ("a.xlsx", CSV, "not a readable .xlsx file"),
    ("a.xls", "", "save it as .xlsx or CSV"),
    ("a.csv", b"PK\x03\x04\xff", "this is a workbook or a zip"),
]


@pytest.mark.parametrize(("name", "content", "cause"), BAD_FILES, ids=[c for *_, c in BAD_FILES])
def test_names_the_file_the_line_and_the_cause(read, name, content, cause):
    with pytest.raises(UserError, match=f"{re.escape(name)}.*{re.escape(cause)}"):
        read(name, content)


def test_a_missing_file(tmp_path):
    with pytest.raises(UserError, match=r"a\.csv: cannot be read: No such file"):
        next(read_examples(tmp_path / "a.csv"))


@pytest.mark.parametrize("indent", [None, 2])
def test_the_size_of_a_json_document_is_limited(read, monkeypatch, indent):
    monkeypatch.setattr(limits, "JSON_CHARACTERS", 200)
    with pytest.raises(UserError, match="over the limit of 200 characters"):
        read("a.json", json.dumps(ROWS, indent=indent))
    assert read("a.json", JSON_LINES) == EXPECTED


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("a.csv", "question,context\n", "Who?,{}\n"),
        ("a.jsonl", "", '{{"question": "Who?", "context": "{}"}}\n'),
        ("a.tsv", "", "Who? \\n {}\tAna\n"),
    ],
)
def test_streams(tmp_path, name, header, row):
    size = (tmp_path / name).write_text(header + row.format("word " * 1000) * 1000)
    tracemalloc.start()
    count = sum(1 for _ in read_examples(tmp_path / name))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 1000
    assert peak < size / 5


def test_real_squad_2(samples):
    [path] = (samples / "data/squad2").glob("dev*.json")
    articles = json.loads(path.read_text(encoding="utf-8"))["data"]
    questions = [qa for article in articles for part in article["paragraphs"] for qa in part["qas"]]
    assert [(e.id, e.answers == (NO_ANSWER,)) for e in read_examples(path)] == [
        (qa["id"], qa["is_impossible"]) for qa in questions
    ]
