"""Accuracy on multiple-choice questions."""

from collections.abc import Sequence

from unifiedqa_v2.qa.matching import UNKNOWN_MARK, select_option

_PAPER_CLEANING = str.maketrans(dict.fromkeys("{}^\\<`" + UNKNOWN_MARK, " ") | {'"': "", "'": ""})


def accuracy(prediction: str, answers: Sequence[str], options: Sequence[str]) -> float:
    return _credit(select_option(prediction, options), answers, options)


def accuracy_paper(prediction: str, answers: Sequence[str], options: Sequence[str]) -> float:
    return _credit(nearest_option(prediction, options), answers, options)


def nearest_option(prediction: str, options: Sequence[str]) -> int | None:
    """The authors' choice. A tie goes to the earliest option, even with nothing in common."""
    text = prediction.strip().lower()
    likeness = [_paper_likeness(text, option.strip().lower()) for option in options]
    return likeness.index(max(likeness)) if options else None


def _paper_likeness(prediction: str, option: str) -> float:
    if prediction == option:
        return 3.0
    predicted = prediction.translate(_PAPER_CLEANING).split(" ")
    offered = option.translate(_PAPER_CLEANING).split(" ")
    if predicted == offered:
        return 2.0
    return len(set(predicted) & set(offered)) / max(len(predicted), len(offered))


def _credit(selected: int | None, answers: Sequence[str], options: Sequence[str]) -> float:
    return float(selected is not None and options[selected].strip() in map(str.strip, answers))
