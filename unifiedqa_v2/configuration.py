"""Reads gin files and flags as t5x does, and turns gin's complaints into one line."""

import ast
import contextlib
import dataclasses
import difflib
import os
import re
import typing
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import gin

from unifiedqa_v2 import locations
from unifiedqa_v2.datasets.sources import Selection
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.config import Lengths, T5Config
from unifiedqa_v2.model.layout import Overrides

_Config = TypeVar("_Config")
_DEFINITION = re.compile(r"^(\w+) *=", re.MULTILINE)
# In gin's own listing, a long value goes on in indented lines.
_STATEMENT = re.compile(r"^([\w./]+) = (.*(?:\n .*)*)", re.MULTILINE)
_REFERENCE = re.compile(r"%(\w+)")

gin.add_config_file_search_path(str(locations.GIN_DIR))


def parse(
    defaults: str,
    files: Sequence[str] = (),
    bindings: Sequence[str] = (),
    macros: Mapping[str, object] | None = None,
    classes: Sequence[type] = (),
    *,
    shared_with: Sequence[str] = ("runs", "models", "recipes"),
) -> None:
    """Reads a command's defaults, then files, then flags. Macros that are None are not set.

    `classes` are the dataclasses, beyond the three that every command knows, that files may bind.
    A flag must be one that this command uses. A file may serve several commands, and so may also
    set what the bundled folders in `shared_with` do.
    """
    for cls in (Selection, Overrides, T5Config, *classes):
        gin.external_configurable(cls)
    gin.clear_config()
    base = locations.GIN_DIR / defaults
    _parse_file(base)
    own = _statements(gin.config_str())
    shared = [path for folder in shared_with for path in (locations.GIN_DIR / folder).glob("*.gin")]
    # Naming the defaults again, as under t5x, must not undo the files before them.
    for file in (file for file in map(_find, files) if not file.samefile(base)):
        _parse_file(file)
        if file.name == "config.gin" and file.with_name("run.json").exists():
            shared.append(file)  # A run's own record always opens, whatever it holds.
    given = [*map(_quote_bare_text, bindings)]
    flags = [f"{name} = {value!r}" for name, value in (macros or {}).items() if value is not None]
    for binding in [*given, *flags]:
        with _one_line(f"--gin.{binding}"):
            gin.parse_config(binding)
    _refuse_unused(own, [binding.partition("=")[0] for binding in given], shared)


def macro(name: str) -> Any:
    return _resolve(gin.query_parameter(f"%{name}"))


def is_set(name: str) -> bool:
    return name in _DEFINITION.findall(gin.config_str())


def build(cls: type[_Config], **given: Any) -> _Config:
    """Makes a dataclass from its bindings, each checked against the type of its field."""
    types = typing.get_type_hints(cls)
    for name, bound in gin.get_bindings(cls, resolve_references=False).items():
        label = str(bound).lstrip("%") if str(bound).startswith("%") else f"{cls.__name__}.{name}"
        given.setdefault(name, _conform(label, _resolve(bound), types[name]))
    return cls(**given)


def architecture() -> T5Config | None:
    given = (is_set(field.name.upper()) for field in dataclasses.fields(T5Config))
    return build(T5Config) if any(given) else None


def lengths() -> Lengths | None:
    if (given := macro("TASK_FEATURE_LENGTHS")) is None:
        return None
    names = {field.name for field in dataclasses.fields(Lengths)}
    if not (isinstance(given, dict) and set(given) == names):
        raise UserError("TASK_FEATURE_LENGTHS must be like {'inputs': 512, 'targets': 100}")
    return Lengths(**{name: _conform("TASK_FEATURE_LENGTHS", given[name], int) for name in names})


def model_name() -> str:
    """The model that `uqa answer` and `uqa evaluate` are to use."""
    for name in ("CHECKPOINT_PATH", "MODEL_DIR", "INITIAL_CHECKPOINT_PATH"):
        if chosen := macro(name):
            return _conform(name, chosen, str)
    raise UserError("name a model with --model")


def operative_config() -> str:
    """Every setting in force, as a gin file that repeats the run."""
    return gin.config_str()


