"""How the table reader recognises questions, under a header or within nested JSON."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.datasets.user_files.bad_rows import Misread
from unifiedqa_v2.datasets.user_files.columns import check_distinct, field_of, match_columns
from unifiedqa_v2.datasets.user_files.contexts import exchanges
from unifiedqa_v2.datasets.user_files.doubts import doubt_about
from unifiedqa_v2.datasets.user_files.evidence import ANSWER_FIELDS, has_options
from unifiedqa_v2.datasets.user_files.layouts import FIELDS, SURE_QUESTIONS, WEAK_QUESTIONS
from unifiedqa_v2.datasets.user_files.paths import Row, resolve
from unifiedqa_v2.datasets.user_files.schema import Schema
from unifiedqa_v2.datasets.user_files.values import plain, shown

_SURE, _WEAK = ({*map(plain, names)} for names in (SURE_QUESTIONS, WEAK_QUESTIONS))


@dataclasses.dataclass(frozen=True)
class QuestionSchema(Schema):
    noun: str = "questions"
    required: tuple[str, ...] = FIELDS[:1]
    optional: tuple[str, ...] = FIELDS[1:]
    header_repeats_in_any_case: bool = False

    def field_of(self, name: str) -> str | None:
        return field_of(name)

    def missing(self, names: Iterable[str]) -> list[str]:
        names = tuple(names)
        return [] if _may_ask(names) or self._named_question(names) else ["question"]

    def surely_fits(self, names: Iterable[str]) -> bool:
        names = tuple(names)
        if self.named.get("question"):
            return bool(self._named_question(names))
        return not _SURE.isdisjoint(map(plain, names))

    def explain_missing(self, rows: Sequence[Row]) -> str:
        return doubt_about(rows, self.named, self.settings) or super().explain_missing(rows)

    def check_header(self, names: tuple[str, ...]) -> None:
        limits.check("the row", len(names), limits.COLUMNS, "columns")
        check_distinct(names)

    def class_column(self, names: tuple[str, ...]) -> str | None:
        columns = match_columns([dict.fromkeys(names)], self.named).fields
        [path, *_] = columns.get("answer", [None])
        # Beside options the number is a position, which --index-base settles.
        return None if has_options(columns) or not path else path[0]

    def split(self, row: Row) -> Iterator[Row]:
        """A list of questions, beside lists as long of their answers, or a table by columns.

        Also a chat, which has a question for each reply.
        """
        lists = {name: x for name, cell in row.items() if (x := _items(cell)) is not None}
        asked = self._named_question(tuple(lists)) or [x for x in lists if plain(x) in _SURE]
        chats = [x for x in lists if field_of(x) == "chat" or x == self.named.get("chat")]
        if (
            chats
            and not self.surely_fits(row.keys() - chats)
            and (parts := exchanges(row[chats[0]]))
        ):
            yield from ({**row, chats[0]: part} for part in parts)
            return
        if not asked or not all(isinstance(item, str) for item in lists[asked[0]]):
            yield row
            return
        count = len(lists[asked[0]])
        own = {name: items for name, items in lists.items() if len(items) == count}
        for name in [*own]:
            if field_of(name) == "options" and all(isinstance(x, str) for x in own[name]):
                del own[name]  # They serve every question.
        _refuse_unmatched(lists.keys() - own.keys(), count)
        for index in range(count):
            yield {**row, **{name: items[index] for name, items in own.items()}}

    def inherited(self, shared: Row, index: int, count: int) -> Row:
        """Of a list of answers beside the list of questions, each takes its own."""
        lists = {x: y for x, y in shared.items() if isinstance(y, list) and _holds_answers(x)}
        _refuse_unmatched([name for name, items in lists.items() if len(items) != count], count)
        return {**shared, **{name: items[index] for name, items in lists.items()}}

    def _named_question(self, names: tuple[str, ...]) -> list[str]:
        written = self.named.get("question") or self.named.get("chat")
        written = written or self.settings.remembered.get("question")
        return [path[0] for path in resolve(written, names) if path] if written else []


@functools.lru_cache(maxsize=1024)
def _may_ask(names: tuple[str, ...]) -> bool:
    strong = {field_of(name) for name in names if plain(name) not in _WEAK}
    if strong & {"question", "chat"}:
        return True
    has_choices = strong & {"options", "option_columns", "distractors"}
    return bool(has_choices) and not _WEAK.isdisjoint(map(plain, names))


def _items(cell: object) -> list | None:
    """pandas writes a column as {"0": ..., "1": ...}."""
    if isinstance(cell, dict) and cell and all(str(key).isdigit() for key in cell):
        return [*cell.values()]
    return cell if isinstance(cell, list) else None


def _holds_answers(name: str) -> bool:
    return plain(name) == "answers" or field_of(name) in ANSWER_FIELDS


def _refuse_unmatched(names: Iterable[str], count: int) -> None:
    for name in filter(_holds_answers, names):
        raise Misread(f"the list {shown(name)} does not hold one for each of {count} questions")
