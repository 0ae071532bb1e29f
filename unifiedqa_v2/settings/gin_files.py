"""Reads gin files and flags as t5x does, and turns gin's complaints into one line."""

import ast
import contextlib
import difflib
import inspect
import os
import re
import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gin

from unifiedqa_v2 import locations
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.storage.run_folder import GIN_FILE, MANIFEST_FILE

_DEFINITION = re.compile(r"^(\w+) *=", re.MULTILINE)
# In gin's own listing, a long value goes on in indented lines.
_STATEMENT = re.compile(r"^([\w./]+) = (.*(?:\n .*)*)", re.MULTILINE)
_REFERENCE = re.compile(r"%(\w+)")
_FUNCTION = re.compile(r"@([\w./]+)")
# The names of the functions of Optax, once gin knows them.
_OPTAX: set[str] = set()

gin.add_config_file_search_path(str(locations.GIN_DIR))


class Flags(NamedTuple):
    """In the order in which they are read, so later ones win."""

    files: Sequence[str] = ()
    # As `NAME=VALUE`.
    bindings: Sequence[str] = ()
    # A value of None leaves the macro as it is.
    macros: Mapping[str, object] = types.MappingProxyType({})


class Settings:
    """Holds until the next one is made, as gin's state is global."""

    def __init__(
        self, defaults: str, flags: Flags, classes: Sequence[type], shared_with: Sequence[str]
    ) -> None:
        """`classes` are the dataclasses that the files may bind.

        A flag must be one that `defaults` uses. A file may also set what the bundled folders in
        `shared_with` do.
        """
        for cls in classes:
            gin.external_configurable(cls)
        if flags.files or any("@" in binding for binding in flags.bindings):
            _register_optax()
        gin.clear_config()
        _parse_file(base := locations.GIN_DIR / defaults)
        own = dict(_STATEMENT.findall(gin.config_str()))
        shared = [path for name in shared_with for path in (locations.GIN_DIR / name).glob("*.gin")]
        # Naming the defaults again, as under t5x, must not undo the files before them.
        for file in (file for file in map(_find, flags.files) if not file.samefile(base)):
            _parse_file(file)
            if file.name == GIN_FILE and file.with_name(MANIFEST_FILE).exists():
                shared.append(file)  # A run's own record always opens, whatever it holds.
        given = [*map(_quote_bare_text, flags.bindings)]
        macros = (f"{name}={value!r}" for name, value in flags.macros.items() if value is not None)
        for binding in [*given, *macros]:
            with _one_line(f"--gin.{binding}"):
                gin.parse_config(binding)
        # Every setting in force, as a gin file that repeats the command.
        self.text: str = gin.config_str()
        self._statements = dict(_STATEMENT.findall(self.text))
        self._refuse_unused(own, [binding.partition("=")[0] for binding in given], shared)

    def __contains__(self, macro: str) -> bool:
        return macro in self._statements

    def macro(self, name: str, expected: Any) -> Any:
        return _validate(name, self._value_of(name), expected)

    def build[Config](self, cls: type[Config], **given: Any) -> Config:
        """Makes a dataclass from its bindings, each checked against its field's annotation."""
        annotations = typing.get_type_hints(cls, include_extras=True)
        for field, bound in gin.get_bindings(cls, resolve_references=False).items():
            label = str(bound)[1:] if str(bound).startswith("%") else f"{cls.__name__}.{field}"
            given.setdefault(field, _validate(label, self._resolve(bound), annotations[field]))
        return cls(**given)

    def _value_of(self, macro: str) -> Any:
        if macro not in self:
            of_models = macro in _DEFINITION.findall(_find("models/tiny.gin").read_text())
            remedy = "add --gin_file=models/SIZE.gin" if of_models else "set it"
            raise UserError(f"the gin setting {macro} has no value; {remedy}")
        return self._resolve(gin.query_parameter(f"%{macro}"))

    def _resolve(self, value: Any) -> Any:
        if isinstance(value, gin.config.ConfigurableReference):
            if str(value).startswith("%"):
                return self._value_of(str(value)[1:])
            with _one_line(str(value)):
                return (
                    value.scoped_configurable_fn()
                    if value.evaluate
                    else value.scoped_configurable_fn
                )
        if isinstance(value, dict):
            return {key: self._resolve(item) for key, item in value.items()}
        return type(value)(map(self._resolve, value)) if isinstance(value, (list, tuple)) else value

    def _refuse_unused(self, own: Mapping[str, str], flags: list[str], shared: list[Path]) -> None:
        """Gin accepts any macro, and one that the command never reads would silently do nothing."""
        statements = self._statements
        own_classes = {name.rpartition(".")[0] for name in own} - {""}
        used = {*own, *(name for name in statements if name.rpartition(".")[0] in own_classes)}
        while new := {name for user in used for name in self._needed_by(user)} - used:
            used |= new
        functions = {_function_of(name) for name in used} - {"", *own_classes}
        texts = (path.read_text(encoding="utf-8-sig") for path in shared)
        for_others = {*_DEFINITION.findall("\n".join(texts)), *_REFERENCE.findall(self.text)}
        in_files = (name for name in statements if "." not in name and name not in for_others)
        called = {*map(_last_name, _FUNCTION.findall(self.text))}
        of_optax = (n for n in statements if _function_of(n) in _OPTAX - called)
        for name in (*flags, *in_files, *of_optax):
            is_own = name.rpartition(".")[0].split(".")[-1] in own_classes
            if not (name in used or is_own or _function_of(name) in functions):
                suggestion = _suggestion(name, [*used])
                raise UserError(f"this command does not use the gin setting {name}{suggestion}")

    def _needed_by(self, name: str) -> list[str]:
        """The macros in a statement, and the bindings of the functions that it names."""
        value = self._statements.get(name, "")
        called = {*map(_last_name, _FUNCTION.findall(value))}
        bindings = (n for n in self._statements if _function_of(n) in called)
        return [*_REFERENCE.findall(value), *bindings]


