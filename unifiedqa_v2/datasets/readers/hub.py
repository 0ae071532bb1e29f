"""Readers of the Parquet copies on the Hugging Face Hub. Each gives the publisher's examples."""

import itertools
import string
from collections.abc import Iterator
from typing import Any

from unifiedqa_v2.datasets.archives import natural_order
from unifiedqa_v2.datasets.readers.relations import with_negatives
from unifiedqa_v2.datasets.readers.split import Split, pick
from unifiedqa_v2.datasets.readers.yes_no import multirc_yes_no
from unifiedqa_v2.qa.example import NO_ANSWER, Example


def hub_ai2(split: Split, question: str = "question") -> Iterator[Example]:
    """ARC, OpenBookQA, CommonsenseQA and QASC."""
    for row in split.parquet_records():
        options = row["choices"]["text"]
        answers = pick(options, row["answerKey"], row["choices"]["label"])
        yield split.example(row[question], id=row["id"], options=options, answers=answers)


def hub_squad(split: Split) -> Iterator[Example]:
    """Only an unanswerable question has no answers."""
    for row in split.parquet_records():
        yield split.example(
            row["question"],
            id=row["id"],
            title=row["title"],
            context=row["context"],
            answers=row["answers"]["text"] or [NO_ANSWER],
        )


def hub_squad_with_negatives(split: Split) -> Iterator[Example]:
    def as_published(row: dict[str, Any]) -> dict[str, Any]:
        spans = zip(row["answers"]["text"], row["answers"]["answer_start"], strict=True)
        return row | {"answers": [{"text": text, "answer_start": start} for text, start in spans]}

    by_context = itertools.groupby(split.parquet_records(), key=lambda row: row["context"])
    paragraphs = ({"context": text, "qas": [*map(as_published, rows)]} for text, rows in by_context)
    return with_negatives(split, paragraphs)


def hub_ropes(split: Split) -> Iterator[Example]:
    for row in split.parquet_records():
        context, answers = f"{row['background']} {row['situation']}", row["answers"]["text"]
        yield split.example(row["question"], id=row["id"], context=context, answers=answers)


def hub_narrativeqa(split: Split) -> Iterator[Example]:
    """Each row also holds a whole book or script, which is left unread."""
    for row in split.parquet_records("document.summary.text", "question.text", "answers"):
        yield split.example(
            row["question"]["text"],
            context=row["document"]["summary"]["text"],
            answers=[answer["text"] for answer in row["answers"]],
        )


def hub_race(split: Split) -> Iterator[Example]:
    """The copy is not sorted by file name as `race` is, so it is sorted in memory."""
    articles: dict[str, str] = {}
    questions: dict[str, list[dict[str, Any]]] = {}
    for row in split.parquet_records():
        articles[row["example_id"]] = row.pop("article")
        questions.setdefault(row["example_id"], []).append(row)
    for id in sorted(articles, key=natural_order):
        for number, row in enumerate(questions[id]):
            yield split.example(
                row["question"],
                id=f"{id}-{number}",
                options=row["options"],
                context=articles[id],
                answers=pick(row["options"], row["answer"], string.ascii_uppercase),
            )


def hub_multirc(split: Split) -> Iterator[Example]:
    """A row for each option. The label is 1 for right, 0 for wrong and -1 for withheld."""
    by_passage = itertools.groupby(
        split.parquet_records(), key=lambda row: (row["idx"]["paragraph"], row["paragraph"])
    )
    for (id, text), rows in by_passage:
        questions: dict[int, dict[str, Any]] = {}
        for row in rows:
            empty = {"question": row["question"], "answers": []}
            option = {"text": row["answer"], "right": row["label"] == 1}
            questions.setdefault(row["idx"]["question"], empty)["answers"].append(option)
        passage = {"text": text, "questions": list(questions.values())}
        yield from multirc_yes_no(split, id, passage, "right")
