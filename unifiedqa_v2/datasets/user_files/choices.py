"""A row's options, and which of them its answer names."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Mapping

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.datasets.user_files.values import (
    BOOLEAN_WORDS,
    as_list,
    as_text,
    native,
    parse_cell,
    shown,
)
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.encoding import option_label

_LABELS = tuple(map(option_label, range(limits.LIST_ITEMS)))
# B, (b), B., Option B, or any of these before the option's text.
_LABELLED = re.compile(r"(?:(?:option|choice)[ _]?)?\(?([a-z]{1,3}|[0-9]+)(?:[).:]+ ?(.*))?")
_INDEX = re.compile(r"(-?[0-9]{1,9})(?:\.0)?")


@dataclasses.dataclass(frozen=True)
class Choices:
    texts: tuple[str, ...]
    # What an answer may call each option: its letter, unless the file gives labels of its own.
    labels: tuple[str, ...]
    # The options were numbers, not text, so a number as the answer is one of them.
    numeric: bool

    @functools.cached_property
    def loose_texts(self) -> tuple[str, ...]:
        return tuple(map(_loosely, self.texts))


_NO_CHOICES = Choices((), (), numeric=False)


def read_choices(value: object) -> Choices:
    """From a list, an object keyed by label, or one cell that holds them all."""
    if value is None:
        return _NO_CHOICES
    value = native(parse_cell(value, "options"))
    if isinstance(value, str):
        value = _split_cell(value.strip())
    labels: list[object] = []
    if isinstance(value, Mapping) and "text" in value:
        labels = as_list(value.get("label"), "options")
    elif isinstance(value, Mapping):
        labels = sorted(value, key=lambda label: (len(str(label)), str(label)))
        value = [value[label] for label in labels]
    elif isinstance(value, list | tuple):
        labels = [item["label"] for item in value if isinstance(item, Mapping) and "label" in item]

    items = as_list(value, "options")
    texts = [as_text(item, "an option").strip() for item in items]
    names = [as_text(label, "an option's label").strip().lower() for label in labels]
    if names and len(names) != len(texts):
        raise UserError(f"there are {len(texts)} options but {len(names)} labels")
    while texts and not texts[-1]:
        texts.pop()
    names = names[: len(texts)]
    if len(set(names)) < len(names):
        raise UserError("two options have the same label")
    if "" in texts:
        raise UserError(
            f"option {_LABELS[texts.index('')].upper()} is empty, but a later one is not"
        )
    if len(texts) == 1:
        raise UserError(
            f"{shown(texts[0])} is the only option; give two or more, as a list or with | between"
        )
    numeric = any(isinstance(item, int) for item in items)
    return Choices(tuple(texts), tuple(names) or _LABELS[: len(texts)], numeric)


def split_labelled(text: str) -> list[str]:
    """The options in "(A) one (B) two". Empty if the text could be split another way."""
    if not text.startswith(("(A) ", "(a) ")):
        return []
    in_case = str.upper if text[1] == "A" else str.lower
    options, mark, rest = [], "", text[3:]
    for label in _LABELS[1:]:
        next_mark = f" ({in_case(label)}) "
        option, found, rest = rest.partition(next_mark)
        if not option.strip() or (mark and mark in f" {option} "):
            return []
        options.append(option.strip())
        if not found:
            return options if len(options) > 1 else []
        mark = next_mark
    return []


def named_option(answer: object, choices: Choices, index_base: int | None) -> str:
    """The text of the option that an answer gives by text, label or index."""
    texts = choices.texts
    text = as_text(answer, "the answer").strip()
    loose = _loosely(text)
    if loose not in choices.loose_texts:
        loose = BOOLEAN_WORDS.get(loose, loose)
    same = [texts[at] for at, option in enumerate(choices.loose_texts) if option == loose]
    labelled = _by_label(text, choices)

    if index := _INDEX.fullmatch(text):
        number = int(index[1])
        if index_base is not None and 0 <= number - index_base < len(texts):
            return texts[number - index_base]
        # A JSON number among options that are text is an index, even if one of them spells it.
        typed_index = isinstance(answer, int) and not choices.numeric and 0 <= number <= len(texts)
        if labelled is None and (typed_index or not same):
            raise _bad_index(text, number, len(texts), index_base)

    if text in texts and labelled not in (None, text) and text.isalnum():
        own_label = choices.labels[texts.index(text)]
        raise UserError(
            f"the answer {shown(text)} is the text of one option and the label of another;"
            f" write ({own_label.upper()}) for the first, ({text.upper()}) for the other"
        )
    if text in texts:
        return text
    if labelled is not None:
        return labelled
    if len(set(same)) != 1:
        raise UserError(f"the answer {shown(text)} is not the text or the letter of one option")
    return same[0]


def _by_label(text: str, choices: Choices) -> str | None:
    by_label = dict(zip(choices.labels, choices.texts, strict=True))
    if text.lower() in by_label:
        return by_label[text.lower()]
    match = _LABELLED.fullmatch(_loosely(text))
    option = by_label.get(match[1]) if match else None
    return option if match and option and match[2] in (None, "", _loosely(option)) else None


def _bad_index(text: str, number: int, count: int, index_base: int | None) -> UserError:
    if index_base is None and 0 <= number <= count:
        return UserError(
            f"the answer {text} may count options from 0 or from 1; pass --index-base 0 or"
            " --index-base 1, or give the option's text or letter"
        )
    return UserError(f"the answer {text} is not the text or the index of one of {count} options")


def _split_cell(cell: str) -> list[str]:
    return split_labelled(cell) or cell.split("|" if "|" in cell else "\n")


def _loosely(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
