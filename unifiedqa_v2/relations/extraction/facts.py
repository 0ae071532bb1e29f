"""The values that `uqa relations extract` finds, and how it writes them."""

import csv
import dataclasses
import json
from collections.abc import Iterable
from typing import TextIO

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


def write_facts(facts: Iterable[Fact], file: TextIO, as_csv: bool) -> None:
    if as_csv:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(field.name for field in dataclasses.fields(Fact))
        table.writerows(map(inert, vars(fact).values()) for fact in facts)
    else:
        for fact in facts:
            print(json.dumps(vars(fact), ensure_ascii=False), file=file)
