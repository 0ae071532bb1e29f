"""Turns a publisher's files into prepared data."""

import dataclasses
import inspect
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from etils import epath

from unifiedqa_v2.datasets import cards, files, mixtures, prepared
from unifiedqa_v2.datasets.cards import Card, Layout
from unifiedqa_v2.datasets.files import File
from unifiedqa_v2.datasets.readers import READERS
from unifiedqa_v2.datasets.readers.split import Split
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.files import absolute, is_remote
from unifiedqa_v2.qa.metrics import METRICS


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What became of one task."""

    name: str
    # The questions written, by split.
    counts: dict[str, int] = dataclasses.field(default_factory=dict)
    # How many of those have no gold answer.
    unlabelled: dict[str, int] = dataclasses.field(default_factory=dict)
    # For each split that was not written, the reason.
    missing: dict[str, str] = dataclasses.field(default_factory=dict)
    error: str = ""


def select(names: Sequence[str]) -> list[Card]:
    """The cards of tasks, mixtures and whole datasets (`arc`), each once."""
    catalogue = cards.catalogue()
    tasks: list[str] = []
    for name in names:
        variants = [card.name for card in catalogue.values() if card.folder == name]
        tasks += variants if variants and not mixtures.is_known(name) else mixtures.members(name)
    return [catalogue[task] for task in dict.fromkeys(tasks)]


def prepare_all(
    selected: Sequence[Card], data_dir: epath.Path, source_dir: epath.Path | None = None
) -> Iterator[Outcome]:
    """Prepares each task that it can, from the files under `source_dir` or else by download."""
    if source_dir and not source_dir.is_dir():
        raise UserError(f"--from {source_dir} is not a folder")
    if not is_remote(data_dir):
        _check_writable(data_dir)
    several_datasets = len({card.folder for card in selected}) > 1
    for card in selected:
        try:
            folder = source_dir and _own_folder(card, absolute(source_dir), several_datasets)
            yield prepare(card, data_dir, folder)
        except (UserError, OSError) as error:
            manual = f". {' '.join(card.manual.split())}" if card.manual else ""
            yield Outcome(card.name, error=f"{error}{manual}")


def prepare(card: Card, data_dir: epath.Path, folder: epath.Path | None = None) -> Outcome:
    """Replaces each split whose files are there. It is an error if none is."""
    check(card)
    if card.built_by:
        raise UserError(f"this task is made by `{card.built_by}`")
    if folder is None and not card.sources:
        folder = epath.Path(card.path.parent)
    outcome = Outcome(card.name)
    with tempfile.TemporaryDirectory(prefix="uqa-") as scratch:
        found = _find(card, folder, Path(scratch))
        for split in card.splits:
            reasons = []
            for layout in (layout for layout in card.layouts if split in layout.splits):
                patterns = layout.splits[split]
                if absent := [pattern for pattern in patterns if not found[pattern]]:
                    reasons.append(f"no {' or '.join(absent)}")
                    continue
                reading = Split(card, split, [_chosen(p, found[p]) for p in patterns])
                stream = reading.read(READERS[layout.reader], layout.settings)
                if count := prepared.write(card.name, split, data_dir, stream):
                    outcome.counts[split], outcome.unlabelled[split] = count, reading.unlabelled
                    break
                reasons.append(f"no {split} questions in {patterns[0]}")
            else:
                outcome.missing[split] = ", ".join(reasons)
    if not outcome.counts:
        reason = next(iter(outcome.missing.values()))
        raise UserError(f"found {reason} in {folder or 'the download'}, nor any other split")
    return outcome


def check(card: Card) -> None:
    """Refuses a card that names a metric, reader or setting that does not exist."""
    for metric in (card.metric, card.paper_metric or card.metric):
        if metric not in METRICS:
            raise UserError(f"{card.path}: no metric {metric!r}; there are {', '.join(METRICS)}")
    for layout in card.layouts:
        _check_reader(card, layout)


def _check_writable(data_dir: epath.Path) -> None:
    """Once and at the start, not after each task's download."""
    try:
        os.makedirs(data_dir, exist_ok=True)
        tempfile.TemporaryFile(dir=data_dir).close()
    except OSError as error:
        remedy = "name another folder with --data-dir or UQA_DATA_DIR"
        raise UserError(f"cannot write to {data_dir}: {error.strerror}; {remedy}") from None


def _check_reader(card: Card, layout: Layout) -> None:
    if layout.reader not in READERS:
        raise UserError(f"{card.path}: no reader {layout.reader!r}; there are {', '.join(READERS)}")
    try:
        inspect.signature(READERS[layout.reader]).bind(None, **layout.settings)
    except TypeError as error:
        raise UserError(f"{card.path}: the settings of {layout.reader}: {error}") from None


def _own_folder(card: Card, source_dir: epath.Path, several_datasets: bool) -> epath.Path:
    """Many datasets have a train.jsonl, so among several each needs a folder in its own name."""
    own_names = (card.name, card.folder)
    if source_dir.name in own_names:
        return source_dir
    for name in own_names:
        if (source_dir / name).is_dir():
            return source_dir / name
    if several_datasets:
        raise UserError(f"{source_dir} has no folder named {card.folder}")
    return source_dir


def _find(card: Card, folder: epath.Path | None, scratch: Path) -> dict[str, list[File]]:
    """The files for each of the card's patterns. Archives are opened for those not lying loose."""
    if folder is None:
        from unifiedqa_v2.datasets.download import download  # Only now is TFDS needed.

        loose = [download(source) for source in card.sources]
    else:
        others = {other.folder for other in cards.catalogue().values()} - {card.name, card.folder}
        loose = list(files.walk(folder, skipping=others))
    patterns = {p for layout in card.layouts for split in layout.splits.values() for p in split}
    found = {p: [file for file in loose if files.matches(file.name, p)] for p in patterns}
    wanted = [pattern for pattern in patterns if not found[pattern]]
    passwords = {PurePosixPath(source.url).name: source.password for source in card.sources}
    for archive in loose if wanted else ():
        name = PurePosixPath(archive.name).name
        if name in passwords and files.is_archive(name):
            into = Path(tempfile.mkdtemp(dir=scratch))
            members = files.unpack(archive, passwords[name], wanted, into)
            for pattern in wanted:
                found[pattern] += [file for file in members if files.matches(file.name, pattern)]
    return found


def _chosen(pattern: str, candidates: list[File]) -> list[File]:
    """Puts the files in a fixed order, 2.txt before 10.txt, and refuses a second copy of any."""
    depth = len(PurePosixPath(pattern).parts)
    by_ending: dict[str, File] = {}
    for file in candidates:
        ending = "/".join(PurePosixPath(file.name).parts[-depth:])
        if by_ending.setdefault(ending, file) is not file:
            twin = by_ending[ending].name
            raise UserError(f"both {twin} and {file.name} match {pattern}; give --from one folder")
    order = sorted(by_ending, key=lambda e: (re.sub(r"\d+", lambda n: n[0].zfill(20), e), e))
    return [by_ending[ending] for ending in order]
