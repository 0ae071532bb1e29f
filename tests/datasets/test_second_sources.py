"""The bundled cards' second sources, rebuilt from the real samples by their documented schemas."""

import csv
import dataclasses
import gzip
import io
import json
import zipfile
from urllib.parse import urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from etils import epath

from unifiedqa_v2.datasets import archives, cards, mixtures, preparation, prepared
from unifiedqa_v2.datasets.card_types import SourceFile
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.encoding import input_text


def parquet(rows):
    pq.write_table(pa.Table.from_pylist(list(rows)), buffer := io.BytesIO())
    return buffer.getvalue()


def lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def columns(records, *keys):
    """The Hub stores a list of records as a record of lists."""
    return {key: [record[key] for record in records] for key in keys}


def ai2(path, question="question"):
    for row in lines(path):
        choices = columns(row["question"]["choices"], "text", "label")
        stem, key = row["question"]["stem"], row.get("answerKey", "")
        yield {"id": row["id"], question: stem, "choices": choices, "answerKey": key}


def squad(path):
    for article in json.loads(path.read_bytes())["data"]:
        for paragraph in article["paragraphs"]:
            for qa in paragraph["qas"]:
                row = {"id": qa["id"], "title": article["title"], "context": paragraph["context"]}
                answers = columns(qa["answers"], "text", "answer_start")
                yield row | {"question": qa["question"], "answers": answers}


def ropes(path):
    for paragraph in json.loads(path.read_bytes())["data"][0]["paragraphs"]:
        for qa in paragraph["qas"]:
            row = {key: paragraph[key].strip() for key in ("background", "situation")}
            answers = columns(qa["answers"], "text")
            yield row | {"id": qa["id"], "question": qa["question"], "answers": answers}


def race(folder):
    for path in sorted(folder.glob("*/*.txt"), reverse=True):
        passage = json.loads(path.read_bytes())
        shared = {"example_id": passage["id"], "article": passage["article"]}
        for cells in zip(passage["questions"], passage["options"], passage["answers"], strict=True):
            yield shared | dict(zip(("question", "options", "answer"), cells, strict=True))


def multirc(path):
    for row in lines(path):
        for question in row["passage"]["questions"]:
            for option in question["answers"]:
                yield {
                    "paragraph": row["passage"]["text"],
                    "question": question["question"],
                    "answer": option["text"],
                    "idx": {"paragraph": row["idx"], "question": question["idx"]},
                    "label": option["label"],
                }


def narrativeqa(path):
    def records(path):
        return csv.DictReader(io.StringIO(path.read_bytes().decode(), newline=""))

    summaries = {r["document_id"]: r["summary"] for r in records(*path.parent.rglob("summ*.csv"))}
    for row in (row for row in records(path) if row["set"] == "valid"):
        yield {
            "document": {"summary": {"text": summaries[row["document_id"]]}, "text": "The story."},
            "question": {"text": row["question"], "tokens": row["question"].split()},
            "answers": [{"text": row[key], "tokens": ["x"]} for key in ("answer1", "answer2")],
        }


def flat(path, label_type=None):
    rows = [{k: v for k, v in row.items() if k not in ("id", "qID")} for row in lines(path)]
    if not label_type:
        return rows
    labels = path.with_name("dev-labels.lst").read_text().split()
    return [row | {"label": label_type(label)} for row, label in zip(rows, labels, strict=True)]


# For each task: its validation sample, and how that becomes the Hub's rows.
ON_THE_HUB = {
    "arc_easy": ("ARC-Easy-Dev.jsonl", ai2),
    "arc_hard": ("ARC-Challenge-Dev.jsonl", ai2),
    "commonsenseqa": ("dev_rand_split.jsonl", ai2),
    "multirc": ("val.jsonl", multirc),
    "narrativeqa": ("qaps.csv", narrativeqa),
    "openbookqa": ("dev.jsonl", lambda path: ai2(path, "question_stem")),
    "physical_iqa": ("dev.jsonl", lambda path: flat(path, int)),
    "qasc": ("dev.jsonl", ai2),
    "race": ("dev", race),
    "ropes": ("dev-v1.0.json", ropes),
    "social_iqa": ("dev.jsonl", lambda path: flat(path, str)),
    "squad1_1": ("dev-v1.1.json", squad),
    "squad2": ("dev-v2.0.json", squad),
    "squad_negatives": ("dev-v1.1.json", squad),
    **{f"winogrande{size}": ("dev.jsonl", flat) for size in ("", "_s", "_m", "_l")},
}


