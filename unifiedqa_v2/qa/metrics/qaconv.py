"""QAConv's F1: SQuAD 2's, with a number accepted in digits or in words."""

import contextlib
from collections.abc import Iterator, Sequence

from unifiedqa_v2.qa.metrics import squad


def f1(prediction: str, golds: Sequence[str]) -> float:
    return squad.v2_f1(prediction, [*golds, *_number_aliases(golds)])


def f1_paper(prediction: str, golds: Sequence[str]) -> float:
    """The authors drop punctuation before they look for numbers, so 3.5 becomes thirty-five."""
    golds = [" ".join(squad.words(gold)) for gold in golds]
    return squad.f1_or_both_empty(prediction, [*golds, *_number_aliases(golds)])


def _number_aliases(golds: Sequence[str]) -> Iterator[str]:
    from num2words import num2words
    from word2number.w2n import word_to_num

    for gold in golds:
        # These are how the two libraries say that the text is no number they can convert.
        with contextlib.suppress(ValueError, ArithmeticError, LookupError, TypeError):
            yield num2words(gold) if gold.isdigit() else str(word_to_num(gold))
