"""A second, yes/no question about each value that is in doubt."""

from collections.abc import Sequence
from typing import NamedTuple

from unifiedqa_v2.answering.answers import Answerer
from unifiedqa_v2.answering.unifiedqa import UnifiedQA
from unifiedqa_v2.qa.example import Example, Format
from unifiedqa_v2.qa.templates import FLAN
from unifiedqa_v2.relations.extraction.ballots import Ballot
from unifiedqa_v2.relations.extraction.facts import Fact

# docs/relations.md says what these were chosen on. Surer values are seldom wrong.
_SURE_SCORE = 0.8
_LEAST_YES = 0.8
# That of flan-t5-base. The small model is unsure of over half of its right values.
_LEAST_WIDTH = 768
_QUESTION = 'Based on the text above, can we conclude that the answer to "{}" is "{}"?'


class Candidate(NamedTuple):
    fact: Fact
    ballot: Ballot
    # The one that gave the value its strongest vote.
    question: str


def can_check(model: Answerer) -> bool:
    """Flan was trained on questions of this kind. A reader can only point at words."""
    if not isinstance(model, UnifiedQA):
        return False
    return model.template is FLAN and model.engine.config.emb_dim >= _LEAST_WIDTH


def confirmed(model: Answerer, candidates: Sequence[Candidate]) -> list[Candidate]:
    answers = iter([*model.answer_stream(map(_check, filter(_is_in_doubt, candidates)))])
    # A question that could not be read has no probabilities, and says nothing against its value.
    return [
        candidate
        for candidate in candidates
        if not _is_in_doubt(candidate) or (next(answers).probabilities or [1])[0] > _LEAST_YES
    ]


def _is_in_doubt(candidate: Candidate) -> bool:
    return candidate.fact.score < _SURE_SCORE or not candidate.ballot.is_named


def _check(candidate: Candidate) -> Example:
    fact, ballot, question = candidate
    return Example(
        id=fact.id,
        format=Format.YES_NO,
        question=_QUESTION.format(question, fact.value),
        context=ballot.passage.text,
        title=ballot.title,
    )