def _last_name(selector: str) -> str:
    """Gin takes `optax.lion` and `lion` for the same function, with or without a scope."""
    return re.split(r"[./]", selector)[-1]


def _function_of(binding: str) -> str:
    return _last_name(binding.rpartition(".")[0])


def _register_optax() -> None:
    import optax

    for module in (optax, optax.contrib):
        for name, function in inspect.getmembers(module, inspect.isfunction):
            if name not in _OPTAX:
                _OPTAX.add(name)
                gin.external_configurable(function, name, module.__name__)


def _validate(label: str, value: Any, expected: Any) -> Any:
    if typing.get_origin(expected) in (Sequence, tuple):
        items = value if isinstance(value, (list, tuple)) else [] if value is None else [value]
        return tuple(_validate(label, item, typing.get_args(expected)[0]) for item in items)
    # Spares the usual `uqa answer` the tenth of a second that pydantic takes to import.
    if type(value) in (expected, *typing.get_args(expected)) and not hasattr(
        expected, "__metadata__"
    ):
        return value
    if value is None:
        raise UserError(f"{label} is not set")
    import pydantic

    try:
        return pydantic.TypeAdapter(expected).validate_python(value, strict=True)
    except pydantic.ValidationError as error:
        rules = dict.fromkeys(x["msg"].removeprefix("Input should ") for x in error.errors())
        rule = " or ".join(rules).replace("be callable", "be a function")
        raise UserError(f"{label} must {rule}, not {value!r:.60}") from None


def _find(name: str) -> Path:
    for path in (Path(name), locations.GIN_DIR / name, locations.GIN_DIR / f"{name}.gin"):
        if path.is_file():
            return path
    bundled = [str(p.relative_to(locations.GIN_DIR)) for p in locations.GIN_DIR.rglob("*.gin")]
    raise UserError(f"there is no gin file {name}{_suggestion(name, bundled)}")


def _parse_file(file: Path) -> None:
    """Gin also looks for an include in Python packages, and fails on a plain folder like `runs`.

    It has no public way to remove that reader, so this is our one use of its private names.
    """
    readers, gin.config._FILE_READERS = gin.config._FILE_READERS, [(open, os.path.isfile)]
    try:
        with _one_line(str(file)):
            gin.parse_config(file.read_text(encoding="utf-8-sig"))
    finally:
        gin.config._FILE_READERS = readers


def _quote_bare_text(binding: str) -> str:
    """Lets `--gin.MODEL_DIR=runs/a` stand for the `--gin.MODEL_DIR=\\"runs/a\\"` of t5x."""
    name, equals, value = (part.strip() for part in binding.partition("="))
    if not equals:
        raise UserError(f"--gin.{binding} has no value; write --gin.NAME=VALUE")
    try:
        ast.literal_eval(value)
    except ValueError, SyntaxError:
        if not value.startswith(tuple("%@'\"([{")):
            value = repr(value)
    return f"{name}={value}"


def _suggestion(name: str, known: Sequence[str]) -> str:
    close = difflib.get_close_matches(name, known, 1) or [k for k in known if k == name.upper()]
    return f"; did you mean {close[0]}?" if close else ""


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
