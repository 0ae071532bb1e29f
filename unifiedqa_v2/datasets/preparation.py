"""Turns a publisher's files into prepared data."""

import dataclasses
import inspect
import logging
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from etils import epath

from unifiedqa_v2.datasets import archives, cards, finding, mixtures, prepared
from unifiedqa_v2.datasets.archives import File
from unifiedqa_v2.datasets.card_types import Card, FileLayout
from unifiedqa_v2.datasets.download import Downloader, forget_unchecked
from unifiedqa_v2.datasets.readers import READERS
from unifiedqa_v2.datasets.readers.split import Split
from unifiedqa_v2.errors import MISTAKES, Outage, UserError
from unifiedqa_v2.qa.example import Example
from unifiedqa_v2.qa.metrics import METRICS
from unifiedqa_v2.storage import outputs
from unifiedqa_v2.storage.files import absolute

_log = logging.getLogger(__name__)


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
    # Whether the same command may do better later.
    may_pass: bool = False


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
    outputs.check_folder(data_dir)
    several = len({card.folder for card in selected}) > 1
    downloader = Downloader()
    for card in selected:
        try:
            folder = source_dir and finding.own_folder(card, absolute(source_dir), several)
            yield prepare(card, data_dir, folder, downloader)
        except (UserError, Outage, OSError) as error:
            manual = f". {' '.join(card.manual.split())}" if card.manual else ""
            may_pass = not isinstance(error, MISTAKES)
            yield Outcome(card.name, error=f"{error}{manual}", may_pass=may_pass)


def prepare(
    card: Card,
    data_dir: epath.Path,
    folder: epath.Path | None = None,
    downloader: Downloader | None = None,
) -> Outcome:
    """Replaces each split whose files are there. It is an error if none is."""
    check(card)
    if card.built_by:
        raise UserError(f"this task is made by `{card.built_by}`")
    if folder is None and card.sources:
        return _from_downloads(card, data_dir, downloader or Downloader())
    folder = folder or epath.Path(card.path.parent)
    others = {other.folder for other in cards.catalogue().values()} - {card.name, card.folder}
    loose = list(archives.walk(folder, skipping=others))
    return _write_splits(card, card.layouts, loose, data_dir, origin=str(folder), published={})


def check(card: Card) -> None:
    """Refuses a card that names a metric, reader or setting that does not exist."""
    for metric in (card.metric, card.paper_metric or card.metric):
        if metric not in METRICS:
            raise UserError(f"{card.path}: no metric {metric!r}; there are {', '.join(METRICS)}")
    for layout in card.layouts:
        _check_reader(card, layout)


def _from_downloads(card: Card, data_dir: epath.Path, downloader: Downloader) -> Outcome:
    """From the card's own sources, or else from the first of its second sources that serves."""
    own_layouts = [layout for layout in card.layouts if not layout.sources]
    choices = [(card.sources, own_layouts, card.published)]
    choices += [(x.sources, [x], x.published or card.published) for x in card.layouts if x.sources]
    failures: list[Exception] = []
    for sources, layouts, published in choices:
        # A source with other data is no stand-in during an outage: it would change the results.
        if layouts[0].differs and any(isinstance(failure, Outage) for failure in failures):
            continue
        if failures:
            _log.warning("%s: %s; trying another source", card.name, failures[-1])
        try:
            loose = [downloader.download(source) for source in sources]
        except (UserError, Outage) as error:
            failures.append(error)
            continue
        try:
            return _write_splits(card, layouts, loose, data_dir, "the download", published)
        except UserError as error:
            forget_unchecked(sources)
            failures.append(error)
    kind = Outage if any(isinstance(failure, Outage) for failure in failures) else UserError
    raise kind("; ".join(map(str, failures)))


def _write_splits(
    card: Card,
    layouts: Sequence[FileLayout],
    loose: list[File],
    data_dir: epath.Path,
    origin: str,
    published: Mapping[str, int],
) -> Outcome:
    """Each split comes from the first of the layouts that has questions for it."""
    outcome = Outcome(card.name)
    differences = set()
    with tempfile.TemporaryDirectory(prefix="uqa-") as scratch:
        found = finding.by_pattern(card, layouts, loose, Path(scratch))
        for split in card.splits:
            reasons: list[str] = []
            for layout in (layout for layout in layouts if split in layout.splits):
                patterns = layout.splits[split]
                if absent := [pattern for pattern in patterns if not found[pattern]]:
                    reasons.append(f"no {' or '.join(absent)}")
                    continue
                reading = Split(card, split, [finding.ordered(p, found[p]) for p in patterns])
                stream = _counted(card, layout, reading, published.get(split))
                if count := prepared.write(card.name, split, data_dir, stream):
                    outcome.counts[split], outcome.unlabelled[split] = count, reading.unlabelled
                    differences.add(layout.differs)
                    break
                reasons.append(f"no {split} questions in {patterns[0]}")
            else:
                outcome.missing[split] = ", ".join(dict.fromkeys(reasons)) or "not in the download"
    if not outcome.counts:
        raise UserError(f"found {', '.join(dict.fromkeys(outcome.missing.values()))} in {origin}")
    for difference in sorted(filter(None, differences)):
        _log.warning("%s: this is not the data of its first source. %s", card.name, difference)
    return outcome


def _counted(
    card: Card, layout: FileLayout, split: Split, published: int | None
) -> Iterator[Example]:
    """A count other than the published one is a warning, or for a second source an error."""
    yield from split.read(READERS[layout.reader], layout.settings)
    if published and split.questions_read != published:
        counts = f"{split.questions_read:,} {split.name} questions, not the published {published:,}"
        if layout.sources:
            raise UserError(f"{split.parts[0][0].name} has {counts}")
        _log.warning("%s: the download has %s", card.name, counts)


def _check_reader(card: Card, layout: FileLayout) -> None:
    if layout.reader not in READERS:
        raise UserError(f"{card.path}: no reader {layout.reader!r}; there are {', '.join(READERS)}")
    try:
        inspect.signature(READERS[layout.reader]).bind(None, **layout.settings)
    except TypeError as error:
        raise UserError(f"{card.path}: the settings of {layout.reader}: {error}") from None
