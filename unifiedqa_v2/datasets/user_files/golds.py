"""Which option an answer names. A column holds either labels or texts, as its rows show."""

import dataclasses
import enum
import re
from collections.abc import Iterable
from typing import NamedTuple

from unifiedqa_v2.datasets.user_files.bad_rows import Misread
from unifiedqa_v2.datasets.user_files.choices import Choices, loosely
from unifiedqa_v2.datasets.user_files.values import BOOLEAN_WORDS, as_text, plain, shown
from unifiedqa_v2.errors import UserError

# B, (b), B., Option B, or any of these before the option's text.
_LABELLED = re.compile(
    r"(?:(?:option|choice|answer)[ _:]*)?[(\[]?([a-z]{1,3}|[0-9]+)(?: ?[)\].:]+ ?(.*))?"
)
_INDEX = re.compile(r"(-?[0-9]{1,9})(?:\.0)?")
# Hugging Face's label of a row whose answer is withheld.
_WITHHELD = -1


class Kind(enum.StrEnum):
    # A position counts as a label.
    LABEL = "label"
    TEXT = "text"


class Gold(NamedTuple):
    """An answer, and the option that it would be in each reading."""

    written: str
    choices: Choices
    by_text: str | None
    by_label: str | None
    # A whole number that may be a position, and is no label of the row's own.
    position: int | None = None

    @property
    def possible(self) -> set[str]:
        texts, at = self.choices.texts, self.position
        by_position = () if at is None else texts[max(at - 1, 0) : at + 1]
        return {option for option in (self.by_text, self.by_label, *by_position) if option}


def read_golds(answers: Iterable[object], choices: Choices) -> list[Gold]:
    """Labels with commas between, as in "A, C", are each a right answer."""
    golds = []
    for gold in filter(None, (_read_gold(answer, choices) for answer in answers)):
        parts = (
            []
            if gold.by_label or gold.possible
            else re.split(r" ?[,;] ?", gold.written, maxsplit=26)
        )
        several = [x for part in parts if (x := _read_gold(part, choices)) and x.possible]
        golds += several if parts and len(several) == len(parts) else [gold]
    return golds


def _read_gold(answer: object, choices: Choices) -> Gold | None:
    """None for an answer that is withheld."""
    text = as_text(answer, "the answer").strip()
    by_label, position = _by_label(text, choices), None
    if text in choices.texts:
        by_text: str | None = text
    elif by_label and text.lower() not in map(str.lower, choices.texts):
        by_text = None
    else:
        loose = loosely(text)
        loose = loose if loose in choices.loose_texts else BOOLEAN_WORDS.get(loose, loose)
        same = {
            x
            for x, as_loose in zip(choices.texts, choices.loose_texts, strict=True)
            if as_loose == loose
        }
        by_text = same.pop() if len(same) == 1 else None
    if by_text == text and not text.isalnum():
        by_label = None
    if index := _INDEX.fullmatch(text):
        if 0 <= (number := int(index[1])) <= len(choices.texts):
            position = number
            # A JSON number among options that are text is a position, even if one spells it.
            by_text = None if isinstance(answer, int) and not choices.numeric else by_text
        elif number == _WITHHELD and by_text is None:
            return None
    return Gold(text, choices, by_text, by_label, position)


def agreed(label: Gold, other: Gold) -> Gold:
    """Where a row gives its answer twice, each narrows what the other may mean."""
    if not (label.possible and other.possible):
        return label if label.possible else other
    if not (both := ({label.by_label} if label.by_label else label.possible) & other.possible):
        raise UserError(
            f"the answers {shown(label.written)} and {shown(other.written)} are different options"
        )
    option = both.pop()
    return label if both else Gold(label.written, label.choices, option, option)


