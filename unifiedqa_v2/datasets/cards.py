"""The catalogue: one TOML card for each task, ours and those in the folders of UQA_CARDS."""

import dataclasses
import difflib
import functools
import os
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from unifiedqa_v2 import locations
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import SPAN_SEPARATOR, Example, Format

SPLITS = ("train", "validation", "test")
# The one file in a folder of cards that is not a card.
MIXTURES_FILE = "mixtures.toml"
MAX_CARD_BYTES = 1 << 20

_MOST_SUGGESTIONS = 4
_NAME = re.compile(r"[a-z][a-z0-9_]*")
_LAYOUT_KEYS = {"reader": str, "splits": dict, "settings": dict}
_ALTERNATIVE_KEYS = {**_LAYOUT_KEYS, "sources": list, "published": dict, "differs": str}
_SOURCE_KEYS = {"url": str, "mirrors": list, "sha256": str, "size": int, "password": str}
_CARD_KEYS = {
    **dict.fromkeys(["extends", "folder", "format", "metric", "paper_metric", "eval_split"], str),
    **dict.fromkeys(["description", "licence", "citation", "manual", "built_by"], str),
    **dict.fromkeys(["train_on_every_answer", "add_question_mark", "levy_scores"], bool),
    **dict.fromkeys(["sources", "alternatives"], list),
    "published": dict,
    **_LAYOUT_KEYS,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Source:
    """A file to download."""

    url: str
    # Other URLs of the same bytes.
    mirrors: tuple[str, ...] = ()
    sha256: str = ""
    size: int = 0
    # ReClor's publishers encrypt their zip and publish the password.
    password: str = ""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    """One form that a dataset comes in."""

    reader: str
    # For each split, patterns for the ends of the paths of the files that the reader takes.
    splits: Mapping[str, tuple[str, ...]]
    settings: Mapping[str, Any]
    # These make it a second source, which is downloaded when the card's own sources fail.
    sources: tuple[Source, ...] = ()
    # For a second source that does not hold the card's questions: its own counts, and in words.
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
    layouts: tuple[Layout, ...]
    sources: tuple[Source, ...] = ()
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


def training_answers(example: Example, every_answer: bool) -> Sequence[str]:
    """The gold answers that become training rows: the first, or every span of every one."""
    if every_answer:
        return [span for answer in example.answers for span in answer.split(SPAN_SEPARATOR)]
    return example.answers[:1]


def folders() -> list[Path]:
    """The bundled folder of cards, then the user's."""
    own = [Path(f).expanduser() for f in os.environ.get("UQA_CARDS", "").split(os.pathsep) if f]
    for folder in own:
        if not folder.is_dir():
            raise UserError(f"UQA_CARDS names {folder}, which is not a folder")
    return list(dict.fromkeys(folder.resolve() for folder in (locations.CARDS_DIR, *own)))


def catalogue() -> dict[str, Card]:
    """Every card, by the name of its task."""
    paths: dict[str, Path] = {}
    for folder in folders():
        for path in sorted(set(folder.glob("*.toml")) - {folder / MIXTURES_FILE}):
            if paths.setdefault(path.stem, path) != path:
                raise UserError(f"{path}: the name {path.stem} is taken by {paths[path.stem]}")
    return {name: _card(path, _inherited(path, paths)) for name, path in paths.items()}


def card(name: str) -> Card:
    cards = catalogue()
    if name not in cards:
        raise unknown_name("task", name, cards)
    return cards[name]


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UserError:
    known = sorted(known)
    longer = sorted((k for k in known if k.startswith(name)), key=len)
    close = longer[:_MOST_SUGGESTIONS] or difflib.get_close_matches(name, known)
    hint = f"did you mean {', '.join(close)}?" if close else "`uqa tasks` lists them"
    return UserError(f"there is no {kind} named {name!r}; {hint}")


def read_toml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_CARD_BYTES:
        raise UserError(f"{path}: a card may have at most {MAX_CARD_BYTES:,} bytes")
    try:
        return _parse(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: {error}") from None


_parse = functools.cache(tomllib.loads)


def _inherited(path: Path, paths: Mapping[str, Path]) -> dict[str, Any]:
    """A card's keys, laid over those of the cards that it extends."""
    keys: dict[str, Any] = {}
    seen = set()
    while path not in seen:
        seen.add(path)
        defaults = _checked(path, read_toml(path), _CARD_KEYS)
        if keys.keys() & {"sources", *_LAYOUT_KEYS}:
            defaults = _for_other_data(defaults)
        keys = defaults | keys
        if (parent := keys.pop("extends", None)) is None:
            return {"folder": path.stem} | keys
        if parent not in paths:
            raise UserError(f"{path}: {unknown_name('card', parent, paths)}")
        path = paths[parent]
    raise UserError(f"{path}: the card extends itself")


def _for_other_data(parent: dict[str, Any]) -> dict[str, Any]:
    """A parent's counts and second sources are not those of a card that reads something else."""
    kept = {key: value for key, value in parent.items() if key != "published"}
    if tables := kept.get("alternatives"):
        kept["alternatives"] = [t for t in tables if not (isinstance(t, dict) and "sources" in t)]
    return kept


def _checked(path: Path, table: Any, types: Mapping[str, type], *required: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise UserError(f"{path}: expected a table with the keys {', '.join(types)}")
    for key, value in table.items():
        if key not in types:
            raise UserError(f"{path}: unknown key {key!r}; the keys are {', '.join(types)}")
        if not isinstance(value, types[key]):
            raise UserError(f"{path}: {key} must be of type {types[key].__name__}")
    for key in required:
        if key not in table:
            raise UserError(f"{path}: the key {key!r} is missing")
    return table


def _card(path: Path, keys: dict[str, Any]) -> Card:
    _checked(path, keys, _CARD_KEYS, "format", "metric")
    if not _NAME.fullmatch(path.stem):
        raise UserError(f"{path}: name a card with a letter, then a-z, 0-9 and _")
    if keys["format"] not in list(Format):
        raise UserError(f"{path}: format must be one of {', '.join(Format)}")
    own_layout = {key: keys.pop(key) for key in _LAYOUT_KEYS if key in keys}
    layouts = [own_layout, *keys.pop("alternatives", ())]
    keys["layouts"] = tuple(_layout(path, table) for table in layouts)
    keys |= _download_keys(path, keys)
    if not keys["sources"] and any(layout.sources for layout in keys["layouts"]):
        raise UserError(f"{path}: an alternative may have sources only if the card has some")
    keys["format"] = Format(keys["format"])
    splits = {split for layout in keys["layouts"] for split in layout.splits}
    if "eval_split" in keys and keys["eval_split"] not in splits:
        raise UserError(f"{path}: eval_split must be one of {', '.join(sorted(splits))}")
    if "test" in splits and "validation" not in splits:
        keys.setdefault("eval_split", "test")
    return Card(name=path.stem, path=path, **keys)


def _layout(path: Path, table: Any) -> Layout:
    _checked(path, table, _ALTERNATIVE_KEYS, "reader", "splits")
    if not table["splits"] or not set(table["splits"]) <= set(SPLITS):
        raise UserError(f"{path}: splits takes one or more of {', '.join(SPLITS)}")
    splits = {}
    for split, value in table["splits"].items():
        patterns = tuple(value) if isinstance(value, list) else (value,)
        if not patterns or not all(isinstance(p, str) and p.strip("./") for p in patterns):
            raise UserError(f"{path}: splits.{split} must be a file's name, or a list of them")
        splits[split] = patterns
    return Layout(**{"settings": {}} | table | {"splits": splits} | _download_keys(path, table))


def _download_keys(path: Path, table: dict[str, Any]) -> dict[str, Any]:
    published = table.get("published", {})
    for split, count in published.items():
        if split not in SPLITS or type(count) is not int or count < 1:
            raise UserError(f"{path}: published takes a count for any of {', '.join(SPLITS)}")
    sources = tuple(_source(path, source) for source in table.get("sources", ()))
    return {"sources": sources, "published": published}


def _source(path: Path, table: Any) -> Source:
    _checked(path, table, _SOURCE_KEYS, "url")
    source = Source(**table | {"mirrors": tuple(table.get("mirrors", ()))})
    for url in (source.url, *source.mirrors):
        if not _is_web_address(url):
            raise UserError(f"{path}: {url!r} is not a URL; it must start with http:// or https://")
    if bool(source.sha256) != bool(source.size):
        raise UserError(f"{path}: give a source's sha256 and size together")
    return source


def _is_web_address(url: object) -> bool:
    try:
        return isinstance(url, str) and urlsplit(url).scheme in ("http", "https")
    except ValueError:
        return False
