"""Readers of multiple-choice datasets. Any number of options, in the publisher's order."""

import hashlib
import itertools
import string
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any
from xml.etree.ElementTree import Element

from unifiedqa_v2.datasets.readers.split import Split, pick
from unifiedqa_v2.datasets.sentences import sentence_spans
from unifiedqa_v2.qa.example import Example

_LETTERS = string.ascii_uppercase
# Changing it changes OneStopQA's inputs, and so every score on it.
_ONESTOPQA_SEED = 2020
# The retrieved sentences kept for each option, as many as UnifiedQA's authors kept.
_QASC_SENTENCES = 4


def ai2(split: Split) -> Iterator[Example]:
    """The JSON Lines of ARC, OpenBookQA, CommonsenseQA and QASC."""
    return (_ai2(split, row) for row in split.json_lines())


def ai2_with_paragraph(split: Split, prefix: str) -> Iterator[Example]:
    """ARC and OpenBookQA with retrieved sentences. An id's prefix names its dataset."""
    for row in split.json_lines():
        if row["id"].startswith(prefix):
            yield _ai2(split, row | {"id": row["id"].removeprefix(prefix)}, row["para"])


def qasc_two_step(split: Split) -> Iterator[Example]:
    """QASC with sentences retrieved for each option, of which the best come last."""
    for row in split.json_lines():
        sentences = [
            choice["para"][start:end].strip()
            for choice in row["question"]["choices"]
            for start, end in sentence_spans(choice["para"])[-_QASC_SENTENCES:]
        ]
        yield _ai2(split, row, " ".join(dict.fromkeys(sentences)))


def columns(
    split: Split,
    question: str,
    options: str | Sequence[str],
    label: str = "label",
    first_label: int = 0,
    context: str = "",
    id: str = "",
) -> Iterator[Example]:
    """Flat records, in CSV, JSON Lines, a JSON list or Parquet, whose fields the settings name.

    `options` is several fields, or one that holds a list. If the card lists a second file, it has
    the labels, one to a line.
    """
    suffix = PurePosixPath(split.parts[0][0].name).suffix
    by_suffix: dict[str, Callable[[], Iterator[Any]]] = {
        ".csv": split.csv_records,
        ".json": split.json_items,
        ".parquet": split.parquet_records,
    }
    rows = by_suffix.get(suffix, split.json_lines)()
    if len(split.parts) > 1:
        rows = ({**row, label: line.strip()} for row, line in _paired(rows, split.lines(part=1)))
    for row in rows:
        texts = row[options] if isinstance(options, str) else [row[key] for key in options]
        yield split.example(
            row[question],
            id=row.get(id),
            options=texts,
            context=row[context] if context else "",
            answers=pick(texts, row.get(label), itertools.count(first_label)),
        )


def race(split: Split) -> Iterator[Example]:
    """One JSON file for each passage."""
    for _, passage in split.json_files():
        rows = zip(passage["questions"], passage["options"], passage["answers"], strict=True)
        for number, (question, options, letter) in enumerate(rows):
            yield split.example(
                question,
                id=f"{passage['id']}-{number}",
                options=options,
                context=passage["article"],
                answers=pick(options, letter, _LETTERS),
            )


def mctest(split: Split) -> Iterator[Example]:
    """Stories, then their answers, matched by the name of the file and the line."""
    stories, keys = ([PurePosixPath(file.name).stem for file in part] for part in split.parts)
    if stories != keys:
        raise ValueError(f"the stories are {', '.join(stories)}, the answers {', '.join(keys)}")
    for line, letters in _paired(split.lines(), split.lines(part=1)):
        id, _, story, *cells = line.split("\t")
        if len(cells) != 5 * len(letters.split()):
            raise ValueError("expected a question and four options for each answer")
        for number, letter in enumerate(letters.split()):
            question, *options = cells[5 * number : 5 * number + 5]
            yield split.example(
                question.removeprefix("one: ").removeprefix("multiple: "),
                id=f"{id}-{number}",
                options=options,
                context=story.replace("\\newline", " ").replace("\\tab", " "),
                answers=pick(options, letter, _LETTERS),
            )


def mmlu(split: Split) -> Iterator[Example]:
    """One CSV file with no header for each subject."""
    for file, rows in itertools.groupby(split.csv_rows(), key=lambda pair: pair[0]):
        for number, (_, (question, *options, letter)) in enumerate(rows):
            yield split.example(
                question,
                id=f"{PurePosixPath(file.name).stem}-{number}",
                options=options,
                answers=pick(options, letter, _LETTERS),
            )