def _find(name: str) -> Path:
    for path in (Path(name), locations.GIN_DIR / name, locations.GIN_DIR / f"{name}.gin"):
        if path.is_file():
            return path
    bundled = [str(p.relative_to(locations.GIN_DIR)) for p in locations.GIN_DIR.rglob("*.gin")]
    raise UserError(f"there is no gin file {name}{_suggestion(name, bundled)}")


def _quote_bare_text(binding: str) -> str:
    """Lets `--gin.MODEL_DIR=runs/a` stand for the `--gin.MODEL_DIR=\\"runs/a\\"` of t5x."""
    name, equals, value = (part.strip() for part in binding.partition("="))
    if not equals:
        raise UserError(f"--gin.{binding} has no value; write --gin.NAME=VALUE")
    try:
        ast.literal_eval(value)
    except (ValueError, SyntaxError):
        if not value.startswith(tuple("%@'\"([{")):
            value = repr(value)
    return f"{name}={value}"


def _parse_file(file: Path) -> None:
    with _one_line(str(file)), _including_only_files():
        gin.parse_config(file.read_text(encoding="utf-8-sig"))


def _statements(config: str) -> dict[str, str]:
    return dict(_STATEMENT.findall(config))


def _refuse_unused(own: Mapping[str, str], flags: Sequence[str], shared: Sequence[Path]) -> None:
    """Gin accepts any macro, and one that the command never reads would silently do nothing."""
    statements = _statements(gin.config_str())
    own_classes = {name.rpartition(".")[0] for name in own} - {""}
    used = {*own, *(name for name in statements if name.rpartition(".")[0] in own_classes)}
    while referred := {r for n in used for r in _REFERENCE.findall(statements.get(n, ""))} - used:
        used |= referred
    texts = (path.read_text(encoding="utf-8-sig") for path in shared)
    for_others = {*_DEFINITION.findall("\n".join(texts)), *_REFERENCE.findall(gin.config_str())}
    in_files = (name for name in statements if "." not in name and name not in for_others)
    for name in (*flags, *in_files):
        if name not in used and name.rpartition(".")[0].split(".")[-1] not in own_classes:
            raise UserError(
                f"this command does not use the gin setting {name}{_suggestion(name, [*used])}"
            )


def _resolve(value: Any) -> Any:
    if isinstance(value, gin.config.ConfigurableReference):
        name = str(value).lstrip("%")
        if not is_set(name):
            of_models = name == "RECIPE_BATCH_SIZE" or name.lower() in T5Config.__annotations__
            remedy = "add --gin_file=models/SIZE.gin" if of_models else "set it"
            raise UserError(f"the gin setting {name} has no value; {remedy}")
        return macro(name)
    if isinstance(value, dict):
        return {key: _resolve(item) for key, item in value.items()}
    return type(value)(map(_resolve, value)) if isinstance(value, (list, tuple)) else value


def _conform(label: str, value: Any, expected: Any) -> Any:
    origin, arguments = typing.get_origin(expected), typing.get_args(expected)
    if origin in (Sequence, tuple):
        items = value if isinstance(value, (list, tuple)) else [] if value is None else [value]
        return tuple(_conform(label, item, arguments[0]) for item in items)
    allowed = arguments or (expected,)
    if type(value) in allowed or (type(value) is int and float in allowed):
        return value
    if value is None:
        raise UserError(f"{label} is not set")
    raise UserError(f"{label} must be of type {allowed[0].__name__}, not {value!r}")


def _suggestion(name: str, known: Sequence[str]) -> str:
    close = difflib.get_close_matches(name, known, 1) or [k for k in known if k == name.upper()]
    return f"; did you mean {close[0]}?" if close else ""


@contextlib.contextmanager
def _including_only_files() -> Iterator[None]:
    """Gin also looks for an include in Python packages, and fails on a plain folder like `runs`."""
    readers = gin.config._FILE_READERS
    gin.config._FILE_READERS = [(open, os.path.isfile)]
    try:
        yield
    finally:
        gin.config._FILE_READERS = readers


@contextlib.contextmanager
def _one_line(where: str) -> Iterator[None]:
    try:
        yield
    # Gin raises many kinds of error for what is always a mistake in the text.
    except Exception as error:
        cause = str(error).partition("\n")[0]
        line = re.search(r"line (\d+)", str(error))
        place = f"{where}, line {line[1]}" if line and not where.startswith("--") else where
        raise UserError(f"{place}: {cause}") from None
