"""Columns that no layout reads, but that look like what the rows lack.

A guess is never read. It is only printed, as flags for the user to check and paste.
"""

import statistics
from collections.abc import Iterator, Mapping, Sequence

from unifiedqa_v2.datasets.user_files import evidence
from unifiedqa_v2.datasets.user_files.choices import split_off_options
from unifiedqa_v2.datasets.user_files.columns import Paths, written
from unifiedqa_v2.datasets.user_files.evidence import (
    ANSWER_FIELDS,
    are_labels,
    choices_in,
    golds_in,
    mostly,
)
from unifiedqa_v2.datasets.user_files.layouts import GOLD_NAMES
from unifiedqa_v2.datasets.user_files.leftovers import LONG_TEXT, Leftovers, hints_at, last_name
from unifiedqa_v2.datasets.user_files.paths import Row, listed
from unifiedqa_v2.datasets.user_files.settings import FileSettings, as_flags
from unifiedqa_v2.datasets.user_files.values import plain

_VERDICTS = {"0", "1", "true", "false", "yes", "no"}
_FEW_ROWS = 4

# The fields that some columns seem to hold. Only the first of these counts.
_Guesses = Iterator[Mapping[str, Paths]]


def doubt_about(
    rows: Sequence[Row], named: Mapping[str, str], settings: FileSettings
) -> str | None:
    """Why the rows should not be read as they are, and the flags that would settle it."""
    first = left = Leftovers(rows, named, settings.remembered)
    guessed: dict[str, str] = {}
    with_answers = settings.with_answers or first.lacks_question
    of_answers = [_answer, _distractors, _verdicts] if with_answers else [_distractors]
    for guesses in (_question, _options, *of_answers, _context):
        if found := next(guesses(left), None):
            guessed |= {field: written(paths) for field, paths in found.items()}
            left = Leftovers(rows, {**named, **guessed}, settings.remembered)
    if first.lacks_question:
        cause = "there is no header" if first.is_numbered else "no column is named question"
        found_names = f"{len(rows[0])} columns" if first.is_numbered else listed(rows[0]) or "none"
        flags = as_flags({"question": "NUMBER" if first.is_numbered else "NAME", **guessed})
        return f"{cause}; found {found_names}. If this is right, pass: {flags}"
    if not guessed:
        return None
    what = " and ".join(f"{listed(names.split(','))} as the {x}" for x, names in guessed.items())
    as_it_is = {field: written(first.fields.get(field, ())) for field in guessed}
    if "question" in guessed and "answer" in guessed:
        as_it_is = {"label": ""}  # No column says whether the answer is right.
    return f"to read {what}, pass: {as_flags(guessed)} ; or if not: {as_flags(as_it_is)}"


def _question(left: Leftovers) -> _Guesses:
    def is_text(paths: Paths) -> bool:
        first = (x[0] if isinstance(x, list) else x for x in left.filled(paths))
        return mostly([isinstance(x, str) and not x.strip().isdigit() for x in first])

    def likeness(paths: Paths) -> tuple[bool, ...]:
        texts = left.texts(paths)
        asks = statistics.fmean("?" in x[-LONG_TEXT:] or "？" in x for x in texts) > 0.4
        is_short = statistics.fmean(map(len, texts)) < 2 * LONG_TEXT
        is_words = mostly([" " in text or not text.isascii() for text in texts])
        return (
            is_words,
            asks,
            hints_at("question", last_name(paths)),
            paths in left.singles(),
            is_short,
        )

    if left.lacks_question and (candidates := [*filter(is_text, left.free.values())]):
        yield {"question": max(candidates, key=likeness)}


def _options(left: Leftovers) -> _Guesses:
    if left.options is not None or {"options", "distractors"} & {*left.named, *left.fields}:
        return
    hinted = [*left.series("options"), *left.singles("options")]
    hinted.append(tuple(path for [path] in left.singles("options") if path and not path[1:]))
    yield from ({"options": x} for x in hinted if x and left.could_be_options(x))
    answer, several, question = map(left.fields.get, ["answer", "answers", "question"])
    if answer and several and _hold_the_answer(left, left.values(answer), several, fewest=3):
        yield {"options": several}
    if question and are_labels(left.answers or ()):
        inline = [split_off_options(str(text))[1] for text in left.values(question)]
        yield from [{"question": question, "options": question}] * mostly(inline)

    # Options under any name are known by an answer that names one of them.
    answers = [(x, left.values(x)) for x in reversed(left.singles())]
    trials = [
        ({"options": paths} | ({"answer": column} if column else {}), values)
        for column, values in ([((), left.answers)] if left.answers else answers)
        for paths in _groups(left, besides=column)
    ]
    yield from (x for x, values in trials if _hold_the_answer(left, values, x["options"]))
    for guess, values in trials:
        paths = guess["options"]
        is_telling = len(left.rows) >= _FEW_ROWS or len(paths) == 1 or paths in left.series()
        # Labels beside anything like options are never answers in their own right.
        if (
            are_labels(values)
            and is_telling
            and (left.answers or mostly(left.golds(values, paths)))
        ):
            yield guess


