"""What a reader is given: a split's files as streams of records, and a way to make Examples."""

import gzip
import io
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO, Any
from xml.etree import ElementTree

import ijson

from unifiedqa_v2.datasets.archives import File
from unifiedqa_v2.datasets.cards import Card
from unifiedqa_v2.datasets.user_files import csv_files
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import SPAN_SEPARATOR, Example, Format

# For a line or a CSV cell. A long passage with its questions has some tens of thousands.
MAX_LINE_BYTES = 1 << 24
MAX_JSON_DEPTH = 100

SplitReader = Callable[..., Iterator[Example]]
_PARQUET_BATCH_ROWS = 256
_DEPTH_CHANGE = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}

# What parsing a broken file raises, or indexing a record of another shape than the reader expects.
_BAD_DATA = (
    *(LookupError, TypeError, ValueError, AttributeError, RecursionError),
    *(ijson.JSONError, ElementTree.ParseError),
    *(gzip.BadGzipFile, zlib.error, EOFError),
)


class Split:
    """One split while it is read. It remembers the place in each file, to name a bad record.

    `part` is an index into the split's file patterns in the card: 0 for the questions, and 1 for
    the labels or passages that some publishers keep in other files.
    """

    def __init__(self, card: Card, name: str, parts: Sequence[Sequence[File]]) -> None:
        self.name = name
        self.parts = parts
        self.format = card.format
        self.unlabelled = 0
        self._card = card
        self._places: dict[int, str] = {}
        self._count = 0
        self._published_count = 0

    @property
    def questions_read(self) -> int:
        """The number of questions so far, as the publisher counts them."""
        return self._published_count or self._count

    def count_published(self, questions: int = 1) -> None:
        """For a reader that does not give one example for each of the publisher's questions."""
        self._published_count += questions

    def read(self, reader: SplitReader, settings: Mapping[str, Any]) -> Iterator[Example]:
        try:
            for example in reader(self, **settings):
                self._count += 1
                self.unlabelled += not example.answers
                yield example
        except UserError:
            raise
        except _BAD_DATA as error:
            cause = f"missing {error}" if isinstance(error, KeyError) else str(error) or repr(error)
            place = " with ".join(self._places.values()) or self.parts[0][-1].name
            raise UserError(f"{place}: {cause.splitlines()[0]}") from None

    def example(
        self,
        question: str,
        *,
        id: str | int | None = None,
        options: Iterable[str] = (),
        context: str = "",
        title: str = "",
        answers: Iterable[str | Sequence[str]] = (),
        **unchanged: Any,
    ) -> Example:
        """An answer is a text, or a list of spans. Without an id, questions count from 0."""
        if isinstance(options, str | dict) or isinstance(answers, str | dict):
            raise TypeError("expected a list of options or answers")
        question = question.strip()
        if self._card.add_question_mark and "?" not in question:
            question += "?"
        choices = tuple(map(_one_line, options))
        if bool(choices) != (self.format is Format.MULTIPLE_CHOICE):
            raise ValueError(f"the format is {self.format}, but there are {len(choices)} options")
        golds = [
            _one_line(answer)
            if isinstance(answer, str)
            else SPAN_SEPARATOR.join(filter(None, map(_one_line, answer)))
            for answer in answers
        ]
        example = Example(
            id=str(self._count if id is None else id),
            format=self.format,
            question=question,
            options=choices,
            context=context.strip(),
            title=title.strip(),
            # A blank reference is no answer, but a blank option can be the right one.
            answers=tuple(gold for gold in golds if gold or choices),
            **unchanged,
        )
        # JSON can spell half of a surrogate pair, which no file can store.
        "".join((example.id, question, context, title, *choices, *golds)).encode()
        return example

    def lines(self, part: int = 0) -> Iterator[str]:
        """The lines that are not blank, without their ends."""
        for file, handle in self._opened(part):
            for line in self._lines(part, file, handle):
                if line.strip():
                    yield line.rstrip("\r\n")

    def json_lines(self, part: int = 0) -> Iterator[Any]:
        return map(json.loads, self.lines(part))

    def json_files(self) -> Iterator[tuple[File, Any]]:
        """Each file as one small value."""
        return ((file, json.load(handle)) for file, handle in self._opened(0))

    def json_items(self, key: str = "") -> Iterator[Any]:
        """The items of the list that is the whole file, or is under one of its keys."""
        prefix = f"{key}.item" if key else "item"
        return self._records(0, lambda handle: ijson.items(_json_events(handle), prefix))

    def json_pairs(self, key: str = "", part: int = 0) -> Iterator[tuple[str, Any]]:
        """The keys and values of the object that is the whole file, or is under one of its keys."""
        return self._records(part, lambda handle: ijson.kvitems(_json_events(handle), key))

    def csv_rows(self) -> Iterator[tuple[File, list[str]]]:
        for file, handle in self._opened(0):
            yield from ((file, cells) for _, cells in self._csv(0, file, handle))

    def csv_records(self, part: int = 0) -> Iterator[dict[str, str]]:
        """Rows under a header."""
        for file, handle in self._opened(part):
            records = self._csv(part, file, handle)
            number, names = next(records, (0, []))
            header = csv_files.Header(number, tuple(names))
            for place, row in csv_files.named_rows(records, header):
                if isinstance(row, UserError):
                    raise UserError(f"{file.name}, {place}: {row}")
                yield row

    def parquet_records(self, *columns: str) -> Iterator[dict[str, Any]]:
        """Rows, with only the columns named if any are. `a.b` names a field of a column."""

        def rows(handle: IO[bytes]) -> Iterator[dict[str, Any]]:
            import pyarrow as pa  # Slow to import, and few layouts need it.
            import pyarrow.parquet as pq

            try:
                table = pq.ParquetFile(handle)
                for batch in table.iter_batches(_PARQUET_BATCH_ROWS, columns=columns or None):
                    yield from batch.to_pylist()
            except (pa.ArrowException, OSError) as error:
                raise ValueError(f"not a readable Parquet file: {error}") from None

        return self._records(0, rows)

    def xml_elements(self, tag: str) -> Iterator[ElementTree.Element]:
        def elements(handle: IO[bytes]) -> Iterator[ElementTree.Element]:
            root = None
            for event, element in ElementTree.iterparse(handle, events=("start", "end")):
                root = element if root is None else root
                if event == "end" and element.tag == tag:
                    yield element
                    root.clear()

        return self._records(0, elements)

    def _opened(self, part: int) -> Iterator[tuple[File, Any]]:
        if part >= len(self.parts):
            raise UserError(f"{self._card.path}: splits.{self.name} must list {part + 1} files")
        for file in self.parts[part]:
            self._places[part] = file.name
            # A file in a bucket has no `readline` with a limit of its own.
            with io.BufferedReader(file.path.open("rb")) as handle:
                yield file, gzip.GzipFile(fileobj=handle) if file.name.endswith(".gz") else handle
        del self._places[part]

    def _lines(self, part: int, file: File, handle: IO[bytes]) -> Iterator[str]:
        for number, line in enumerate(iter(lambda: handle.readline(MAX_LINE_BYTES), b""), 1):
            self._places[part] = f"{file.name}, line {number}"
            if len(line) == MAX_LINE_BYTES:
                raise ValueError(f"a line must be shorter than {len(line):,} bytes")
            yield line.decode("utf-8-sig")

    def _csv(self, part: int, file: File, handle: IO[bytes]) -> Iterator[csv_files.CsvRecord]:
        lines = enumerate(self._lines(part, file, handle), 1)
        return csv_files.records(file.name, lines, cell_limit=MAX_LINE_BYTES, hand_written=False)

    def _records[Record](
        self, part: int, parse: Callable[[Any], Iterable[Record]]
    ) -> Iterator[Record]:
        for file, handle in self._opened(part):
            for number, record in enumerate(parse(handle), 1):
                self._places[part] = f"{file.name}, record {number}"
                yield record
                self._places[part] = f"{file.name}, after record {number}"


def pick(options: Sequence[str], label: object, labels: Iterable[object]) -> list[str]:
    """The answers of a question whose options carry `labels` in turn. No label, no answer."""
    if label is None or label == "":
        return []
    by_label = dict(zip(map(str, labels), options, strict=False))
    if str(label) not in by_label:
        raise ValueError(f"the label {label!r} is not one of {', '.join(by_label)}")
    return [by_label[str(label)]]


def _json_events(handle: IO[bytes]) -> Iterator[Any]:
    """ijson keeps the path of every open level, so unbounded depth would take quadratic memory."""

    def shallow() -> Iterator[tuple[str, Any]]:
        depth = 0
        for event in ijson.basic_parse(handle):
            depth += _DEPTH_CHANGE.get(event[0], 0)
            if depth > MAX_JSON_DEPTH:
                raise ValueError(f"JSON may be nested at most {MAX_JSON_DEPTH} deep")
            yield event

    return ijson.parse(shallow())


def _one_line(text: str) -> str:
    # Also keeps a stray tab from reading as SPAN_SEPARATOR.
    if not isinstance(text, str):
        raise TypeError(f"expected a text, found {text!r:.40}")
    return " ".join(text.split())
