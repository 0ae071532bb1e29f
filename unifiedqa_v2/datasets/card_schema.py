"""The keys that a card may have. This imports pydantic, so load it only to read a card."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, StrictBool

from unifiedqa_v2.datasets.card_types import SPLITS, Card, FileLayout, SourceFile
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import Format


def _patterns(value: object) -> list[object]:
    patterns = value if isinstance(value, list) else [value]
    if not patterns or not all(isinstance(p, str) and p.strip("./") for p in patterns):
        raise ValueError("should be a file's name, or a list of them")
    return patterns


def _downloadable(source: SourceFile) -> SourceFile:
    for url in (source.url, *source.mirrors):
        if urlsplit(url).scheme not in ("http", "https"):
            raise ValueError(f"{url!r} is not a URL; it must start with http:// or https://")
    if bool(source.sha256) != bool(source.size):
        raise ValueError("give sha256 and size together")
    return source


_SplitName = Literal[SPLITS]  # type: ignore[valid-type]
_Patterns = Annotated[tuple[str, ...], BeforeValidator(_patterns)]


class _LayoutKeys(pydantic.BaseModel, extra="forbid"):
    reader: str
    splits: Annotated[dict[_SplitName, _Patterns], Field(min_length=1)]
    settings: dict[str, Any] = {}
    sources: tuple[Annotated[SourceFile, AfterValidator(_downloadable)], ...] = ()
    published: dict[_SplitName, Annotated[int, Field(strict=True, gt=0)]] = {}


class _AlternativeKeys(_LayoutKeys):
    differs: str = ""


class _CardKeys(_LayoutKeys):
    extends: str = ""
    folder: str
    format: Format
    metric: str
    paper_metric: str | None = None
    levy_scores: StrictBool = False
    eval_split: str | None = None
    train_on_every_answer: StrictBool = False
    add_question_mark: StrictBool = False
    alternatives: tuple[_AlternativeKeys, ...] = ()
    manual: str = ""
    built_by: str = ""
    description: str = ""
    licence: str = ""
    citation: str = ""

    @pydantic.model_validator(mode="after")
    def _agree(self) -> Self:
        if not self.sources and any(other.sources for other in self.alternatives):
            raise ValueError("an alternative may have sources only if the card has some")
        splits = set(self.splits).union(*(other.splits for other in self.alternatives))
        if self.eval_split is None:
            only_test = "test" in splits and "validation" not in splits
            self.eval_split = "test" if only_test else "validation"
        elif self.eval_split not in splits:
            raise ValueError(f"eval_split must be one of {', '.join(sorted(splits))}")
        return self


def validated(path: Path, table: Mapping[str, Any]) -> Card:
    """The card that these keys describe, inherited ones included."""
    try:
        keys = dict(_CardKeys.model_validate(table))
    except pydantic.ValidationError as error:
        # A misspelt key is also reported as a missing one, which says less.
        first = min(error.errors(), key=lambda each: each["type"] == "missing")
        raise UserError(f"{path}: {_explained(first)}") from None
    del keys["extends"]
    own = FileLayout(**{key: keys.pop(key) for key in ("reader", "splits", "settings")})
    others = (FileLayout(**dict(other)) for other in keys.pop("alternatives"))
    return Card(name=path.stem, path=path, layouts=(own, *others), **keys)


def _explained(error: Mapping[str, Any]) -> str:
    """One of pydantic's errors in the words of TOML, as "sources[0].size: should be ..."."""
    steps = [step for step in error["loc"] if step != "[key]"]
    cause = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    match error["type"]:
        case "missing":
            cause = f"the key {steps.pop()!r} is missing"
        case "extra_forbidden" | "unexpected_keyword_argument":
            cause = f"unknown key {steps.pop()!r}; the keys are {_keys_of(steps)}"
        case "model_type" | "dataclass_type":
            cause = f"expected a table with the keys {_keys_of(steps)}"
        case "tuple_type":
            cause = "should be a list"
        case "too_short":
            cause = f"takes one or more of {', '.join(SPLITS)}"
    place = "".join(f"[{s}]" if isinstance(s, int) else f".{repr(s)[1:-1]}" for s in steps)
    return f"{place[1:]}: {cause}" if place else cause


def _keys_of(table: list[str | int]) -> str:
    if "sources" in table:
        return ", ".join(field.name for field in dataclasses.fields(SourceFile))
    return ", ".join((_AlternativeKeys if table else _CardKeys).model_fields)
