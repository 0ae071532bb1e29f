"""The largest input that the readers take. docs/files.md lists the same figures."""

from unifiedqa_v2.errors import UserError

CONTEXT_CHARACTERS = 5_000_000
# A question, a title, an id, an option or an answer.
TEXT_CHARACTERS = 100_000
# A text given to `uqa score`, where ROUGE-L takes time by the product of two lengths.
SCORED_CHARACTERS = 20_000
# Options, answers, or the spans of one answer.
LIST_ITEMS = 1_000
# In a context that is a list.
PASSAGES = 100_000
COLUMNS = 2_000
# Room for the longest context with every character written as a JSON escape.
LINE_CHARACTERS = 64_000_000
# A JSON document is held in memory whole, unlike JSON Lines.
JSON_CHARACTERS = 256_000_000
# Objects around a question. SQuAD has three: the file, the article and the paragraph.
NESTING = 8
LINES_ABOVE_HEADER = 50
# A compressed file may unpack to the larger of these. Text seldom shrinks tenfold.
UNPACKED_BYTES = 256_000_000
UNPACKED_TIMES = 200
# Unpacked. A workbook's texts are held in memory.
WORKBOOK_BYTES = 1_000_000_000
# Excel's own limit.
SHEET_ROWS = 1_048_576
# The first rows, from which the columns are understood.
SAMPLED_ROWS = 32
# How far ahead a row is sought that settles whether a column holds labels or texts.
ROWS_AHEAD = 1_000
# All the files of `--documents`, which are held in memory.
DOCUMENTS_BYTES = 2_000_000_000


class OverLimit(UserError):
    """Input that is only too large."""


def check(name: str, size: int, limit: int, unit: str = "characters") -> None:
    if size > limit:
        raise OverLimit(f"{name} is over the limit of {limit:,} {unit}")
