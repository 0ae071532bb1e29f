import pytest

from unifiedqa_v2.qa.example import NO_ANSWER, NO_ANSWER_FOUND
from unifiedqa_v2.qa.metrics import levy


def scores(*rows):
    return levy.total(levy.count(said, answers) for said, *answers in rows).scores()


@pytest.mark.parametrize(
    ("prediction", "answers", "right"),
    [
        ("the U.S.", ["US"], True),
        ("Bo, and Ann Ann", ["Ann\tBo"], True),
        ("Ann", ["Ann\tBo"], False),
        ("Ann", ["Bo", "Ann"], True),
        ("New York City", ["New York"], False),
        ("the", ["The"], False),
    ],
)
def test_a_true_positive_has_the_same_set_of_words(prediction, answers, right):
    assert scores((prediction, *answers))["f1"] == 100 * right


def test_a_correct_abstention_is_nothing_and_an_answer_to_a_negative_costs_precision():
    rows = [("a cat", "cat"), ("dog", "owl"), (None, "hill"), (None, "town")]
    before = scores(*rows)
    assert before == {"precision": 50, "recall": 25, "f1": 100 / 3, "accuracy": 25}
    assert scores(*rows, (None, NO_ANSWER)) == before | {"accuracy": 40}
    assert scores(*rows, ("unlabelled",)) == before
    wrong = {"precision": 100 / 3, "recall": 25, "f1": 200 / 7, "accuracy": 20}
    assert scores(*rows, ("cat", NO_ANSWER)) == wrong


def test_accuracy_on_negatives_is_the_share_left_unanswered():
    said = [None, "", NO_ANSWER_FOUND, "cat"]
    assert scores(*((text, NO_ANSWER) for text in said))["accuracy"] == 75
    assert scores((None, NO_ANSWER_FOUND))["accuracy"] == 100
