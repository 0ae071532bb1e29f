"""Shortens a training example to the sentences that bear on its question and its answer."""

import dataclasses
import itertools
from collections import Counter

from unifiedqa_v2.answering.terms import terms
from unifiedqa_v2.datasets.sentences import sentence_spans
from unifiedqa_v2.model.vocabulary import Vocabulary
from unifiedqa_v2.qa.example import Example
from unifiedqa_v2.qa.templates import Template


def around_evidence(
    example: Example, answer: str, excess: int, vocabulary: Vocabulary, template: Template
) -> Example:
    """Takes at least `excess` tokens off the ends of the context, but leaves a sentence."""
    if excess <= 0 or example.laid_out or len(spans := sentence_spans(example.context)) < 2:
        return example
    sentences = [example.context[start:end] for start, end in spans]
    lengths = (len(vocabulary.tokens(template.as_read(sentence))) for sentence in sentences)
    ends = [0, *itertools.accumulate(lengths)]
    weights = dict.fromkeys(terms(example.question), 1) | dict.fromkeys(terms(answer), 2)
    shared = [weights.keys() & terms(sentence) for sentence in sentences]
    # A term that is in many sentences says little about any of them.
    spread = Counter(itertools.chain.from_iterable(shared))
    worth = [sum(weights[term] / spread[term] for term in sorted(own)) for own in shared]
    totals = [0.0, *itertools.accumulate(worth)]

    best, last = (False, -1.0, 0, 0), 0
    for first in range(len(spans)):
        last = max(last, first + 1)
        while last < len(spans) and ends[last + 1] - ends[first] <= ends[-1] - excess:
            last += 1
        start, end = spans[first][0], spans[last - 1][1]
        has_answer = example.context.find(answer, start, end) >= 0
        if (has_answer, totals[last] - totals[first]) > best[:2]:
            best = (has_answer, totals[last] - totals[first], start, end)
    return dataclasses.replace(example, context=example.context[best[2] : best[3]].rstrip())
