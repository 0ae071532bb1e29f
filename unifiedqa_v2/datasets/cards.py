"""The catalogue: one TOML card for each task, ours and those in the folders of UQA_CARDS."""

import difflib
import functools
import os
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from unifiedqa_v2 import locations
from unifiedqa_v2.datasets.card_types import SPLITS as SPLITS
from unifiedqa_v2.datasets.card_types import Card as Card
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import SPAN_SEPARATOR, Example

# The one file in a folder of cards that is not a card.
MIXTURES_FILE = "mixtures.toml"
MAX_CARD_BYTES = 1 << 20

_MOST_SUGGESTIONS = 4
_NAME = re.compile(r"[a-z][a-z0-9_]*")
# A card that sets one of these reads other data than the card that it extends.
_DATA_KEYS = {"sources", "reader", "splits", "settings"}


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
    return {name: _load(path, paths)[0] for name, path in paths.items()}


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


def _load(
    path: Path, paths: Mapping[str, Path], children: tuple[Path, ...] = ()
) -> tuple[Card, dict[str, Any]]:
    """A card and its keys. Its parent is checked first, so a mistake is named where it is made."""
    from unifiedqa_v2.datasets.card_schema import validated  # pydantic is slow to import.

    if not _NAME.fullmatch(path.stem):
        raise UserError(f"{path}: name a card with a letter, then a-z, 0-9 and _")
    if path in children:
        raise UserError(f"{path}: the card extends itself")
    own, inherited = read_toml(path), {"folder": path.stem}
    if isinstance(parent := own.get("extends"), str):
        if parent not in paths:
            raise UserError(f"{path}: {unknown_name('card', parent, paths)}")
        _, inherited = _load(paths[parent], paths, (*children, path))
    keys = (_for_other_data(inherited) if own.keys() & _DATA_KEYS else inherited) | own
    return validated(path, keys), keys


def _for_other_data(parent: dict[str, Any]) -> dict[str, Any]:
    """A parent's counts and second sources do not hold for a card that reads something else."""
    alternatives = [table for table in parent.get("alternatives", ()) if "sources" not in table]
    return parent | {"published": {}, "alternatives": alternatives}
