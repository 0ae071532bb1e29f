"""UnifiedQA's own files: no header, and on each line an input, a tab and a target."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.datasets.user_files.bad_rows import Misread, warn_once
from unifiedqa_v2.datasets.user_files.choices import split_labelled
from unifiedqa_v2.datasets.user_files.source import NumberedLine
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.encoding import SEPARATOR
from unifiedqa_v2.qa.example import NO_ANSWER, Example, Format
from unifiedqa_v2.qa.formats import guess_format

UNLABELLED = "-"

_OPTIONS_START = re.compile(rf"{re.escape(SEPARATOR)}\s*(?=\([Aa]\) )")
_QUOTED = re.compile(r'"((?:[^"]++|"")*+)"')


class LaidOutLine(NamedTuple):
    """A line of a user's file, or of one that UnifiedQA's authors released."""

    text: str
    # All that follows the first tab.
    target: str
    columns: int

    def parts(self, *, with_options: bool) -> tuple[str, str, str]:
        """The question, the options as "(A) one (B) two" or else empty, and the context."""
        if with_options and (start := _OPTIONS_START.search(self.text)):
            listing, _, context = self.text[start.end() :].partition(SEPARATOR)
            return self.text[: start.start()], listing, context
        question, _, context = self.text.partition(SEPARATOR)
        return question, "", context


def parse_line(line: str, *, unquote: bool = False) -> LaidOutLine:
    text, _, target = line.removesuffix("\n").partition("\t")
    cells = _unquoted(text, target.rstrip()) if unquote else (text, target)
    return LaidOutLine(*cells, columns=line.count("\t") + 1)


def laid_out_examples(
    path: str, lines: Iterable[NumberedLine], format: Format | None = None
) -> Iterator[tuple[str, Example | UserError]]:
    """Each line of a user's file, with its place. `format` is that of those without options."""
    filled = ((n, parse_line(text, unquote=True)) for n, text in lines if not text.isspace())
    for count, (number, line) in enumerate(filled, 1):
        has_tab = line.columns > 1
        if count == 1:
            first_line = number
            has_targets = bool(line.target or (has_tab and SEPARATOR in line.text))
        try:
            # A line unlike the first is more likely a title, or half of an input, than a question.
            if (not has_tab) if has_targets else line.target:
                # If the first line is the odd one, all the others would be skipped.
                raise (UserError if count > 2 else Misread)(
                    f"either this line or line {first_line} has no target; remove a title or a"
                    " line break, or write - as the target"
                )
            example: Example | UserError = _example(str(count), line, format)
        except UserError as error:
            example = error
        if count == 1 and not has_tab:
            warn_once(
                f"{path} has no header and no tabs, so each line is a whole input with no answer"
            )
        yield f"line {number}", example


def _unquoted(text: str, target: str) -> tuple[str, str]:
    """Removes the quotes that pandas or a spreadsheet added, and leaves any that may be text."""
    quoted = _QUOTED.fullmatch(text)
    was_quoted = False
    if quoted and (SEPARATOR in text or '""' in quoted[1]):
        text, was_quoted = quoted[1].replace('""', '"'), True
    quoted = _QUOTED.fullmatch(target)
    if quoted and (was_quoted or '""' in quoted[1]):
        target = quoted[1].replace('""', '"')
    return text, target


def _example(id: str, line: LaidOutLine, format: Format | None) -> Example:
    text, target, _ = line
    if "\t" in target:
        raise UserError("more than two columns, and no header with a column named question")
    if f" {SEPARATOR} " in target and SEPARATOR not in text:
        raise UserError("the input must be the first column and the target the second")
    if not text or text.isspace():
        raise UserError("the input is empty")
    limits.check("the input", len(text), limits.CONTEXT_CHARACTERS)
    limits.check("the target", len(target), limits.TEXT_CHARACTERS)
    target = target.lstrip()
    if target.lower() == NO_ANSWER.lower():
        target = NO_ANSWER

    question, listing, context = line.parts(with_options=True)
    # Options come straight after the question. Later ones are part of the context.
    options = [] if SEPARATOR in question else split_labelled(listing.strip())
    answers = () if target in ("", UNLABELLED) and target not in options else (target,)
    if not options:
        question, _, context = line.parts(with_options=False)
    elif answers and target not in options:
        same = [option for option in options if _spelling(option) == _spelling(target)]
        # If the target is none of the options, they may be split wrongly, so score it as text.
        options, answers = (options, (same[0],)) if len(same) == 1 else ([], answers)
    context, declared = context.strip(), None if options else format
    return Example(
        id=id,
        format=declared or guess_format(question.strip(), options, context),
        format_is_guessed=not (declared or options),
        question=question.strip(),
        options=tuple(options),
        context=context,
        answers=answers,
        laid_out=text,
    )


def _spelling(text: str) -> list[str]:
    # In a file that is already normalised, an option may have lost an apostrophe.
    return text.lower().replace("'", "").split()
