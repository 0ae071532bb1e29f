"""What an answer says of itself: its format, its place, its score and its limits."""

import dataclasses
import math

import numpy as np
import pytest

from tests import support
from tests.support import example_from_row
from unifiedqa_v2 import Answer, UnifiedQA
from unifiedqa_v2.answering import choices, extraction
from unifiedqa_v2.answering.passages import Passage
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.templates import FLAN, UNIFIEDQA


def example(question, **row):
    return example_from_row({"question": question, **row})


@pytest.fixture
def extract(flan):
    def extract(generated, question, context):
        asked = example(question, context=context)
        return extraction.extract(asked, [Passage(context)], generated, 0.5, flan._combiner._finder)

    return extract


@pytest.mark.parametrize("question", ["Does it float?", "What floats?"])
@pytest.mark.parametrize("gold", ["yes", "cork", "<No Answer>", "something else"])
def test_a_gold_answer_changes_nothing_else(question, gold):
    labelled = example(question, context="Cork floats.", answer=gold)
    assert dataclasses.replace(labelled, answers=()) == example(question, context="Cork floats.")


def test_a_plain_or_declared_yes_no_question_gets_yes_or_no(toy):
    # This model has never said either.
    assert toy.answer("Is it red?", context="red town").answer in ("yes", "no")
    assert toy.answer("first word?", context="red town", format="yes/no").answer in ("yes", "no")
    assert toy.answer("Is it red?", context="red town", format="extractive").probabilities is None


def test_a_taught_answer_to_a_yes_no_question_is_kept():
    asked = example("Can I return it?")
    assert not choices.candidates(asked, FLAN, "Only with a receipt.", -0.01)
    assert choices.candidates(asked, FLAN, "Only with a receipt.", -3) == ("yes", "no")


def test_a_model_that_answers_with_a_label_is_scored_on_labels():
    def candidates(generated, template=UNIFIEDQA):
        return [*choices.candidates(example("?", options=["Oak", "B"]), template, generated, 0)]

    assert candidates("oak") == candidates("b") == ["oak", "b"]
    assert candidates("(B)") == ["(A)", "(B)"]
    assert candidates("(a) oak") == ["(a) oak", "(b) b"]
    assert candidates("B", FLAN) == candidates("pine", FLAN) == ["A", "B"]
    assert candidates("B.", FLAN) == ["A.", "B."] and candidates("Oak", FLAN) == ["Oak", "B"]


def test_a_long_option_is_not_marked_down_for_its_length():
    asked = example("Why?", options=["snow", "a storm had flooded the pitch"])
    first, second = choices.choose(asked, "", np.array([-3.0, -4.0]), [2, 8])
    assert first.choice == 1 and first.score + second.score == pytest.approx(1)


@pytest.mark.parametrize("template", [FLAN, UNIFIEDQA])
def test_options_that_differ_only_in_case_do_not_tie(flan, template):
    qa = UnifiedQA(flan.engine, flan.vocabulary, template)
    answer = qa.answer("What is its symbol?", ["CO", "Co", "Cu"], "The symbol of cobalt is Co.")
    assert abs(answer.probabilities[0] - answer.probabilities[1]) > 0.01


@pytest.mark.parametrize(
    ("generated", "question", "context", "start"),
    [
        ("5", "How deep is the well?", "The wall is 2.5 m high. The well is 5 m deep.", 36),
        ("5", "How cold?", "It was -5, 5.5 or 5,000, and not 5.", 33),
        ("1995", "Until when?", "It ran in 1990-1995.", 15),
        ("1990", "When did the mill close?", "It was sold in 1990. The mill closed in 1990.", 40),
        ("US", "Where?", "It took us to the US.", 18),
    ],
)
def test_offsets_are_of_the_occurrence_that_answers(extract, generated, question, context, start):
    assert extract(generated, question, context).start == start


def test_an_abstention_is_none_and_the_unknown_mark_never_shows(extract):
    said = ["⁇ no answer>", "mu ⁇ oz", "a se ⁇ or", "⁇ n nobody"]
    answers = [extract(text, "Who is Muñoz?", "Nobody.").answer for text in said]
    assert answers == [None, "Muñoz", "a se or", "Nobody"]


def test_flans_doubt_lowers_a_score_and_at_last_withholds_the_answer():
    answer = Answer(id="1", answer="Leeds", generated="Leeds", score=0.5)
    sure, unsure, none = (
        extraction.with_doubt([answer], math.log(p))[0] for p in (1e-8, 0.05, 0.2)
    )
    assert 0.49 < sure.score < 0.5 and unsure.score < 0.3 and unsure.answer == "Leeds"
    assert none.answer is None


def test_flan_scores_a_question_that_the_text_does_not_answer_lower(flan):
    questions = ["Who mended the kite?", "Which company sold the piano?"]
    rows = [{"question": text, "context": "Bruno mended the kite."} for text in questions]
    right, wrong = flan.answer_batch(rows)
    assert right.answer == "Bruno" and right.score > 0.6 and wrong.score < 0.3
    strict = UnifiedQA(flan.engine, flan.vocabulary, FLAN, min_score=0.5)
    kept, withheld = strict.answer_batch(rows)
    assert kept == right and (withheld.answer, withheld.start) == (None, None)


def test_an_answer_that_meets_the_length_limit_is_marked(toy_run):
    lengths = '--gin.TASK_FEATURE_LENGTHS={"inputs": 64, "targets": 2}'
    ask = ["answer", "--model", toy_run, "-q", "first word?", "-c", "green bread", "--json"]
    assert "truncated" not in support.uqa_in_process(*ask).stdout
    result = support.uqa_in_process(*ask, lengths)
    assert '"truncated": true' in result.stdout and "length limit" in result.stderr


def test_a_script_that_the_model_lacks_gets_no_answer(flan, caplog):
    rows = [
        {"question": "谁修好了钟？", "context": "昨天木匠修好了钟。"},
        {"question": "Who mended the clock?", "context": "Вчера плотник починил часы."},
        {"question": "Which is most?", "options": ["1 Ω", "2 Ω"]},
        {"question": "Which city hosts the fair?", "context": "The fair is hosted by Łódź (罗兹)."},
    ]
    answers = flan.answer_batch(rows)
    assert [x.unreadable for x in answers] == [True, True, False, False]
    assert all((x.answer is None) == x.unreadable for x in answers)
    assert caplog.text.count("lacks the script") == 1


def test_a_passage_in_the_place_of_options_is_pointed_out(toy):
    with pytest.raises(UserError, match="context="):
        toy.answer("Who mended it?", "Bruno mended the kite.")
