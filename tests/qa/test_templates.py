import pytest

from tests.support import example_from_row
from unifiedqa_v2.answering.tokens import input_tokens
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.formats import hub
from unifiedqa_v2.model.vocabulary import cut
from unifiedqa_v2.qa.example import NO_ANSWER, Example, Format
from unifiedqa_v2.qa.formats import guess_format
from unifiedqa_v2.qa.templates import CASED, FLAN, UNIFIEDQA


def example(question="Who's Ana's cat?", **row):
    return example_from_row({"question": question, **row})


@pytest.mark.parametrize(
    ("template", "text", "target", "abstention"),
    [
        (UNIFIEDQA, r"whos anas cat? \n (a) tom (b) bo \n bo is.", "bo", "<no answer>"),
        (CASED, r"Who's Ana's cat? \n (a) Tom (b) Bo \n Bo is.", "Bo", "<no answer>"),
        (
            FLAN,
            "Bo is. Question: Who's Ana's cat? Options: A. Tom B. Bo Answer:",
            "B",
            "unanswerable",
        ),
    ],
)
def test_each_template_writes_a_question_its_own_way(template, text, target, abstention):
    asked = example(options=["Tom", "Bo"], context="Bo\nis.")
    assert (template.input_text(asked), template.target_text(asked, "Bo")) == (text, target)
    assert template.target_text(example(), NO_ANSWER) == abstention


@pytest.mark.parametrize("template", [CASED, FLAN])
def test_a_row_that_comes_laid_out_is_the_same_under_every_template(template):
    laid_out = r"Which? \n (A) Tom (B) Bo"
    row = Example(
        id="", format=Format.MULTIPLE_CHOICE, question="", options=("Tom", "Bo"), laid_out=laid_out
    )
    assert (template.input_text(row), template.target_text(row, "Bo")) == (laid_out.lower(), "bo")


def test_flans_letter_means_its_option():
    asked = example(options=["vitamin B", "iron"])
    assert [FLAN.meaning(asked, text) for text in ("B", "B.", "zinc")] == ["iron", "iron", "zinc"]


def test_a_cut_takes_flans_context_and_leaves_its_question():
    vocabulary = hub.standard_vocabulary()
    [tokens] = input_tokens([example(context="one two " * 99)], vocabulary, FLAN, 32)
    text = vocabulary.decode(cut(tokens, 32))
    assert len(tokens) > 32 and text.startswith("one two") and text.endswith("Ana's cat? Answer:")


@pytest.mark.parametrize(
    ("question", "is_yes_no"),
    [
        ("Does the ferry run on Sundays?", True),
        ("is there a fee when you cancel", True),
        ("Can't dogs come, or not?", True),
        ("Is it red or blue?", False),
        ("Can you name the river?", False),
        ("Will Smith was born where?", False),
        ("Island ferries are what colour?", False),
    ],
)
def test_yes_no_is_guessed_from_the_question_alone(question, is_yes_no):
    assert (guess_format(question, (), "A text.") == Format.YES_NO) == is_yes_no


def test_a_row_declares_its_format_over_the_flags():
    def format_of(**row):
        return example_from_row({"question": "Old?", **row}, format=Format.YES_NO).format

    assert format_of() == Format.YES_NO and format_of(format="Abstractive") == Format.ABSTRACTIVE
    assert format_of(options=["a", "b"]) == Format.MULTIPLE_CHOICE
    with pytest.raises(UserError, match="the format is 'pdf', not one of extractive"):
        format_of(format="pdf")
    with pytest.raises(UserError, match="but there are no options"):
        format_of(format="multiple choice")