def dream(split: Split) -> Iterator[Example]:
    for turns, questions, id in split.json_items():
        for number, question in enumerate(questions):
            options = question["choice"]
            yield split.example(
                question["question"],
                id=f"{id}-{number}",
                options=options,
                context=" ".join(turns),
                answers=pick(options, question["answer"], options),
            )


def headqa(split: Split) -> Iterator[Example]:
    for name, exam in split.json_pairs("exams"):
        for row in exam["data"]:
            options = [answer["atext"] for answer in row["answers"]]
            answers = pick(options, row["ra"], (answer["aid"] for answer in row["answers"]))
            id = f"{name}-{row['qid']}"
            yield split.example(row["qtext"], id=id, options=options, answers=answers)


def onestopqa(split: Split, level: str) -> Iterator[Example]:
    """The publisher lists the right answer first, so options are shuffled, alike at every level."""
    for article in split.json_items("data"):
        for place, paragraph in enumerate(article["paragraphs"]):
            for number, qa in enumerate(paragraph["qas"]):
                id = f"{article['title']}-{place}-{number}"
                yield split.example(
                    qa["question"],
                    id=id,
                    options=_shuffled(qa["answers"], f"{_ONESTOPQA_SEED} {id}"),
                    context=paragraph[level]["context"],
                    answers=qa["answers"][:1],
                )


def mcscript(split: Split) -> Iterator[Example]:
    for instance in split.xml_elements("instance"):
        for question in instance.iterfind("questions/question"):
            options = question.findall("answer")
            yield split.example(
                question.attrib["text"],
                id=f"{instance.attrib['id']}-{question.attrib['id']}",
                options=[option.attrib["text"] for option in options],
                context=_text(instance, "text").replace("--", ""),
                answers=[option.attrib["text"] for option in _correct(options)],
            )


def quail(split: Split) -> Iterator[Example]:
    for passage in split.xml_elements("text"):
        for question in passage.iterfind("questions/q"):
            options = question.findall("a")
            yield split.example(
                _text(question),
                id=f"{passage.attrib['id']}-{question.attrib['id']}",
                options=map(_text, options),
                context=_text(passage, "text_body"),
                answers=map(_text, _correct(options)),
            )


def processbank(split: Split) -> Iterator[Example]:
    """Every paragraph's questions, then the split's paragraphs, of which only the names matter."""
    paragraphs = {PurePosixPath(file.name).stem for file in split.parts[1]}
    for paragraph in split.xml_elements("annotation"):
        if f"p{_text(paragraph, 'id')}" not in paragraphs:
            continue
        for question in paragraph.iterfind("questions/question"):
            options = [_text(question, "a0"), _text(question, "a1")]
            yield split.example(
                _text(question, "q"),
                id=_text(question, "qid"),
                options=options,
                context=_text(paragraph, "text"),
                answers=pick(options, _text(question, "correct"), "01"),
            )


def _ai2(split: Split, row: dict[str, Any], retrieved: str | None = None) -> Example:
    choices = row["question"]["choices"]
    options = [choice["text"] for choice in choices]
    return split.example(
        row["question"]["stem"],
        id=row["id"],
        options=options,
        context=retrieved or "",
        answers=pick(options, row.get("answerKey"), (choice["label"] for choice in choices)),
        # UnifiedQA's authors put no spaces around the separator before retrieved text.
        spaced=retrieved is None,
    )


def _paired(rows: Iterable[Any], labels: Iterable[str]) -> Iterator[tuple[Any, str]]:
    for row, label in itertools.zip_longest(rows, labels):
        if row is None or label is None:
            raise ValueError("the questions and their labels differ in number")
        yield row, label


def _shuffled(options: Sequence[str], seed: str) -> list[str]:
    # `random.shuffle` does not promise the same order in the next version of Python.
    return sorted(options, key=lambda option: hashlib.sha256(f"{seed} {option}".encode()).digest())


def _text(element: Element, child: str = ".") -> str:
    text = element.findtext(child)
    if text is None:
        raise KeyError(child)
    return text.strip()


def _correct(options: Iterable[Element]) -> list[Element]:
    return [option for option in options if option.get("correct") == "True"]