@dataclasses.dataclass
class GoldColumn:
    """What the rows so far have shown of a file's column of answers."""

    index_base: int | None = None
    # What the column's name says that it holds.
    declared: Kind | None = None
    # The kinds that some row could only be, and the bases that some position could only have.
    kinds: set[Kind] = dataclasses.field(default_factory=set)
    bases: set[int] = dataclasses.field(default_factory=set)
    # An answer that could be either, and the kind that other rows made it.
    inferred: tuple[str, Kind] | None = None

    def observe(self, golds: Iterable[Gold], declared: Kind | None = None) -> None:
        self.declared = declared
        for gold in golds:
            if kind := _only_kind(gold):
                self.kinds.add(kind)
            if gold.by_text is None and gold.position in (0, len(gold.choices.texts)):
                self.bases.add(min(gold.position, 1))

    def is_open(self, gold: Gold) -> bool:
        """Whether later rows may settle what this answer means, or what to tell the user."""
        if gold.position is not None and not self._by_label(gold) and not gold.by_text:
            return not self.bases if self.index_base is None else self.index_base not in self.bases
        return not self.kinds and gold.by_text is not None and len(gold.possible) > 1

    def option(self, gold: Gold) -> str:
        by_text, by_label = gold.by_text, self._by_label(gold)
        if self.inferred and _only_kind(gold) not in (None, self.inferred[1]):
            earlier, kind = self.inferred
            raise Misread(
                f"this answer is no {kind}, unlike those before it, so the earlier answer"
                f" {shown(earlier)} may be a label or a text; write its label in parentheses"
            )
        if by_text and by_label and by_text != by_label:
            return by_text if self._kind_of(gold) == Kind.TEXT else by_label
        if by_text and not by_label and gold.position is not None and self.kinds == {Kind.LABEL}:
            raise self._bad_position(gold)
        if option := by_text or by_label:
            return option
        if gold.position is not None:
            raise self._bad_position(gold)
        count, what = len(gold.choices.texts), shown(gold.written)
        if _INDEX.fullmatch(gold.written):
            raise UserError(
                f"the answer {what} is not the text or the index of one of {count} options"
            )
        raise UserError(f"the answer {what} is not the text or the letter of one option")

    def _by_label(self, gold: Gold) -> str | None:
        if gold.position is None or self.index_base is None or gold.by_label:
            return gold.by_label
        at = gold.position - self.index_base
        return gold.choices.texts[at] if 0 <= at < len(gold.choices.texts) else None

    def _kind_of(self, gold: Gold) -> Kind:
        if len(self.kinds) == 1:
            [kind] = self.kinds
            if kind != self.declared:
                self.inferred = gold.written, kind
            return kind
        if self.declared:
            return self.declared
        if gold.by_label is None or gold.by_text != gold.written:
            return Kind.LABEL  # --index-base asks for positions, and "A" is not the text "a".
        own_label = gold.choices.labels[gold.choices.texts.index(gold.written)]
        raise UserError(
            f"the answer {shown(gold.written)} is the text of one option and the label of another,"
            " and the other rows do not settle it; write"
            f" ({own_label.upper()}) for the first, ({gold.written.upper()}) for the other"
        )

    def _bad_position(self, gold: Gold) -> UserError:
        if self.index_base is None and len(self.bases) == 1:
            [base] = self.bases
            return Misread(f"the answers count options from {base}; pass --index-base {base}")
        if self.index_base is None:
            return Misread(
                f"the answer {gold.written} may count options from 0 or from 1; pass --index-base 0"
                " or --index-base 1, or give the option's text or letter"
            )
        count = len(gold.choices.texts)
        cause = f"the answer {gold.written} is not the index of one of {count} options"
        if self.index_base in self.bases:
            return UserError(cause)
        return Misread(f"{cause}; the file seems to need --index-base {1 - self.index_base}")


def _only_kind(gold: Gold) -> Kind | None:
    could_be_label = gold.by_label is not None or gold.position is not None
    if could_be_label == (gold.by_text is not None):
        return None
    # "(B)" and "B) iron" say what they are, in any column.
    return Kind.TEXT if gold.by_text else Kind.LABEL if gold.written.isalnum() else None


def _by_label(text: str, choices: Choices) -> str | None:
    if text.lower() in choices.labels:
        return choices.texts[choices.labels.index(text.lower())]
    by_label = dict(zip(choices.labels, choices.texts, strict=True))
    if alias := choices.aliases.get(loosely(text)) or choices.aliases.get(plain(text)):
        return alias
    match = _LABELLED.fullmatch(loosely(text))
    option = by_label.get(match[1]) if match else None
    return option if match and option and match[2] in (None, "", loosely(option)) else None
