"""Answers one stream of questions with all the processes of a job."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax

from unifiedqa_v2.answering.retrieval import Index
from unifiedqa_v2.answering.unifiedqa import UnifiedQA
from unifiedqa_v2.qa.example import Example, Format
from unifiedqa_v2.runtime import hosts, sharing

# English has about four. With fewer, a process's part of a batch seldom overflows a round.
_CHARACTERS_IN_A_TOKEN = 3
_FIELDS = [field.name for field in dataclasses.fields(Example)]


def answer_together(
    model: UnifiedQA,
    examples: Iterable[Example],
    write: Callable[[dict[str, Any]], None],
    *,
    documents: Index | None,
    beams: int,
    best: int,
) -> None:
    """Only the lead reads `examples`, and writes each answer's JSON fields, in input order.

    Where each process has a copy of the model to itself, it gets only its share of the questions.
    That also divides the host's work, of which one process could not do enough for a large job.
    """

    def answers(examples: Iterable[Example]) -> Iterator[dict[str, Any]]:
        stream = model.answer_stream(examples, documents=documents, beams=beams, best=best)
        return (answer.to_json() for answer in stream)

    def work(rows: list) -> list:
        return list(answers(map(_from_json, rows)))

    def answer_all() -> None:
        if jax.process_count() == 1:
            results = answers(examples)
        elif model.engine.mesh.is_multi_process:
            results = answers(map(_from_json, sharing.share(map(_to_json, examples))))
        else:
            sharing.divide(_batches(examples, model), work, write)
            return
        for result in results:
            if hosts.is_lead():
                write(result)

    hosts.together(answer_all)


def _batches(examples: Iterable[Example], model: UnifiedQA) -> Iterator[list]:
    """Each is about a round for every process."""
    backend, count = model.engine.backend, jax.process_count()
    most = count * backend.round_tokens * _CHARACTERS_IN_A_TOKEN
    batch, characters = [], 0
    for example in examples:
        batch.append(_to_json(example))
        parts = (example.question, example.context, *example.options)
        characters += len(example.laid_out) or sum(map(len, parts))
        if characters >= most or len(batch) == count * backend.round_inputs:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch


def _to_json(example: Example) -> list:
    return [getattr(example, name) for name in _FIELDS]


def _from_json(values: list) -> Example:
    frozen = (tuple(value) if isinstance(value, list) else value for value in values)
    fields: dict[str, Any] = dict(zip(_FIELDS, frozen, strict=True))
    fields["format"] = Format(fields["format"])
    return Example(**fields)
