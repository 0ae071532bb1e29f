"""Readers of yes/no datasets."""

import re
from collections.abc import Iterator
from typing import Any

from unifiedqa_v2.datasets.readers.split import Split, pick
from unifiedqa_v2.qa.example import Example

_MULTIRC_MARKUP = re.compile(r"<b>Sent \d+: </b>|<br>")


def boolq(split: Split) -> Iterator[Example]:
    for row in split.json_lines():
        yield split.example(
            row["question"],
            title=row["title"],
            context=row["passage"],
            answers=_yes_or_no(row.get("answer")),
        )


def boolq_np(split: Split) -> Iterator[Example]:
    """All splits share one file. Its passages already begin with their titles."""
    kind = {"validation": "dev"}.get(split.name, split.name)
    for row in split.json_lines():
        if row["split"] == kind:
            yield split.example(
                row["question"] + ("?" if row["is_seed_question"] == 1 else ""),
                id=f"{row['cluster-id']}-{row['question_id']}",
                context=row["passage"],
                answers=_yes_or_no(row.get("hard_label")),
                spaced=False,
            )


def multirc(split: Split) -> Iterator[Example]:
    for row in split.json_items("data"):
        yield from multirc_yes_no(split, row["id"], row["paragraph"], "isAnswer")


def multirc_superglue(split: Split) -> Iterator[Example]:
    for row in split.json_lines():
        yield from multirc_yes_no(split, row["idx"], row["passage"], "label")


def multirc_yes_no(split: Split, id: str, passage: Any, label: str) -> Iterator[Example]:
    """The questions with a bare yes or no option: labelled if just one of the two is right."""
    context = _MULTIRC_MARKUP.sub(" ", passage["text"])
    split.count_published(len(passage["questions"]))
    for number, question in enumerate(passage["questions"]):
        options = [(a["text"].strip(" .").lower(), a.get(label)) for a in question["answers"]]
        bare = [(text, right) for text, right in options if text in ("yes", "no")]
        answers = {text for text, right in bare if right}
        if bare:
            yield split.example(
                question["question"],
                id=f"{id}-{number}",
                context=context,
                answers=answers if len(answers) == 1 else (),
            )


def pubmedqa(split: Split) -> Iterator[Example]:
    """All labelled questions, then the ids of the test set. An answer may also be "maybe"."""
    test_ids = {id for id, _ in split.json_pairs(part=1)}
    decisions = ("yes", "no", "maybe")
    for id, row in split.json_pairs():
        if (id in test_ids) == (split.name == "test"):
            yield split.example(
                row["QUESTION"],
                id=id,
                context=",".join(row["CONTEXTS"]),
                answers=pick(decisions, row["final_decision"], decisions),
            )


def strategyqa(split: Split) -> Iterator[Example]:
    """There is no passage: the `facts` of a row would give its answer away."""
    for row in split.json_items():
        yield split.example(row["question"], id=row["qid"], answers=_yes_or_no(row.get("answer")))


def _yes_or_no(label: bool | str | None) -> list[str]:
    return pick(("yes", "no"), label, (True, False))