def comparable(task, example):
    """Leaves out what a copy is known to have lost."""
    if task.startswith(("winogrande", "physical_iqa")):
        return dataclasses.replace(example, id="")
    if task == "ropes":
        return dataclasses.replace(example, context=" ".join(example.context.split()))
    return example


@pytest.fixture
def from_last_source(server, data_dir):
    """Downloads a bundled card's validation split, with every source before the last refused."""

    def served(source, reply):
        url = server.serve(urlsplit(source.url).path.lstrip("/"), reply)
        return SourceFile(url=url)

    def download(task, content, published):
        card = cards.card(task)
        last = card.layouts[-1]
        [pattern] = last.splits["validation"]
        source = next(
            s
            for s in last.sources
            if archives.matches(s.url, pattern) or archives.is_archive(s.url)
        )
        last = dataclasses.replace(
            last, sources=(served(source, content),), published={"validation": published}
        )
        refused = (served(card.sources[0], 403),)
        card = dataclasses.replace(card, sources=refused, layouts=(card.layouts[0], last))
        preparation.prepare(card, data_dir)
        return list(prepared.examples(task, "validation", data_dir))

    return download


@pytest.mark.parametrize("task", ON_THE_HUB)
def test_the_hubs_copy_gives_the_publishers_examples(samples, from_last_source, tmp_path, task):
    card, (name, as_on_the_hub) = cards.card(task), ON_THE_HUB[task]
    folder, first = samples / "data" / card.folder, epath.Path(tmp_path / "first")
    [sample] = folder.rglob(name)
    preparation.prepare(card, first, epath.Path(sample.parent if task == "multirc" else folder))
    expected = list(prepared.examples(task, "validation", first))
    # The samples' notes count the questions that these two readers filter and add to.
    published = {"multirc": 44, "squad_negatives": 303}.get(task, len(expected))
    found = from_last_source(task, parquet(as_on_the_hub(sample)), published)
    assert [comparable(task, e) for e in found] == [comparable(task, e) for e in expected]


def test_every_copy_on_the_hub_is_compared():
    tasks = [c for c in cards.catalogue().values() if not c.built_by]
    read_as_parquet = {c.name for c in tasks if "parquet" in str(c.layouts[-1].splits)}
    assert read_as_parquet == set(ON_THE_HUB)


def test_every_second_source_has_the_files_of_its_splits_and_a_count_for_each():
    for card in cards.catalogue().values():
        for layout in (layout for layout in card.layouts if layout.sources):
            urls = [source.url for source in layout.sources]
            assert layout.splits.keys() <= (layout.published or card.published).keys(), card.name
            for pattern in (pattern for split in layout.splits.values() for pattern in split):
                assert any(
                    archives.matches(url, pattern) or archives.is_archive(url) for url in urls
                )


def test_the_training_tasks_with_one_source_are_those_that_the_manual_names(pytestconfig):
    def has_second(card):
        return all(s.mirrors for s in card.sources) or any(x.sources for x in card.layouts)

    tasks = [cards.card(name) for name in mixtures.members("unifiedqa_v2")]
    manual = (pytestconfig.rootpath / "docs/datasets.md").read_text("utf-8")
    [row] = [line for line in manual.splitlines() if line.endswith("| None | |")]
    assert {card.name for card in tasks if not has_second(card)} == set(row.split("`")[1::2])
    assert all({"train", "validation"} <= card.published.keys() for card in tasks)


def zipped(name, rows):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr(name, "".join(json.dumps(row) + "\n" for row in rows))
    return packed.getvalue()


