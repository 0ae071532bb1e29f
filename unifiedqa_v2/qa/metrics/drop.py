"""DROP's metrics, also those of Quoref and ROPES: aware of numbers and of several spans."""

import re
from collections.abc import Iterator, Sequence

from unifiedqa_v2.qa.example import SPAN_SEPARATOR
from unifiedqa_v2.qa.metrics import squad

_Spans = Sequence[str]


def f1(prediction: str, golds: Sequence[str]) -> float:
    return max(_aligned_f1(*pair) for pair in _span_pairs(prediction, golds))


def exact_match(prediction: str, golds: Sequence[str]) -> float:
    return max(_same_spans(*pair) for pair in _span_pairs(prediction, golds))


def f1_paper(prediction: str, spans: _Spans) -> float:
    """The authors never split a prediction, and read the golds as the spans of one answer."""
    return _aligned_f1([prediction], spans)


def exact_match_paper(prediction: str, spans: _Spans) -> float:
    return _same_spans([prediction], spans)


def _span_pairs(prediction: str, golds: Sequence[str]) -> Iterator[tuple[_Spans, _Spans]]:
    """The predicted and the gold spans, for each gold answer.

    The model writes several spans with ", " between them, but one span may hold a comma too, as in
    "May 5, 1990". So the text is split only against a gold that has several.
    """
    for gold in golds:
        spans = gold.split(SPAN_SEPARATOR)
        if SPAN_SEPARATOR in prediction or len(spans) == 1:
            yield prediction.split(SPAN_SEPARATOR), spans
            continue
        pieces, target = prediction.split(", "), ", ".join(spans).split(", ")
        # The training target is right even where one of its spans has a comma of its own.
        yield (spans if [*map(_words, pieces)] == [*map(_words, target)] else pieces), spans


def _same_spans(predicted: _Spans, gold: _Spans) -> float:
    same = {*map(_words, predicted)} == {*map(_words, gold)}
    return float(same and len(predicted) == len(gold))


def _aligned_f1(predicted: _Spans, gold: _Spans) -> float:
    """The mean F1 under the best one-to-one pairing. A span without a partner counts as 0."""
    predicted_bags = [set(_words(span)) for span in predicted]
    gold_bags = [set(_words(span)) for span in gold]
    scores = [[_bag_f1(bag, gold_bag) for bag in predicted_bags] for gold_bag in gold_bags]
    if len(predicted) == 1 or len(gold) == 1:
        total = max(map(max, scores))
    else:
        from scipy.optimize import linear_sum_assignment

        pairs = zip(*linear_sum_assignment(scores, maximize=True), strict=True)
        total = sum(scores[row][column] for row, column in pairs)
    # Two decimals, the way NumPy rounds in the official script.
    return round(total / max(len(predicted), len(gold)) * 100) / 100


def _bag_f1(predicted: set[str], gold: set[str]) -> float:
    numbers = set(filter(_is_number, gold))
    if numbers and numbers.isdisjoint(predicted):
        return 0.0
    shared = len(predicted & gold)
    precision = shared / len(predicted) if predicted else 1.0
    recall = shared / len(gold) if gold else 1.0
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def _words(span: str) -> tuple[str, ...]:
    words: list[str] = []
    for piece in re.split("[ -]", span.lower()):
        text = piece if _is_number(piece) else piece.translate(squad.WITHOUT_PUNCTUATION)
        words += [str(float(text))] if _is_number(text) else squad.words(text)
    return tuple(words)


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
