"""How many values `uqa relations extract` finds, how many it makes up, and how long it takes.

    python -m benchmarks.relations_extraction --model MODEL --cases DIR --data-dir DATA

DIR holds people.csv, relations.csv and people_gold.json. DATA is from `uqa relations build`.
Beside it stands the simplest thing that a user could do: `uqa answer` on the same questions.
"""

import argparse
import csv
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from etils import epath

from benchmarks.workload import timed
from unifiedqa_v2 import UnifiedQA, set_up
from unifiedqa_v2.datasets import prepared
from unifiedqa_v2.qa.example import PLACEHOLDER, SPAN_SEPARATOR, Example
from unifiedqa_v2.qa.metrics.levy import answer_words
from unifiedqa_v2.relations.data.challenge import challenge_set, is_negative
from unifiedqa_v2.relations.extraction.ballots import make_ballots
from unifiedqa_v2.relations.extraction.inputs import Entity, read_entities, read_relations
from unifiedqa_v2.relations.extraction.voting import decide


def share(hits: Iterable[bool]) -> str:
    """In percent, with Wilson's 95% interval."""
    listed = list(hits)
    count, total, z2 = sum(listed), len(listed), 1.96**2
    middle = (count + z2 / 2) / (total + z2)
    reach = (z2 * (count * (total - count) / total + z2 / 4)) ** 0.5 / (total + z2)
    return f"{100 * count / total:.1f} ({100 * (middle - reach):.0f}-{100 * (middle + reach):.0f})"


def matches(value: str | None, gold: str, exactly: bool) -> bool:
    """Unless `exactly`, either may hold the other, as "Leeds, England" does "Leeds"."""
    said = answer_words(value)
    golds = [*filter(None, map(answer_words, [gold, *gold.split(SPAN_SEPARATOR)]))]
    return bool(said) and any(said == x if exactly else said <= x or x <= said for x in golds)


def uwre(model: UnifiedQA, data_dir: Path, split: str, count: int) -> None:
    """`count` rows of each kind. The challenge rows are made from the same split."""
    rows = list(prepared.examples("uwre_relation", split, epath.Path(data_dir)))
    kinds = (
        [row for row in rows if not is_negative(row)],
        [row for row in rows if is_negative(row)],
        list(challenge_set(lambda: iter(rows), seed=0)),
    )
    asked = [row for kind in kinds for row in random.Random(0).sample(kind, count)]
    plain = model.answer_batch({"question": x.question, "context": x.context} for x in asked)
    print("| | Found | Found exactly | Negatives filled | Challenge rows filled |")
    results = {
        "uqa answer": [x.answer for x in plain],
        "extract --no-check": _best_values(model, asked, check=False),
        "extract": _best_values(model, asked, check=True),
    }
    for name, values in results.items():
        positives = list(zip(values, asked[:count], strict=False))
        found = (share(matches(v, x.answers[0], e) for v, x in positives) for e in (False, True))
        filled = (share(map(bool, values[n * count : (n + 1) * count])) for n in (1, 2))
        print("", name, *found, *filled, "", sep=" | ", flush=True)


def _best_values(model: UnifiedQA, rows: Sequence[Example], check: bool) -> list[str | None]:
    """Each row has a template of its own."""
    ballots = (
        ballot._replace(number=n)
        for n, row in enumerate(rows)
        for ballot in make_ballots(
            [Entity(str(n), row.entity, row.context)], {row.relation: [row.template]}, None, False
        )
    )
    best = {fact.id: fact.value for fact in reversed([*decide(model, ballots, check=check)])}
    return [best.get(str(n)) for n in range(len(rows))]


def cases(model: str, folder: Path, copies: int, work: Path) -> None:
    """Whole commands, each run twice so that the timed run has nothing to compile."""
    people = list(read_entities(str(folder / "people.csv")))
    relations = read_relations(str(folder / "relations.csv"))
    gold = json.loads((folder / "people_gold.json").read_bytes())
    slots = [(person, relation) for person in people for relation in relations]
    questions = [(relations[r][0].replace(PLACEHOLDER, x.name), x.text) for x, r in slots]
    (notes := work / "notes").mkdir()
    for number, person in enumerate(people):
        (notes / f"{number}.txt").write_text(person.text)

    print("| | Values found | Absent ones filled | Seconds |")
    for documents in ((), ("--documents", notes)):
        width, times = (1, 1) if documents else (2, copies)
        _write(work / "e.csv", ["entity", "text"], [x[1:] for x in people] * times, width)
        _write(work / "q.csv", ["question", "context"], questions * times, width)
        extracting = [
            "relations",
            "extract",
            work / "e.csv",
            "--relations",
            folder / "relations.csv",
        ]
        for command in (["answer", work / "q.csv"], extracting):
            for _ in range(2):
                seconds, lines = _uqa(*command, "--model", model, *documents)
            if command is extracting:
                best = {(x["entity"], x["relation"]): x["value"] for x in reversed(lines)}
                values = [best.get((person.name, relation)) for person, relation in slots]
            else:
                values = [x["answer"] for x in lines[: len(slots)]]
            pairs = [(v, gold[x.name].get(r)) for v, (x, r) in zip(values, slots, strict=True)]
            found = [matches(value, right, exactly=True) for value, right in pairs if right]
            filled = [bool(value) for value, right in pairs if not right]
            name = " ".join(["extract" if command is extracting else "answer", *documents[:1]])
            counts = (f"{sum(x)} of {len(x)}" for x in (found, filled))
            print("", name, *counts, f"{seconds:.1f}", "", sep=" | ", flush=True)


def _write(path: Path, header: Sequence[str], rows: Iterable[Sequence[str]], width: int) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(row[:width] for row in (header, *rows))


def _uqa(*arguments: object) -> tuple[float, list[dict]]:
    command = [sys.executable, "-m", "unifiedqa_v2", *map(str, arguments)]
    seconds, done = timed(lambda: subprocess.run(command, capture_output=True, check=True))
    return seconds, [*map(json.loads, done.stdout.splitlines())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--cases", type=Path)
    parser.add_argument("--copies", type=int, default=2, help="Of the cases, for the timing.")
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--rows", type=int, default=400, help="Of each kind.")
    arguments = parser.parse_args()
    if arguments.cases:
        with tempfile.TemporaryDirectory() as work:
            cases(arguments.model, arguments.cases, arguments.copies, Path(work))
    if arguments.data_dir:
        set_up()
        uwre(UnifiedQA.load(arguments.model), arguments.data_dir, arguments.split, arguments.rows)


if __name__ == "__main__":
    main()
