"""A row's options, however they are written."""

import dataclasses
import functools
import hashlib
import re
import unicodedata
from collections.abc import Mapping, Sequence

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.datasets.user_files.values import (
    TEXT_KEYS,
    as_list,
    as_text,
    key_among,
    native,
    parse_cell,
    plain,
    shown,
)
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.encoding import option_label

_LABELS = tuple(map(option_label, range(limits.LIST_ITEMS)))
_LABEL_KEYS = ("label", "letter", "key", "id")
_MARK_KEYS = ("iscorrect", "correct", "isright", "right", "isanswer", "labels")
_MARKS = {"1": True, "1.0": True, "true": True, "yes": True}
_MARKS |= {"0": False, "0.0": False, "false": False, "no": False, "none": False, "": False}
# "(a) lead", "a : lead", "A.lead" or "1) lead". A number needs a space after it, unlike 1.5.
_OWN_LABEL = re.compile(
    r"[(\[（]?(?:([A-Za-z]) ?(?:[)\]）:.、．：]+|- )|([0-9]{1,2})(?:[)\]）、]|[.:] ))\s*(\S.*)",
    re.DOTALL,
)
_FIRST_LABEL = re.compile(r"\s(?=\(?[Aa] ?[).:])")
_INTRODUCTION = re.compile(r"(?:answer )?(?:options|choices):$", re.IGNORECASE)
_ASKS_FOR_THE_ANSWER = re.compile(r"\sanswer:$", re.IGNORECASE)
# Of a question, how much may be its options.
_LAST_CHARACTERS = 10_000


@dataclasses.dataclass(frozen=True)
class Choices:
    texts: tuple[str, ...]
    # What an answer may call each option: its letter, unless the file gives labels of its own.
    labels: tuple[str, ...]
    # The options were numbers, not text, so a number as the answer is one of them.
    numeric: bool = False
    # Those that the options themselves say are right. None where they do not say.
    marked: tuple[str, ...] | None = None
    # As they were written, or the plain names of their columns. An answer may repeat either.
    aliases: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def loose_texts(self) -> tuple[str, ...]:
        return tuple(map(loosely, self.texts))


NO_CHOICES = Choices((), ())


def read_choices(value: object, columns: Sequence[object] = ()) -> Choices:
    """From a list, an object keyed by label, or one cell that holds them all.

    `columns` are the names of those that the items of a list came from.
    """
    if value is None:
        return NO_CHOICES
    if isinstance(value, str):
        value = value if split_own_labels(value) else parse_cell(value, "options")
        value = split_cell(value) if isinstance(value, str) else value
    value, labels, marks = _with_labels_and_marks(native(value))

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
    written, (own_labels, texts) = texts, _without_labels(texts)
    aliases = dict(zip(map(loosely, written), texts, strict=True)) if own_labels else {}
    aliases |= {x: text for x, text in zip(map(plain, columns), texts, strict=False) if x[1:]}
    return Choices(
        tuple(texts),
        tuple(names or own_labels) or _LABELS[: len(texts)],
        numeric=any(isinstance(item, int) for item in items),
        marked=(*(x for x, mark in zip(texts, marks, strict=False) if mark),) if marks else None,
        aliases=aliases,
    )


def with_distractors(question: str, right: Sequence[str], wrong: Sequence[str]) -> Choices:
    """The order follows from the texts alone: not from other rows, nor from which is right."""

    def rank(option: str) -> tuple[bytes, str]:
        return hashlib.sha256(loosely(f"{question}\0{option}").encode()).digest(), option

    if {*wrong} <= {*right}:
        raise UserError("every distractor is the same as the answer")
    limits.check("the row", len(right) + len(wrong), limits.LIST_ITEMS, "options")
    texts = sorted({*right, *wrong}, key=rank)
    return Choices(tuple(texts), _LABELS[: len(texts)], marked=tuple(right))


def split_cell(cell: str) -> list[str]:
    cell = cell.strip()
    separator = next((each for each in "|\n" if each in cell), None)
    if options := split_labelled(cell) or (not separator and split_own_labels(cell)):
        return options
    return cell.split(separator) if separator else [x for x in cell.split(";") if x.strip()]


def split_off_options(question: str) -> tuple[str, list[str]]:
    """For a question that ends in its labelled options, perhaps after "Options:"."""
    text = _ASKS_FOR_THE_ANSWER.sub("", question[-_LAST_CHARACTERS:])
    for start in reversed([*_FIRST_LABEL.finditer(text)][-3:]):
        if options := split_own_labels(text[start.end() :]):
            stem = question[:-_LAST_CHARACTERS] + _INTRODUCTION.sub(
                "", text[: start.start()].rstrip()
            )
            return (stem.strip(), options) if stem.strip() else (question, [])
    return question, []