def _groups(left: Leftovers, besides: Paths) -> list[Paths]:
    """Lists, series, and then all the short texts that vary."""
    others = [paths for paths in left.singles() if paths != besides]
    groups = [x for x in others if left.lists(x) and left.could_be_options(x)]
    groups += [series for series in left.series() if not {*besides} & {*series}]
    texts = [x for x in others if x not in groups and x[0] and not x[0][1:]]
    short = [x for x in texts if left.is_short_text(x) and left.varies(x)]
    return groups + [sum(short, ())] * (len(short) > 1)


def _hold_the_answer(
    left: Leftovers, answers: Sequence[object], options: Paths, fewest: int = 2
) -> bool:
    """Aliases hold it too, but always first, and each row has its own number of them."""
    golds = left.golds(answers, options)
    named = [(gold.choices.texts, gold.by_text) for gold in golds if gold and gold.by_text]
    places, counts = {x.index(y) for x, y in named}, {len(x) for x, _ in named}
    by_text = mostly([gold and gold.by_text for gold in golds])
    return by_text and len(places) > 1 and len(counts) <= 2 and min(counts) >= fewest


def _answer(left: Leftovers) -> _Guesses:
    def as_field(paths: Paths) -> Mapping[str, Paths]:
        is_list = [
            isinstance(x, list) or str(x).startswith(('["', "['")) for x in left.filled(paths)
        ]
        return {"answers" if any(is_list) else "answer": paths}

    # `label=` says only that no column judges the answers.
    settled = {field for field, names in left.named.items() if names or field != "label"}
    if ANSWER_FIELDS & settled or evidence.bring_answers(left.cells):
        return
    if own := left.fields.get("answer"):
        # As in a model's results, where `answer` is what the model said.
        rivals = [left.free[x] for x in map(plain, GOLD_NAMES) if x in left.free]
        if left.options is None and last_name(own) == "answer":
            differing = (x for x in rivals if left.texts(x) != left.texts(own))
            yield from ({"answer": x} for x in differing if mostly(left.texts(x)))
    if left.answers is not None:
        return
    if left.options is not None:
        hinted = [paths for name, paths in left.free.items() if hints_at("answer", name)]
        for paths in [*hinted, *left.singles()]:
            if mostly(golds_in(left.values(paths), left.options)):
                yield {"answer": paths}
    yield from ({"answers": paths} for paths in left.series("answer"))
    readable = [x for x in left.singles("answer") if mostly(left.texts(x))]
    yield from map(as_field, sorted(readable, key=lambda x: sum(map(len, left.texts(x)))))
    others = [x for x in left.singles() if mostly(left.texts(x))]
    others = [x for x in others if left.varies(x) or (left.is_numbered and len(others) == 1)]
    others = [x for x in others if left.is_numbered or not left.is_passage(x)]
    if (
        left.options is None
        and len(left.rows) > 1
        and (len(others) == 1 or "question" in left.named)
    ):
        after = [x for x in others if _comes_after_the_question(left, x)]
        yield from map(as_field, after or others)


def _comes_after_the_question(left: Leftovers, paths: Paths) -> bool:
    order = [*left.rows[0]]
    own, question = (next(filter(None, x))[0] for x in (paths, left.fields.get("question", paths)))
    return order.index(own) > order.index(question)


def _distractors(left: Leftovers) -> _Guesses:
    if (
        left.answers is None
        or {"distractors", "options"} & left.named.keys()
        or "distractors" in left.fields
    ):
        return
    if left.options is None:
        yield from ({"distractors": paths} for paths in left.series("distractors"))
        if singles := [x for x in left.singles("distractors") if left.resembles_answers(x)]:
            yield {"distractors": next((x for x in singles if left.lists(x)), sum(singles, ()))}
        if left.is_numbered and "context" not in left.named:
            yield from ({"distractors": paths} for paths in _groups(left, besides=()) if paths[1:])
        return
    golds = golds_in(left.answers, left.options)
    readable = mostly([choices_in(options).texts for options in left.options])
    if len(golds) >= _FEW_ROWS and readable and not any(golds) and not are_labels(left.answers):
        yield {"distractors": left.fields.get("options") or left.fields["option_columns"]}


def _verdicts(left: Leftovers) -> _Guesses:
    """Each row may be one candidate answer to a question, marked as right or wrong."""
    question, answer = left.fields.get("question"), left.fields.get("answer")
    if left.options is not None or not (question and answer) or "label" in left.named:
        return
    pairs = {*zip(left.texts(question), left.texts(answer), strict=False)}
    repeats = len(dict(pairs)) < len(pairs)
    for paths in left.singles() if repeats else ():
        if len(words := {text.lower() for text in left.texts(paths)}) == 2 and words <= _VERDICTS:
            yield {"question": question + answer, "answer": paths}


def _context(left: Leftovers) -> _Guesses:
    if "context" not in left.named and "context" not in left.fields:
        candidates = [*left.series("context"), *left.singles("context"), *left.singles()]
        yield from ({"context": paths} for paths in candidates if left.is_passage(paths))
