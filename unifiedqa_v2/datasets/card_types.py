"""A card once it has been read: a task's files, how to read them, and how to score it."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unifiedqa_v2.qa.example import Format

SPLITS = ("train", "validation", "test")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SourceFile:
    """A file to download."""

    url: str
    # Other URLs of the same bytes.
    mirrors: tuple[str, ...] = ()
    sha256: str = ""
    size: int = 0
    # ReClor's publishers encrypt their zip and publish the password.
    password: str = ""


@dataclasses.dataclass(frozen=True, kw_only=True)
class FileLayout:
    """One form that a dataset comes in: its files, and the reader that takes them."""

    reader: str
    # For each split, patterns for the ends of the paths of the files that the reader takes.
    splits: Mapping[str, tuple[str, ...]]
    settings: Mapping[str, Any]
    # With files of its own, this is a second source: downloaded if the card's own sources fail.
    sources: tuple[SourceFile, ...] = ()
    # For a second source with other data than the first: its counts, and how it differs.
    published: Mapping[str, int] = dataclasses.field(default_factory=dict)
    differs: str = ""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Card:
    name: str
    path: Path
    # The dataset's folder under `uqa prepare --from`. The variants of a dataset share it.
    folder: str
    format: Format
    metric: str
    # The scorer of UnifiedQA's authors, where it can give another number than `metric`.
    paper_metric: str | None = None
    # Whether seqio also reports the precision, recall and F1 of relation extraction.
    levy_scores: bool = False
    eval_split: str = "validation"
    train_on_every_answer: bool = False
    add_question_mark: bool = False
    # In order of preference.
    layouts: tuple[FileLayout, ...]
    sources: tuple[SourceFile, ...] = ()
    # How many questions a full download has, by split.
    published: Mapping[str, int] = dataclasses.field(default_factory=dict)
    # How to get the files by hand.
    manual: str = ""
    # The command that makes this task, where `uqa prepare` cannot.
    built_by: str = ""
    description: str = ""
    licence: str = ""
    citation: str = ""

    @property
    def splits(self) -> tuple[str, ...]:
        return tuple(s for s in SPLITS if any(s in layout.splits for layout in self.layouts))