def split_own_labels(cell: str) -> list[str]:
    """The options in "a) 38, b) 27", each still with its label. Empty if it is not so written."""
    first = _OWN_LABEL.fullmatch(cell.strip())
    if not first or first[1] not in ("a", "A"):
        return []
    rest, options = first.string, list[str]()
    style = re.escape(rest[: first.start(3)].strip())
    for label in _LABELS[1:26]:
        mark = style.replace(first[1], label.upper() if first[1] == "A" else label)
        parts = re.split(rf"[\s,;](?={mark})", rest)
        if len(parts) != 2:
            return [*options, rest] if options and len(parts) == 1 else []
        options.append(parts[0].rstrip(" ,;\n"))
        rest = parts[1]
    return []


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


def loosely(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _with_labels_and_marks(value: object) -> tuple[object, list[object], list[bool]]:
    if isinstance(value, Mapping):
        key = key_among(value, (*TEXT_KEYS, "choices"))
        if key is not None and isinstance(native(value[key]), list | tuple):
            marks = _marks(as_list(value.get("labels"), "options"))
            return value[key], as_list(value.get("label"), "options"), marks
        # {"lead": 0, "cork": 1} marks the right one, and {"A": 0, "B": 1} has numbers as options.
        if (marks := _marks([*value.values()])) and not _are_labels([*value], _LABELS):
            return [*value], [], marks
        keys = sorted(value, key=lambda label: (len(str(label)), str(label)))
        return [value[key] for key in keys], keys, []
    if not isinstance(value, list | tuple) or not value or isinstance(value[0], str):
        return value, [], []
    if all(isinstance(item, list) and len(item) == 2 for item in value):
        # Pairs of a label and its text, or of a text and its mark.
        firsts, seconds = map(list, zip(*value, strict=True))
        if _are_labels(firsts, _LABELS):
            return seconds, firsts, []
        return firsts if (marks := _marks(seconds)) else value, [], marks
    if not (objects := [item for item in value if isinstance(item, Mapping)]):
        return value, [], []
    # As in [{"A": "lead"}, {"B": "cork"}].
    joined = {key: text for item in objects for key, text in item.items()}
    if len(joined) == len(value) and all(len(item) == 1 for item in objects):
        return _with_labels_and_marks(joined)
    label = key_among(objects[0], _LABEL_KEYS)
    labels = [item.get(label) for item in objects] if label else []
    mark = next(filter(None, (key_among(item, _MARK_KEYS) for item in objects)), None)
    if mark is None and label == "label" and (marks := _marks(labels)):
        # With two options, 0 and 1 may instead be labels that the row's answer names.
        return value, labels if len({*map(str, labels)}) == len(labels) else [], marks
    if plain(label) == "label" and plain(key_among(objects[0], TEXT_KEYS)) == "value":
        # As in a web form, whose label is the text and whose value is the key.
        values = as_list(value, "options")
        if len(str(labels)) > len(str(values)):
            value, labels = labels, values
    elif plain(label) == "id" and not _are_labels(labels, _LABELS):
        labels = [x if isinstance(x, str) and not x.isdigit() else None for x in labels]
        labels = labels if all(labels) else []
    return value, labels, _marks([item.get(mark) for item in objects]) if mark else []


def _marks(values: Sequence[object]) -> list[bool]:
    words = [str(value).lower() for value in values]
    return [_MARKS[word] for word in words] if _MARKS.keys() >= {*words} else []


def _are_labels(names: Sequence[object], *sequences: Sequence[str]) -> bool:
    lowered = tuple(str(name).lower() for name in names)
    return any(lowered == tuple(sequence[: len(names)]) for sequence in sequences)


def _without_labels(texts: list[str]) -> tuple[list[str], list[str]]:
    """Only if every option has one, in order: "C. elegans" beside "E. coli" keeps its letter."""
    matches = []
    for text in texts:
        if not (match := _OWN_LABEL.fullmatch(text)):
            return [], texts
        matches.append(match)
    labels = [(match[1] or match[2]).lower() for match in matches]
    numbers = [str(number) for number in range(len(texts) + 1)]
    if not _are_labels(labels, _LABELS, numbers, numbers[1:]):
        return [], texts
    return labels, [match[3] for match in matches]
