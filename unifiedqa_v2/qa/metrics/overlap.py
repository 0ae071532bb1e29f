"""ROUGE-L for NarrativeQA and BLEU-1 for TweetQA."""

import functools
import re
import statistics
from collections.abc import Sequence
from typing import Any

from unifiedqa_v2.qa.metrics import squad

# py-rouge, which the authors used, applies this ROUGE-W weight to ROUGE-L too. It inflates scores.
_PAPER_EXPONENT = 1 / 1.2
_PAPER_MAX_WORDS = 100
_CONTRACTION = re.compile(r"\b(gon(?=na\b)|wan(?=na\b)|got(?=ta\b)|gim(?=me\b)|lem(?=me\b))")


def rouge_l(prediction: str, golds: Sequence[str]) -> float:
    return float(_scorer(paper=False).score_multi(golds, prediction)["rougeL"].fmeasure)


def rouge_l_paper(prediction: str, golds: Sequence[str]) -> float:
    scores = (_scorer(paper=True).score(gold, prediction)["rougeL"] for gold in golds)
    best = max(
        statistics.harmonic_mean([score.precision**_PAPER_EXPONENT, score.recall**_PAPER_EXPONENT])
        for score in scores
    )
    return round(float(best), 2)


def bleu1(prediction: str, golds: Sequence[str]) -> float:
    from nltk.translate.bleu_score import sentence_bleu

    references = [squad.words(gold) for gold in golds]
    return float(sentence_bleu(references, squad.words(prediction), weights=(1,)))


class _PaperTokenizer:
    """py-rouge's words, but for its table of irregular forms."""

    def __init__(self) -> None:
        from nltk.stem.porter import PorterStemmer

        self._stemmer = PorterStemmer(PorterStemmer.ORIGINAL_ALGORITHM)

    def tokenize(self, text: str) -> list[str]:
        from rouge_score.tokenize import tokenize

        words = tokenize(" ".join(text.split()[:_PAPER_MAX_WORDS]), stemmer=None)
        return tokenize(_CONTRACTION.sub(r"\1 ", " ".join(words)), self._stemmer)


@functools.cache
def _scorer(*, paper: bool) -> Any:
    from rouge_score import rouge_scorer, tokenizers

    tokenizer = _PaperTokenizer() if paper else tokenizers.DefaultTokenizer(use_stemmer=True)
    return rouge_scorer.RougeScorer(["rougeL"], tokenizer=tokenizer)