def metal(id, **paragraphs):
    choices = [
        {"label": label, "text": text, "para": paragraphs.get(text)}
        for label, text in (("1", "tin"), ("2", "lead"))
    ]
    return {"id": id, "question": {"stem": "Which is soft?", "choices": choices}, "answerKey": "2"}


@pytest.mark.parametrize(
    ("task", "prefix"),
    [("arc_easy_with_ir", "ARCEZ"), ("arc_hard_with_ir", "ARCCH"), ("openbookqa_with_ir", "OBQA")],
)
def test_retrieved_passages_give_the_rows_of_the_authors_files(
    from_last_source, read, task, prefix
):
    prefixes = ("ARCCH", "ARCEZ", "OBQA", "RegLivEnv")
    rows = [metal(f"{p}_7") | {"para": f"Of {p}.\nLead bends."} for p in prefixes]
    [built] = from_last_source(task, zipped("ARC-OBQA-RegLivEnv-IR10V8/dev.jsonl", rows), 1)
    line = f"Which is soft? \\n (A) tin (B) lead\\nOf {prefix}. Lead bends.\tlead\n"
    [released] = read(task, {f"{task}/dev.tsv": line})
    assert input_text(built) == input_text(released)
    assert (built.id, built.options, built.answers) == ("7", released.options, released.answers)


def test_qasc_takes_the_last_four_sentences_of_each_option_once(from_last_source):
    tin = "Tin is old. Tin is grey. Tin melts. Cans hold food. Metals shine."
    row = metal("q", tin=tin, lead="Metals shine. Lead bends.")
    [built] = from_last_source("qasc_with_ir", zipped("QASC_Dataset_2Step/dev.jsonl", [row]), 1)
    passage = "tin is grey. tin melts. cans hold food. metals shine. lead bends."
    assert input_text(built) == f"which is soft? \\n (a) tin (b) lead\\n{passage}"


def test_newsqa_from_mrqa_says_how_it_differs(from_last_source, caplog):
    qas = [{"qid": "q", "question": "Who won", "answers": ["Ana"]}]
    rows = [{"header": {"dataset": "NewsQA"}}, {"context": "Ana won.", "qas": qas}]
    content = gzip.compress("\n".join(map(json.dumps, rows)).encode())
    [built] = from_last_source("newsqa", content, 1)
    assert (input_text(built), built.answers) == ("who won? \\n ana won.", ("Ana",))
    assert "no unanswerable questions" in caplog.text


def test_the_authors_files_are_counted_by_the_row(server, data_dir, caplog):
    url = server.serve("newsqa/dev.tsv", b"Who? \\n So.\tAna\nWho? \\n So.\tBo\n")
    changes = {"sources": (SourceFile(url=url),), "published": {"validation": 2}}
    card = dataclasses.replace(cards.card("newsqa"), **changes)
    assert preparation.prepare(card, data_dir).counts == {"validation": 1}
    assert "published" not in caplog.text


@pytest.mark.parametrize("level", ["Elementary", "Middle"])
def test_the_science_questions_can_come_from_their_publishers_files(read, level):
    [example] = read(f"ai2_science_{level.lower()}", {f"{level}-NDMC-Dev.jsonl": [metal("q")]})
    assert input_text(example) == "which is soft? \\n (a) tin (b) lead"


@pytest.mark.parametrize(
    ("task", "name", "content", "cause"),
    [
        ("qasc", "data/test-00000-of-00001.parquet", b"<html>", "not a readable Parquet file"),
        ("qasc", "data/test-00000-of-00001.parquet", parquet([{"id": "q"}]), "missing 'choices'"),
        ("newsqa", "dev/NewsQA.jsonl.gz", b"<html>", "Not a gzipped file"),
        ("newsqa", "dev/NewsQA.jsonl.gz", gzip.compress(b"{}")[:-9], "ended before"),
    ],
    ids=["no Parquet", "other columns", "no gzip", "short gzip"],
)
def test_a_bad_copy_is_named(read, task, name, content, cause):
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        read(task, {name: content})
