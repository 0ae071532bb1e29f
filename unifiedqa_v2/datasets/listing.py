"""The catalogue, and the outcome of preparing a task, as text for a terminal."""

import textwrap
from collections.abc import Iterable, Iterator

from etils import epath

from unifiedqa_v2 import locations
from unifiedqa_v2.datasets import cards, commands, mixtures, prepared
from unifiedqa_v2.datasets.card_types import Card, FileLayout, SourceFile
from unifiedqa_v2.datasets.preparation import Outcome

_KEY = "Numbers count prepared questions; - is not prepared; * marks the split that is evaluated."


def describe(name: str | None, data_dir: epath.Path) -> str:
    """The whole catalogue, the tasks of a mixture, or one task with its card."""
    catalogue = cards.catalogue()
    shown = [catalogue[task] for task in (mixtures.members(name) if name else sorted(catalogue))]
    sections = [_table(shown, data_dir), f"{_KEY}\nData folder: {data_dir}"]
    if name is None:
        sizes = (f"{name} ({len(tasks)} tasks)" for name, tasks in mixtures.catalogue().items())
        sections.append(_field("Mixtures", ", ".join(sizes)))
    elif name in catalogue:
        sections.append(_details(catalogue[name]))
    return "\n\n".join(sections)


def summarise(outcome: Outcome, data_dir: epath.Path) -> str:
    written = []
    for split, count in outcome.counts.items():
        unlabelled = outcome.unlabelled[split]
        written.append(
            f"{count:,} {split}" + (f" ({unlabelled:,} unlabelled)" if unlabelled else "")
        )
    parts = [", ".join(written)]
    for split, reason in outcome.missing.items():
        kept = prepared.is_prepared(outcome.name, split, data_dir)
        parts.append(f"{split} {'is kept from before' if kept else 'is missing'} ({reason})")
    return f"{outcome.name}: {'; '.join(parts)}"


def ways_to_go_on(names: Iterable[str], data_dir: str | None) -> Iterator[str]:
    """For each mixture that is partly prepared, the command that does without the rest."""
    catalogue, groups, folder = (
        cards.catalogue(),
        mixtures.catalogue(),
        locations.data_dir(data_dir),
    )
    for name in dict.fromkeys(name for name in names if name in groups):
        members = [catalogue[task] for task in groups[name]]
        trains = all("train" in card.splits for card in members)
        lacking = [
            card.name
            for card in members
            if not prepared.is_prepared(card.name, "train" if trains else card.eval_split, folder)
        ]
        if 0 < len(lacking) < len(members):
            verb, write = (
                ("train", commands.to_train) if trains else ("evaluate", commands.to_evaluate)
            )
            heading = f"To {verb} {name} without the {len(lacking)} that are not ready:"
            yield f"{heading}\n  {write(name, lacking, data_dir)}"


def _table(shown: list[Card], data_dir: epath.Path) -> str:
    # Plain padding, because a table that fits itself to the terminal would cut the names short.
    rows = [["task", "format", "metric", *cards.SPLITS]]
    for card in shown:
        sizes = [_size(card, split, data_dir) for split in cards.SPLITS]
        rows.append([card.name, card.format, card.metric, *sizes])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def _size(card: Card, split: str, data_dir: epath.Path) -> str:
    if split not in card.splits:
        return ""
    ready = prepared.is_prepared(card.name, split, data_dir)
    size = f"{prepared.count(card.name, split, data_dir):,}" if ready else "-"
    return size + ("*" if split == card.eval_split else "")


def _details(card: Card) -> str:
    fields = [
        ("About", card.description),
        ("Licence", card.licence),
        ("Cite", card.citation),
        ("Published", ", ".join(f"{n:,} {split}" for split, n in card.published.items())),
        *(("Source", _urls(source)) for source in card.sources),
        *(("Second source", _second_source(layout)) for layout in card.layouts if layout.sources),
        ("By hand", card.manual),
        ("Made by", card.built_by),
        ("Card", str(card.path)),
    ]
    return "\n".join(_field(label, text) for label, text in fields if text)


def _urls(source: SourceFile) -> str:
    return " or ".join((source.url, *source.mirrors))


def _second_source(layout: FileLayout) -> str:
    first, *others = layout.sources
    more = f"and {len(others)} more" if others else ""
    differs = f"({layout.differs})" if layout.differs else ""
    return " ".join(filter(None, (_urls(first), more, differs)))


def _field(label: str, text: str) -> str:
    return textwrap.fill(
        f"{label}: {text}",
        100,
        subsequent_indent="  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
