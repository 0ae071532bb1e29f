"""Readers of the data that relation extraction trains on: UWRE, and SQuAD with negatives."""

import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from unifiedqa_v2.datasets.readers.split import Split
from unifiedqa_v2.datasets.sentences import sentence_spans
from unifiedqa_v2.qa.example import NO_ANSWER, PLACEHOLDER, Example

_log = logging.getLogger(__name__)


def uwre(split: Split) -> Iterator[Example]:
    """A row's answers are all true at once, so they are the spans of one gold answer."""
    for line in split.lines():
        cells = [cell.strip() for cell in line.split("\t")]
        if len(cells) < 4 or not all(cells[:4]):
            raise ValueError("expected a relation, a template, an entity and a sentence, in tabs")
        relation, template, entity, sentence, *answers = cells
        if PLACEHOLDER not in template:
            raise ValueError(f"the template {template!r:.60} has no {PLACEHOLDER} for the entity")
        yield split.example(
            template.replace(PLACEHOLDER, entity),
            context=sentence,
            answers=[[*filter(None, answers)] or NO_ANSWER],
            relation=relation,
            template=template,
            entity=entity,
        )


def squad_with_negatives(split: Split) -> Iterator[Example]:
    articles = split.json_items("data")
    return with_negatives(split, (p for article in articles for p in article["paragraphs"]))


def squad_paragraphs(examples: Iterable[Example]) -> Iterator[Mapping[str, Any]]:
    """Prepared questions as SQuAD's own paragraphs, with each answer wherever its text stands."""

    def question(example: Example) -> dict[str, Any]:
        patterns = (r"\s+".join(map(re.escape, answer.split())) for answer in example.answers)
        found = (match for x in patterns for match in _occurrences(x, example.context))
        answers = [{"text": match[0], "answer_start": match.start()} for match in found]
        return {"id": example.id, "question": example.question, "answers": answers}

    for context, own in itertools.groupby(examples, lambda example: example.context):
        yield {"context": context, "qas": [*map(question, own)]}


def _occurrences(pattern: str, text: str) -> list[re.Match[str]]:
    """As whole words, unless the answer is only ever part of one."""
    return [*re.finditer(rf"(?<!\w){pattern}(?!\w)", text)] or [*re.finditer(pattern, text)]


def with_negatives(split: Split, paragraphs: Iterable[Mapping[str, Any]]) -> Iterator[Example]:
    """Each question, then the same without every sentence that an annotated span touches."""
    emptied = 0
    for paragraph in paragraphs:
        context = paragraph["context"]
        sentences = sentence_spans(context)
        indent = len(context) - len(context.lstrip())
        split.count_published(len(paragraph["qas"]))
        for qa in paragraph["qas"]:
            spans = [_span(answer, context) for answer in qa["answers"]]
            if not spans:
                raise ValueError(f"question {qa['id']} has no answer")
            yield split.example(
                qa["question"],
                id=qa["id"],
                context=context,
                answers=[context[start:end] for start, end in spans],
                answer_start=spans[0][0] - indent,
            )
            kept = [
                context[first:last].strip()
                for first, last in sentences
                if not any(start < last and first < end for start, end in spans)
            ]
            emptied += not kept
            if kept:
                yield split.example(
                    qa["question"],
                    id=f"{qa['id']}-negative",
                    context=" ".join(kept),
                    answers=[NO_ANSWER],
                )
    if emptied:
        message = "SQuAD %s: %d questions get no negative, as every sentence holds an answer"
        _log.info(message, split.name, emptied)


def _span(answer: Mapping[str, Any], context: str) -> tuple[int, int]:
    text, start = answer["text"], answer["answer_start"]
    if start < 0 or not context.startswith(text, start):
        raise ValueError(f"the answer {text!r:.60} is not at offset {start} of its paragraph")
    return start + len(text) - len(text.lstrip()), start + len(text.rstrip())
