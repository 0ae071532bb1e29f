"""Readers of datasets whose answers are spans or free text."""

from collections.abc import Iterable, Iterator
from typing import Any

from unifiedqa_v2.datasets.readers.split import Split
from unifiedqa_v2.qa.example import NO_ANSWER, Example, Format


def squad(split: Split, answers_are_spans: bool = False) -> Iterator[Example]:
    """SQuAD's JSON. In Quoref a question's `answers` are the spans of one answer."""
    for article in split.json_items("data"):
        for paragraph in article["paragraphs"]:
            for qa in paragraph["qas"]:
                texts = [answer["text"] for answer in qa.get("answers", ())]
                if qa.get("is_impossible"):
                    texts = [NO_ANSWER]
                yield split.example(
                    qa["question"],
                    id=qa["id"],
                    title=article.get("title", ""),
                    context=paragraph["context"],
                    answers=[texts] if answers_are_spans else texts,
                )


def ropes(split: Split) -> Iterator[Example]:
    for paragraph in split.json_items("data.item.paragraphs"):
        context = f"{paragraph['background']} {paragraph['situation']}"
        for qa in paragraph["qas"]:
            answers = [answer["text"] for answer in qa.get("answers", ())]
            yield split.example(qa["question"], id=qa["id"], context=context, answers=answers)


def drop(split: Split) -> Iterator[Example]:
    for _, passage in split.json_pairs():
        for qa in passage["qa_pairs"]:
            answers = map(_drop_spans, [qa["answer"], *qa.get("validated_answers", ())])
            yield split.example(
                qa["question"], id=qa["query_id"], context=passage["passage"], answers=answers
            )


def _drop_spans(answer: dict[str, Any]) -> list[str]:
    date = " ".join(answer["date"].get(part, "") for part in ("month", "day", "year"))
    # In the order of DROP's own scorer.
    return [answer["number"]] if answer["number"] else answer["spans"] or [date]


def newsqa(split: Split) -> Iterator[Example]:
    """The combined JSON. A question that its annotators agreed was bad stays unlabelled."""
    kind = {"validation": "dev"}.get(split.name, split.name)
    for story in split.json_items("data"):
        if story["type"] != kind:
            continue
        for number, question in enumerate(story["questions"]):
            agreed = question["consensus"]
            answers = [story["text"][agreed["s"] : agreed["e"]]] if "s" in agreed else []
            yield split.example(
                question["q"],
                id=f"{story['storyId']}-{number}",
                context=story["text"],
                answers=[NO_ANSWER] if agreed.get("noAnswer") else answers,
            )


def newsqa_csv(split: Split) -> Iterator[Example]:
    """The tokenised CSV files, where an answer is a range of words, or -1:-1 for none."""
    for row in split.csv_records():
        words = row["story_text"].split(" ")
        answers = []
        for span in row["answer_token_ranges"].split(","):
            start, end = map(int, span.split(":"))
            if end > len(words):
                raise ValueError(f"the range {span} ends after the story")
            answers.append(NO_ANSWER if start < 0 else " ".join(words[start:end]))
        yield split.example(row["question"], context=row["story_text"], answers=answers)


def mrqa(split: Split) -> Iterator[Example]:
    """The JSON Lines of the MRQA 2019 shared task: a header, then a passage to a line."""
    for row in split.json_lines():
        for qa in () if "header" in row else row["qas"]:
            context, answers = row["context"], qa["answers"]
            yield split.example(qa["question"], id=qa["qid"], context=context, answers=answers)


def narrativeqa(split: Split) -> Iterator[Example]:
    """Questions, then summaries. All splits share the two files."""
    kind = {"validation": "valid"}.get(split.name, split.name)
    summaries = {row["document_id"]: row["summary"] for row in split.csv_records(part=1)}
    for row in split.csv_records():
        if row["set"] == kind:
            context, answers = summaries[row["document_id"]], [row["answer1"], row["answer2"]]
            yield split.example(row["question"], context=context, answers=answers)


def nq_open(split: Split) -> Iterator[Example]:
    for row in split.json_lines():
        yield split.example(row["question"], answers=row["answer"])


def record(split: Split) -> Iterator[Example]:
    """SuperGLUE's ReCoRD. As multiple choice, only the first right entity stays an option."""
    for row in split.json_lines():
        text = row["passage"]["text"]
        entities = _distinct(text[e["start"] : e["end"] + 1] for e in row["passage"]["entities"])
        for qa in row["qas"]:
            question = qa["query"].replace("@placeholder", "_").strip()
            answers = _distinct(answer["text"] for answer in qa.get("answers", ()))
            options = []
            if split.format is Format.MULTIPLE_CHOICE:
                options = _distinct([*(e for e in entities if e not in answers[1:]), *answers[:1]])
                answers = answers[:1]
            yield split.example(
                question if "." in question else f"{question}.",
                id=qa["idx"],
                options=options,
                context=text.replace("@highlight", ""),
                answers=answers,
            )


def qaconv(split: Split) -> Iterator[Example]:
    """Questions, then conversations. Here an empty list of answers means unanswerable."""
    conversations = {
        key: " ".join(f"{turn['speaker']}: {turn['text']}" for turn in segment["seg_dialog"])
        for key, segment in split.json_pairs(part=1)
    }
    for row in split.json_items():
        yield split.example(
            row["question"],
            id=row["id"],
            context=conversations[row["article_segment_id"]],
            answers=row["answers"] or [NO_ANSWER],
        )


def tweetqa(split: Split) -> Iterator[Example]:
    for number, row in enumerate(split.json_items()):
        yield split.example(
            row["Question"],
            id=f"{row['qid']}-{number}",  # The publisher's ids repeat.
            context=row["Tweet"],
            answers=row.get("Answer", ()),
        )


def _distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(" ".join(text.split()) for text in texts))
