"""UnifiedQA's own files: no header, and on each line an input, a tab and a target."""

import logging
import re
from collections.abc import Iterable, Iterator

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.datasets.user_files.choices import split_labelled
from unifiedqa_v2.datasets.user_files.rows import infer_format
from unifiedqa_v2.datasets.user_files.source import Line, error_at
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.encoding import SEPARATOR
from unifiedqa_v2.qa.example import NO_ANSWER, Example

_UNLABELLED = ("", "-")
_QUOTED = re.compile(r'"((?:[^"]++|"")*+)"')


def laid_out_examples(path: str, lines: Iterable[Line]) -> Iterator[Example]:
    filled = (line for line in lines if not line[1].isspace())
    for count, (number, line) in enumerate(filled, 1):
        text, tab, target = line.removesuffix("\n").partition("\t")
        target = target.rstrip()
        if count == 1:
            first_line, has_targets = number, bool(target or (tab and SEPARATOR in text))
        try:
            # The odd one out is more likely a title, or half of an input, than a question.
            if (not tab) if has_targets else target:
                raise UserError(
                    f"either this line or line {first_line} has no target; remove a title or a"
                    " line break, or write - as the target"
                )
            example = _example(str(count), *_unquoted(text, target))
        except UserError as error:
            raise error_at(path, f"line {number}", error) from None
        if count == 1 and not tab:
            message = "%s has no header and no tabs, so each line is a whole input with no answer"
            logging.getLogger(__name__).warning(message, path)
        yield example


def _unquoted(text: str, target: str) -> tuple[str, str]:
    """Undoes the quoting of pandas or a spreadsheet, where the quotes cannot be the text's own."""
    quoted = _QUOTED.fullmatch(text)
    was_quoted = False
    if quoted and (SEPARATOR in text or '""' in quoted[1]):
        text, was_quoted = quoted[1].replace('""', '"'), True
    quoted = _QUOTED.fullmatch(target)
    if quoted and (was_quoted or '""' in quoted[1]):
        target = quoted[1].replace('""', '"')
    return text, target


def _example(id: str, text: str, target: str) -> Example:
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

    question, _, context = text.partition(SEPARATOR)
    listing, _, after = context.partition(SEPARATOR)
    options = split_labelled(listing.strip())
    answers = () if target in _UNLABELLED and target not in options else (target,)
    if options:
        context = after
        if answers and target not in options:
            same = [option for option in options if _spelling(option) == _spelling(target)]
            # A target that is none of the options puts the split in doubt.
            options, answers = (options, (same[0],)) if len(same) == 1 else ([], answers)
    context = context.strip()
    return Example(
        id=id,
        format=infer_format(options, context, answers),
        question=question.strip(),
        options=tuple(options),
        context=context,
        answers=answers,
        laid_out=text,
    )


def _spelling(text: str) -> list[str]:
    # In a file that is already normalised, an option may have lost an apostrophe.
    return text.lower().replace("'", "").split()
