import re

import numpy as np
import pytest

from tests.support import example_from_row
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import NO_ANSWER, Example, Format

METALS = ("iron", "wood", "glass")


def example(index_base=None, **row):
    return example_from_row({"question": "Which?"} | row, index_base=index_base)


def test_reads_every_field():
    row = {"ID": 12, " Question ": " Who? ", "Passage": " By Ana. ", "title": "T", "answer": "Ana"}
    assert example_from_row(row) == Example(
        id="12",
        format=Format.EXTRACTIVE,
        format_is_guessed=True,
        question="Who?",
        context=" By Ana. ",
        title="T",
        answers=("Ana",),
    )


@pytest.mark.parametrize(
    ("row", "format", "answers"),
    [
        ({}, Format.ABSTRACTIVE, ()),
        ({"context": "By Ana.", "answers": []}, Format.EXTRACTIVE, ()),
        ({"context": "By Ana.", "answer": float("nan")}, Format.EXTRACTIVE, ()),
        ({"context": "By Ana.", "answer": "ana"}, Format.EXTRACTIVE, ("ana",)),
        ({"context": "By Ana.", "answer": "Bo"}, Format.EXTRACTIVE, ("Bo",)),
        ({"context": "Ana, Bo", "answers": [["Bo", "Ana"]]}, Format.EXTRACTIVE, ("Bo\tAna",)),
        ({"context": "Ana", "answer": "<no answer>"}, Format.EXTRACTIVE, (NO_ANSWER,)),
        ({"context": "Ana", "answers": {"text": []}}, Format.EXTRACTIVE, (NO_ANSWER,)),
        ({"context": "Ana", "is_impossible": "TRUE"}, Format.EXTRACTIVE, (NO_ANSWER,)),
        ({"context": "Ana", "is_impossible": "1.0"}, Format.EXTRACTIVE, (NO_ANSWER,)),
        ({"answer": False}, Format.ABSTRACTIVE, ("no",)),
        ({"answer": np.True_, "format": "yes_no"}, Format.YES_NO, ("yes",)),
        ({"context": "It is true.", "answer": "TRUE"}, Format.EXTRACTIVE, ("yes",)),
        ({"answer": 0}, Format.ABSTRACTIVE, ("0",)),
        ({"answer": "a\tb"}, Format.ABSTRACTIVE, ("a b",)),
        ({"answer": "[1, 2]"}, Format.ABSTRACTIVE, ("[1, 2]",)),
        ({"answer": "x", "answers": ["y", "x"]}, Format.ABSTRACTIVE, ("x", "y")),
        ({"answers": "['it\\'s' \"b\"\n 1.50]"}, Format.ABSTRACTIVE, ("it's", "b", "1.50")),
        ({"options": ["yes", "no"], "answer": True}, Format.MULTIPLE_CHOICE, ("yes",)),
        ({"options": ["False", "True"], "answer": True}, Format.MULTIPLE_CHOICE, ("True",)),
    ],
)
def test_formats_and_answers(row, format, answers):
    assert (example(**row).format, example(**row).answers) == (format, answers)


@pytest.mark.parametrize(
    "row",
    [
        {"options": list(METALS)},
        {"options": np.array(METALS)},
        {"options": '["iron", "wood", "glass"]'},
        {"options": "['iron', 'wood', 'glass']"},
        {"options": "iron | wood | glass"},
        {"options": "iron\nwood\nglass"},
        {"options": "(A) iron (B) wood (C) glass"},
        {"choices": {"C": "glass", "A": "iron", "B": "wood"}},
        {"choices": {"text": METALS, "label": ["A", "B", "C"]}},
        {"choices": [{"label": "ABC"[i], "text": text} for i, text in enumerate(METALS)]},
        {"C": "glass", "A": "iron", "B": "wood", "D": ""},
        {"option1": "iron", "option2": "wood", "option3": "glass", "option4": None},
        {"choice_0": "iron", "choice_1": "wood", "choice_2": "glass", "n": 3},
        {"Option A": "iron", "Option B": "wood", "Option C": "glass"},
    ],
)
def test_forms_of_options(row):
    found = example(**row, answer="B")
    assert (found.options, found.answers) == (METALS, ("wood",))


@pytest.mark.parametrize("answer", ["wood", " Wood ", "b", "(B)", "B.", "B) wood", "Option B"])
def test_forms_of_the_chosen_option(answer):
    assert example(options=METALS, answer=answer).answers == ("wood",)


@pytest.mark.parametrize("answer", [1, "1", 1.0, np.int64(1)])
def test_an_index_needs_its_base(answer):
    with pytest.raises(UserError, match="--index-base"):
        example(options=METALS, answer=answer)
    assert example(0, options=METALS, answer=answer).answers == ("wood",)
    assert example(1, options=METALS, answer=answer).answers == ("iron",)


def test_numbers_as_options():
    assert example(options=["2", "1"], answer="1").answers == ("1",)
    assert example(options=[2, 1], answer=1).answers == ("1",)
    assert example(options=["1990", "1991"], answer=1991).answers == ("1991",)
    assert example(1, options=["2", "1"], answer="1").answers == ("2",)
    assert example(choices={"text": METALS, "label": [1, 2, 3]}, answer="2").answers == ("wood",)
    with pytest.raises(UserError, match="--index-base"):
        example(options=["2", "1"], answer=1)


def test_letters_as_options():
    assert example(options=["A", "B"], answer="B").answers == ("B",)
    assert example(options=["the", "a"], answer="A").answers == ("the",)
    assert example(options=["B", "A"], answer="(B)").answers == ("A",)
    with pytest.raises(UserError, match=r"write \(B\) for the first, \(A\) for the other"):
        example(options=["B", "A"], answer="A")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"question": " "}, "the question is empty"),
        ({"question": {"0": "Who?"}}, "must be text, but is an object"),
        ({"Question": "Who?"}, "two columns named"),
        ({"context": "\ud83d"}, "lone surrogate"),
        ({"options": "iron, wood"}, "is the only option"),
        ({"options": "[iron, wood]"}, "is not a list"),
        ({"A": "iron", "B": "", "C": "glass"}, "option B is empty"),
        ({"A": "iron", "B": "wood", "D": "glass"}, "option C is empty"),
        ({"optionA": "iron", "option1": "wood"}, "name the same option"),
        ({"A": "x", "B": "y", "options": METALS}, "given twice"),
        ({"options": METALS, "answer": "D"}, "not the text or the letter"),
        ({"options": METALS, "answer": "A) wood"}, "not the text or the letter"),
        ({"options": METALS, "answer": 0, "index_base": 1}, "index of one of 3 options"),
        ({"answers": [[["Ana"]]]}, "must be text"),
        ({"answer": "Ana", "is_impossible": True}, "there is an answer"),
        ({"is_impossible": "WAHR"}, "must be true or false, not 'wahr'"),
        ({"choices": {"text": METALS, "label": [*"AAB"]}}, "two options have the same label"),
        ({"index_base": 2}, "must be 0 or 1"),
        ({"context": "x" * 5_000_001}, "limit of 5,000,000 characters"),
        ({"options": ["x"] * 1001}, "limit of 1,000 items"),
    ],
)
def test_refuses(row, cause):
    with pytest.raises(UserError, match=re.escape(cause)):
        example(**row)


def test_names_the_columns_that_it_ignores(caplog):
    example(difficulty="hard")
    assert "Ignoring the columns 'difficulty'" in caplog.text
