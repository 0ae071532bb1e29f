"""Long contexts, lists of passages, and files and folders of documents."""

import json
import os

import hypothesis
import pytest
from hypothesis import strategies as st

from tests import support
from tests.support import example_from_row
from unifiedqa_v2.answering import documents
from unifiedqa_v2.answering.passages import Passage
from unifiedqa_v2.answering.readings import Planner, Purpose
from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.templates import FLAN, UNIFIEDQA

ROOMS = [
    f"Room {n} holds maps from the {n + 10}th century, which a local family gave to the town."
    for n in range(60)
]
DIRECTOR = "The director of the Harbour Museum is Lena Okafor."
ARTICLE = " ".join([*ROOMS[:40], DIRECTOR, *ROOMS[40:]])
PIECES = ["Cat. ", "Muñoz's\n", "\n\n", "x" * 70, "漢字 is a word ", "3.14, ", " ", "\r\n \r\n"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=300).map("".join)


@hypothesis.given(TEXTS, st.integers(16, 400))
def test_passages_are_short_true_to_their_offsets_and_leave_nothing_out(text, longest):
    covered, passages = set(), list(Passage(text).split(longest))
    for passage, _, start in passages:
        assert 0 < len(passage) <= longest and text[start:].startswith(passage)
        covered.update(range(start, start + len(passage)))
    assert all(character.isspace() or at in covered for at, character in enumerate(text))
    assert sum(len(passage.text) for passage in passages) <= 2 * len(text)


def test_a_text_is_split_at_paragraphs_and_else_at_sentences():
    first, second = " ".join(ROOMS[:3]), " ".join(ROOMS[3:6])
    split = Passage(f"# Rooms\n\n{first}\n\n{second}\n").split()
    assert [passage.text for passage in split] == [f"# Rooms\n\n{first}", second]
    pieces = [passage.text for passage in Passage(ARTICLE).split()]
    assert len(pieces) > 3 and all(x.startswith(("Room", "The")) and x[-1] == "." for x in pieces)


@hypothesis.settings(max_examples=40)
@hypothesis.given(TEXTS, st.sampled_from([FLAN, UNIFIEDQA]), st.sampled_from([(), ("a", "cat")]))
def test_whatever_is_read_fits(flan, text, template, options):
    row = {"question": "Which cat?", "context": text, "options": options}
    [readings] = Planner(flan.vocabulary, template, 96).plan(
        [example_from_row(row)],
    )
    assert all(len(x.tokens) <= 96 for x in readings if x.purpose == Purpose.ANSWER)


def test_a_long_context_is_answered_from_what_bears_on_the_question(flan):
    rows = [
        {"question": "Who is the director of the Harbour Museum?"},
        {"question": "Who directs the Harbour Museum?", "options": ["Tom Reed", "Lena Okafor"]},
        {"question": "Is Lena Okafor the director of the museum?"},
    ]
    span, option, yes = flan.answer_batch([row | {"context": ARTICLE} for row in rows])
    assert span.answer == ARTICLE[span.start : span.end] == option.answer == "Lena Okafor"
    assert yes.answer == "yes" and span.source is None
    assert not (span.cut or option.cut or yes.cut)


@pytest.mark.parametrize("rooms", [2, 60])
def test_a_list_of_passages_gives_the_place_and_offsets_within_it(flan, rooms):
    passages = [*ROOMS[:rooms], "", DIRECTOR, "It has a shop."]
    answer = flan.answer("Who is the director of the Harbour Museum?", context=passages)
    assert answer.source == rooms + 1
    assert answer.answer == DIRECTOR[answer.start : answer.end] == "Lena Okafor"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {
        "docs/town/museum.md": f"\ufeff# Museum\r\n\r\n{ARTICLE}",
        "docs/ferry.txt": "The island ferry is painted orange.",
        "docs/empty.txt": "",
        "docs/.drafts/ferry.txt": "The island ferry is painted green. The ferry is painted green.",
        "docs/scan.pdf": "%PDF",
        "docs/rows.jsonl": '{"text": "It rains."}\n'
        '{"id": "m", "title": "Mill", "text": "It closed in 1990."}',
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
    return tmp_path / "docs"


def test_answers_from_a_folder_name_their_source(flan, folder, caplog):
    questions = ["Who is the director?", "What colour is the ferry?", "When did the mill close?"]
    rows = [{"question": text} for text in [*questions, "Why quasars?"]]
    rows.append({"question": "What colour is the ferry?", "context": "The ferry is blue."})
    director, ferry, mill, unknown, own = flan.answer_batch(rows, documents="docs")
    assert director.source == os.path.join("docs", "town", "museum.md")
    text = (folder.parent / director.source).read_text("utf-8-sig")
    assert director.answer == text[director.start : director.end] == "Lena Okafor"
    assert (ferry.answer, ferry.source) == ("orange", "docs/ferry.txt")
    assert (mill.answer, mill.source, mill.start) == ("1990", "docs/rows.jsonl#m", 13)
    assert (unknown.answer, unknown.score, unknown.source) == (None, 0, None)
    assert (own.answer, own.source) == ("blue", None)
    assert "Leaving out 1 files, such as docs/scan.pdf" in caplog.text


def test_documents_are_indexed_once_until_one_changes(folder):
    def index():
        return documents.index_of(documents.list_documents([folder, folder / "ferry.txt"]))

    assert (first := index()) is index() and len(first.search("ferry", 5)) == 1
    (folder / "ferry.txt").write_text("The ferry sank.")
    assert index().search("ferry", 5)[0].passage.text == "The ferry sank."


def test_the_command_takes_several_documents_and_overwrites_none(toy_run, tmp_path):
    files = [tmp_path / "a.txt", tmp_path / "b.txt"]
    for file, text in zip(files, ["salt town", "blue milk word"], strict=True):
        file.write_text(text)
    command = ["answer", "--model", toy_run, "--documents", *files, "-q", "first word?"]
    answer = json.loads(support.uqa_in_process(*command, "--json").stdout)
    assert (answer["source"], answer["start"]) == (str(files[1]), 0)
    refused = support.uqa_in_process(*command, "--output", files[0], expect=2)
    assert "is an input" in refused.stderr and files[0].read_text() == "salt town"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"fine\ncaf\xe9", r"a.txt, line 2: not UTF-8"),
        ("a.jsonl", b'{"text": "fine"}\n{"title": "t"}', r"a.jsonl, line 2: .* needs the key text"),
        ("a.docx", b"PK", r"a.docx: documents are .txt"),
        ("a.md", b"", r"there is no text in .*a.md"),
        ("large.md", b"x" * 101, r"over the limit of 100 bytes"),
        ("missing", None, r"missing: there is no such"),
    ],
)
def test_bad_documents_are_named(name, content, message, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "DOCUMENTS_BYTES", 100)
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        documents.index_of(documents.list_documents(tmp_path / name))
