"""The columns of a file's first rows that no field has taken, and what they look like."""

import contextlib
import difflib
import itertools
import re
import statistics
from collections.abc import Mapping, Sequence

from unifiedqa_v2.datasets.user_files import evidence
from unifiedqa_v2.datasets.user_files.columns import (
    Paths,
    cell_at,
    free_paths,
    match_columns,
    series_of,
    stems,
)
from unifiedqa_v2.datasets.user_files.evidence import choices_in, golds_in, mostly
from unifiedqa_v2.datasets.user_files.golds import Gold
from unifiedqa_v2.datasets.user_files.paths import Row
from unifiedqa_v2.datasets.user_files.values import as_answer, as_list, is_blank, parse_cell, plain
from unifiedqa_v2.errors import UserError

# Parts of plain names.
_HINTS = {
    "question": "quest|query|prompt|problem|instruct|riddle|claim|input|^ques|^q$",
    "options": "option|choice|alternative|candidate|ending|variant|possible",
    "distractors": "distract|incorrect|wrong|false|fake|decoy",
    "answer": "answer|(?<!in)correct|gold|truth|target|solution|label|response|reply|output"
    "|expected|ideal|reference$|result|decision|^ans|ans$|^key$|gt$|completion",
    "context": "context|passage|paragraph|article|story|doc|evidence|support|text$|fact"
    "|background|snippet|content|abstract|premise|body|knowledge|sentence|dialog|scenario|chunk",
}
# About the question, and no part of it. An explanation would give the answer away.
_ASIDE = re.compile(
    "explan|explain|rationale|reason|justif|feedback|comment|hint|^tips?$|^exp$|note|categor"
    "|subject|topic|difficult|level|grade|type|tags?$|keyword|author|date$|time|year|lang|split"
    "|domain|url|link|file|path|image|source$|name$|ids?$|^idx$|^index$|^no$|^number$|start|end$"
    "|offset|count$|length|score|points|marks$|predict|generated|model|licen[cs]e|version|^tests?$"
    "|^cot|thought|steps|^unnamed"
)
_ANY_HINT = re.compile("|".join(_HINTS.values()))
# Guessing tries columns in pairs, which for thousands of them would take hours.
_MOST_WEIGHED = 40
LONG_TEXT = 200


class Leftovers:
    def __init__(
        self, rows: Sequence[Row], named: Mapping[str, str], remembered: Mapping[str, str]
    ) -> None:
        self.rows, self.named = rows, named
        self.fields = match_columns(rows, named, remembered).fields
        self.lacks_question = not {"question", "chat"} & self.fields.keys()
        self.is_numbered = bool(rows[0]) and all(str(name).isdigit() for name in rows[0])
        self.cells = {field: self.values(paths) for field, paths in self.fields.items()}
        self.options = self.cells.get("options", self.cells.get("option_columns"))
        given = (self.cells[x] for x in ("label", "answer", "answers") if x in self.cells)
        self.answers = next(given, None)
        # A quiz may call its question the title.
        taken = {x: y for x, y in self.fields.items() if x != "title" or not self.lacks_question}
        free = free_paths(rows, taken)
        likeliest = sorted(free, key=lambda name: not _ANY_HINT.search(name))
        weighed = {
            *itertools.islice((x for x in likeliest if self.filled((free[x],))), _MOST_WEIGHED)
        }
        self.free = {name: (path,) for name, path in free.items() if name in weighed}

    def values(self, paths: Paths) -> list[object]:
        return [cell_at(row, paths) for row in self.rows]

    def filled(self, paths: Paths) -> list[object]:
        return [x for x in self.values(paths) if not is_blank(x) and str(x) != "[]"]

    def texts(self, paths: Paths) -> list[str]:
        return [*map(first_text, self.filled(paths))]

    def singles(self, hint: str | None = None) -> list[Paths]:
        """Columns that are not asides, or of those the ones whose names hint at a field."""
        own = [paths for name, paths in self.free.items() if not _ASIDE.search(name)]
        return [paths for paths in own if not hint or hints_at(hint, last_name(paths))]

    def series(self, hint: str | None = None) -> list[Paths]:
        found = []
        free = {name: path for name, [path] in self.free.items() if path}
        for stem in stems(free) if not self.is_numbered else ():
            if not _ASIDE.search(stem) and (not hint or hints_at(hint, stem)):
                with contextlib.suppress(UserError):
                    found.append(series_of(stem, "*", free))
        return [*filter(None, found)]

    def lists(self, paths: Paths) -> bool:
        """Whether its values are lists, and not texts that a semicolon happens to divide."""
        values = self.filled(paths)
        return mostly(
            [not isinstance(x, str) or x.startswith(("[", "{")) or "|" in x for x in values]
        )

    def could_be_options(self, paths: Paths) -> bool:
        return mostly([choices_in(value).texts for value in self.filled(paths)])

    def golds(self, answers: Sequence[object], options: Paths) -> list[Gold | None]:
        return golds_in(answers, self.values(options))

    def is_short_text(self, paths: Paths) -> bool:
        texts = self.texts(paths)
        return mostly(texts) and statistics.median(map(len, texts)) < LONG_TEXT

    def resembles_answers(self, paths: Paths) -> bool:
        usual = statistics.median(len(first_text(answer)) for answer in self.answers or [""])
        return mostly([0 < len(text) < 3 * usual + 40 for text in self.texts(paths)])

    def varies(self, paths: Paths) -> bool:
        """Unlike a category, or the number of a row."""
        texts = self.texts(paths)
        counts = [text == str(n) for n, text in enumerate(texts, 1)]
        return 2 * len({*texts}) > len(texts) and not (mostly(counts) and len(texts) > 2)

    def is_passage(self, paths: Paths) -> bool:
        cells, name = {**self.cells, "context": self.values(paths)}, last_name(paths)
        if (
            hints_at("answer", name)
            or hints_at("distractors", name)
            or not evidence.is_prose(cells)
        ):
            return False
        texts = [*map(evidence.context_in, cells["context"])]
        pairs = zip(texts, map(first_text, self.answers or ()), strict=False)
        return (
            hints_at("context", name)
            or self.is_numbered
            or mostly([y[1:] and y in x and len(x) > 4 * len(y) + 40 for x, y in pairs])
            or (len({*texts}) > 1 and statistics.median(map(len, texts)) > LONG_TEXT)
        )


def last_name(paths: Paths) -> str:
    return plain(next(filter(None, paths))[-1])


def hints_at(field: str, name: str) -> bool:
    return bool(re.search(_HINTS[field], name) or difflib.get_close_matches(name, [field], 1, 0.8))


def first_text(value: object) -> str:
    """Empty for a value that holds none."""
    with contextlib.suppress(UserError):
        value = parse_cell(value, "a cell")
    with contextlib.suppress(UserError, IndexError):
        return as_answer(as_list(value, "a cell")[0], "a cell")
    return ""
