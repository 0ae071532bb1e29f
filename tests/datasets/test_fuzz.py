"""Damaged cards, mixtures, publishers' files and prepared data give a UserError of one line.

Each test first reads its input undamaged, so that refusing everything does not pass.
"""

import contextlib
import io
import json
import zipfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from unifiedqa_v2.datasets import archives, cards, listing, mixtures, preparation, prepared
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import Example, Format

quick = settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])

WORDS = st.sampled_from(["", "*", "/", "a/**", "[", "..", "\0", "quiz", "boolq", "t.csv", "test"])
KEYS = st.sampled_from(["test", "url", "reader", "splits", "options", "label", "proportional"])
VALUES = st.recursive(
    WORDS | st.booleans() | st.integers(-1, 2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=3,
)
CARD = {
    "format": "multiple_choice",
    "metric": "choice",
    "reader": "columns",
    "splits.test": "t.csv",
    "settings.question": "q",
    "settings.options": ["a", "b"],
}
CARD_KEYS = [*CARD, "extends", "folder", "eval_split", "alternatives", "sources", "settings.id"]
CARD_KEYS += ["published", "published.test"]
PUBLISHED = [
    ("mmlu", "test/a_test.csv", 'Which?,"x, y",z,A\n'),
    ("qasc_with_ir", "qasc_with_ir/dev.tsv", "Which? \\n (A) x (B) y \\n So.\ty\n"),
    ("dream", "dev.json", '[[["Hi."], [{"question": "?", "choice": ["x"], "answer": "x"}], "1"]]'),
    (
        "quail",
        "quail_1.3_dev_randomized.xml",
        '<?xml version="1.0" encoding="UTF-8"?><d><text id="1"><text_body>So.</text_body>'
        '<questions><q id="0">Which?<a correct="True">x</a></q></questions></text></d>',
    ),
]


@contextlib.contextmanager
def sound_or_refused():
    try:
        yield
    except UserError as error:
        assert len(str(error).splitlines()) == 1


def toml(keys):
    def inline(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key} = {inline(item)}" for key, item in value.items()) + "}"
        return f"[{', '.join(map(inline, value))}]" if type(value) is list else json.dumps(value)

    return "".join(f"{key} = {inline(value)}\n" for key, value in keys.items())


def damaged(data, content):
    at = data.draw(st.integers(0, len(content) - 1))
    return content[:at] + data.draw(st.binary(min_size=1, max_size=1)) + content[at + 1 :]


@quick
@given(st.sampled_from(CARD_KEYS), VALUES)
def test_cards(own_cards, data_dir, key, value):
    def check(keys):
        own_cards({"quiz.toml": toml(keys), "t.csv": "q,a,b,label\nWhich?,x,y,1\n"})
        listing.describe("quiz", data_dir)
        card = cards.card("quiz")
        assert preparation.prepare(card, data_dir, data_dir.parent / "cards").counts == {"test": 1}

    check(CARD)
    with sound_or_refused():
        check(CARD | {key: value})


@quick
@given(st.dictionaries(st.sampled_from(["quiz", "boolq", "test"]), VALUES, max_size=2))
def test_mixtures(own_cards, entries):
    own_cards({"mixtures.toml": toml({"quiz": ["boolq"]})})
    assert mixtures.catalogue()["quiz"] == ["boolq"]
    own_cards({"mixtures.toml": toml(entries)})
    with sound_or_refused():
        for tasks in mixtures.catalogue().values():
            assert tasks and {*tasks} <= {*cards.catalogue()}


@pytest.mark.parametrize(("task", "name", "content"), PUBLISHED, ids=[row[0] for row in PUBLISHED])
@settings(quick, max_examples=20)
@given(data=st.data())
def test_publishers_files(read, task, name, content, data):
    assert len(read(task, {name: content})) == 1
    with sound_or_refused():
        for example in read(task, {name: damaged(data, content.encode())}):
            assert {*example.answers} <= {*example.options}


@settings(quick, max_examples=100)
@given(st.data())
def test_prepared_data(data_dir, data):
    address = "boolq", "train", data_dir
    examples = [Example(id="0", format=Format.YES_NO, question="Is it?", answers=("no",))]
    prepared.write(*address, examples)
    assert list(prepared.examples(*address)) == examples
    prepared.path(*address).write_bytes(damaged(data, prepared.path(*address).read_bytes()))
    with sound_or_refused():
        prepared.fingerprint(*address)
        assert list(prepared.examples(*address)) == examples


@quick
@given(st.sampled_from([zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]), st.data())
def test_archives(write_files, tmp_path, compression, data):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", compression) as archive:
        archive.writestr(zipfile.ZipInfo("t.csv"), toml(CARD), compression)

    def unpacked(content):
        path = write_files({"a.zip": content}) / "a.zip"
        files = archives.unpack(archives.File("a.zip", path), "", ["t.csv"], tmp_path)
        return [file.path.read_text() for file in files]

    assert unpacked(packed.getvalue()) == [toml(CARD)]
    with sound_or_refused():
        assert {*unpacked(damaged(data, packed.getvalue()))} <= {toml(CARD)}
