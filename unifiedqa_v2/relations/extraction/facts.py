"""The values that `uqa relations extract` finds, and how it writes them."""

import csv
import dataclasses
import json
from collections.abc import Iterable
from typing import TextIO

from unifiedqa_v2.answering.passages import Source
from unifiedqa_v2.evaluation.tables import inert


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fact:
    id: str
    entity: str
    relation: str
    value: str
    score: float
    # `text[start:end]` is the value.
    start: int
    end: int
    # How many templates gave this value.
    votes: int
    # The document that stands in place of `text`, if the entity has none of its own.
    source: Source = None


def write_facts(
    facts: Iterable[Fact], file: TextIO, as_csv: bool, with_source: bool = False
) -> None:
    names = [x.name for x in dataclasses.fields(Fact) if with_source or x.name != "source"]
    rows = ({name: getattr(fact, name) for name in names} for fact in facts)
    if as_csv:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(names)
        table.writerows(map(inert, row.values()) for row in rows)
    else:
        for row in rows:
            print(json.dumps(row, ensure_ascii=False), file=file)
