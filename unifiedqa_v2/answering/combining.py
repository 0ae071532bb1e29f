"""From the model's outputs for a question's readings to its Answer."""

import dataclasses
import json
import math
from collections.abc import Sequence

from unifiedqa_v2.answering import choices, extraction
from unifiedqa_v2.answering.answers import Answer, best_supported
from unifiedqa_v2.answering.readings import Purpose, Reading
from unifiedqa_v2.inference.backend import Generation
from unifiedqa_v2.inference.engine import Output
from unifiedqa_v2.model.vocabulary import Vocabulary
from unifiedqa_v2.qa.spans import SpanFinder

# Beside the logarithm of its answer's score, a passage counts by its share of the best BM25 score
# and by the log-likelihood of the question. docs/quality.md says what these were fitted on.
_RELEVANCE_WEIGHT, _QUESTION_WEIGHT = 3.0, 0.2


class Combiner:
    def __init__(self, vocabulary: Vocabulary, longest_answer: int) -> None:
        self._vocabulary, self._longest_answer = vocabulary, longest_answer
        self._finder = SpanFinder(lambda text: vocabulary.decode(vocabulary.tokens(text)))

    def to_score(self, reading: Reading, generations: Sequence[Generation]) -> Sequence[str]:
        """The texts whose likelihoods `answer` will need."""
        example, template = reading.example, reading.template
        if reading.purpose != Purpose.ANSWER:
            return [example.question] * (reading.purpose == Purpose.RANK)
        doubted = [template.abstention] * template.hides_abstention(example)
        return self._choices(reading, generations[0]) or doubted

    def answer(self, outputs: Sequence[Output[Reading]], best: int, min_score: float) -> Answer:
        first = outputs[0].input
        answer = Answer(id=first.example.id, answer=None, generated="", score=0.0)
        if first.purpose != Purpose.ANSWER:
            answer = dataclasses.replace(answer, unreadable=first.purpose == Purpose.UNREADABLE)
        elif (found := self._best_supported(outputs, best)).score < min_score:
            told = {name: getattr(found, name) for name in ("generated", "score", "cut")}
            answer = dataclasses.replace(answer, **told)
        else:
            others = [other for other in found.alternatives if other.score >= min_score]
            answer = dataclasses.replace(found, alternatives=others)
        kept = first.example.kept
        return dataclasses.replace(answer, kept=json.loads(kept)) if kept else answer

    def _choices(self, reading: Reading, generation: Generation) -> Sequence[str]:
        said = self._vocabulary.decode(generation.tokens)
        return choices.candidates(
            reading.example, reading.template, said, generation.log_probability
        )

    def _best_supported(self, outputs: Sequence[Output[Reading]], best: int) -> Answer:
        by_passage, priors = [], list[float]()
        for output in outputs:
            if output.input.purpose == Purpose.RANK:
                priors[-1] += _QUESTION_WEIGHT * float(output.log_likelihoods[0])
            else:
                by_passage.append(self._ranked_answers(output))
                priors.append(_RELEVANCE_WEIGHT * output.input.relevance)
        return best_supported(by_passage, best, priors)

    def _ranked_answers(self, output: Output[Reading]) -> list[Answer]:
        reading, generations, log_likelihoods, lengths, cut = output
        example, passages = reading.example, reading.passages
        texts = [self._vocabulary.decode(one.tokens) for one in generations]
        if self._choices(reading, generations[0]):
            answers = choices.choose(example, texts[0], log_likelihoods, lengths)
        else:
            answers = []
            for text, (tokens, score, _) in zip(texts, generations, strict=True):
                answer = extraction.extract(example, passages, text, math.exp(score), self._finder)
                truncated = len(tokens) >= self._longest_answer
                answers.append(dataclasses.replace(answer, truncated=truncated))
            if len(log_likelihoods):
                answers = extraction.with_doubt(answers, log_likelihoods[0])
        # Without offsets, only a document that was searched for can be named.
        source = passages[0].source if reading.retrieved else None
        return [
            dataclasses.replace(
                x, cut=cut and not n, source=source if x.answer and x.start is None else x.source
            )
            for n, x in enumerate(answers)
        ]
