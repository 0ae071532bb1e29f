"""Every reader on real files, with the counts that the samples' own notes give."""

import dataclasses
import json
import shutil

import pytest
from etils import epath

from unifiedqa_v2.datasets import cards, preparation, prepared
from unifiedqa_v2.qa.encoding import input_text, normalise, target_text
from unifiedqa_v2.qa.example import NO_ANSWER, SPAN_SEPARATOR, Format
from unifiedqa_v2.qa.metrics import METRICS

# Train, validation and test.
COUNTS = {
    "adversarialqa_dbert": (26, 79, 30),
    "adversarialqa_dbidaf": (31, 64, 31),
    "adversarialqa_droberta": (32, 20, 32),
    "arc_easy": (708, 302, 20),
    "arc_hard": (700, 299, 20),
    "boolq": (1000, 300, 20),
    "boolq_np": (1, 0, 0),
    "commonsenseqa": (1001, 301, 20),
    "cosmosqa": (2, 300, 2),
    "dream": (31, 300, 30),
    "drop": (281, 73, 0),
    "headqa": (36, 300, 300),
    "mcscript": (31, 302, 31),
    "mctest": (280 + 720, 120 + 200, 20 + 20),
    "mmlu": (85, 298, 51),
    # The notes do not count the yes/no questions of the unlabelled SuperGLUE test file.
    "multirc": (61, 18, 2),
    "narrativeqa": (301, 37, 16),
    "natural_questions": (5, 1300, 0),
    "natural_questions_with_dpr_para": (0, 1, 0),
    "newsqa": (27, 6, 3),
    "onestopqa_advanced": (0, 0, 294),
    "onestopqa_elementary": (0, 0, 294),
    "onestopqa_intermediate": (0, 0, 294),
    "openbookqa": (1003, 300, 20),
    "physical_iqa": (1000, 300, 0),
    "processbank": (151, 0, 150),
    "prost": (0, 0, 309),
    "prost_no_context": (0, 0, 309),
    "pubmedqa": (30, 0, 232),
    "qasc": (0, 600, 0),
    "quail": (57, 306, 75),
    "quoref": (1, 1306, 0),
    "race": (509 + 508, 157 + 154, 11 + 14),
    "record": (61, 2, 1),
    "record_multiple_choice": (61, 2, 1),
    "ropes": (1005, 302, 10),
    "social_iqa": (1000, 300, 0),
    "squad1_1": (1029, 303, 0),
    "squad_negatives": (2 * 1029 - 24, 2 * 303 - 28, 0),
    "squad2": (1026, 323, 0),
    "strategyqa": (30, 300, 30),
    "tweetqa": (30, 300, 30),
    "winogrande": (0, 300, 20),
    "winogrande_l": (1000, 300, 20),
    "winogrande_m": (0, 300, 20),
    "winogrande_s": (640, 300, 20),
}
WITHHELD = ("adversarialqa", "boolq", "commonsenseqa", "cosmosqa", "multirc", "record", "ropes")
WITHHELD += ("strategyqa", "tweetqa", "winogrande")
# Questions that the annotators called bad, and those where no bare yes or no is marked right.
UNLABELLED = {("newsqa", "train"): 4, ("multirc", "train"): 8, ("multirc", "validation"): 3}


@pytest.fixture(scope="module")
def real(samples, tmp_path_factory):
    """The examples of every task that the samples hold, by task and split."""
    data_dir, source = epath.Path(tmp_path_factory.mktemp("real")), epath.Path(samples / "data")
    outcomes = preparation.prepare_all(list(cards.catalogue().values()), data_dir, source)
    return {
        o.name: {split: list(prepared.examples(o.name, split, data_dir)) for split in o.counts}
        for o in outcomes
        if o.counts
    }


def test_counts(real):
    found = {task: tuple(len(real[task].get(s, ())) for s in cards.SPLITS) for task in real}
    assert found == COUNTS


@pytest.mark.parametrize("task", COUNTS)
def test_examples_are_sound(real, task):
    card = cards.card(task)
    for split, examples in real[task].items():
        assert len({example.id for example in examples}) == len(examples)
        labelled = [example for example in examples if example.answers]
        if split == "test" and task.startswith(WITHHELD):
            assert not labelled
        else:
            assert len(examples) - len(labelled) == UNLABELLED.get((task, split), 0)
        for example in labelled:
            assert bool(example.options) == (card.format is Format.MULTIPLE_CHOICE)
            if example.options:
                assert len(example.answers) == 1
                assert METRICS["choice"](*example.answers, example.answers, example.options) == 1


@pytest.mark.parametrize(
    ("task", "split", "holds", "count"),
    [
        ("boolq", "train", lambda e: e.answers == ("yes",), 619),
        ("squad2", "validation", lambda e: e.answers == (NO_ANSWER,), 178),
        ("drop", "train", lambda e: SPAN_SEPARATOR in e.answers[0], 18),
        ("quoref", "validation", lambda e: SPAN_SEPARATOR in e.answers[0], 118),
        ("natural_questions", "validation", lambda e: len(e.answers) > 1, 595),
        ("record", "train", lambda e: len(e.answers) > 1, 27),
        ("arc_easy", "train", lambda e: len(e.options) != 4, 10),
        ("pubmedqa", "test", lambda e: e.answers == ("maybe",), 23),
    ],
)
def test_labels(real, task, split, holds, count):
    assert sum(map(holds, real[task][split])) == count


def test_multirc_does_not_leak(real):
    train, validation = ({e.context for e in real["multirc"][s]} for s in ("train", "validation"))
    assert not train & validation


def test_qaconv_questions_with_stand_in_conversations(samples, tmp_path, data_dir):
    folder = shutil.copytree(samples / "data/qaconv/QAConv-V1.1", tmp_path / "qaconv")
    rows = [row for path in folder.glob("*.json") for row in json.loads(path.read_bytes())]
    segment = {"seg_dialog": [{"speaker": "Ann", "text": "Hello."}]}
    segments = {row["article_segment_id"]: segment for row in rows}
    folder.chmod(0o755)
    (folder / "article_segment.json").write_text(json.dumps(segments))
    outcome = preparation.prepare(cards.card("qaconv"), data_dir, epath.Path(folder))
    assert outcome.counts == {"train": 30, "validation": 300, "test": 30}
    examples = prepared.examples("qaconv", "validation", data_dir)
    assert sum(example.answers == (NO_ANSWER,) for example in examples) == 14


def released(samples, name):
    lines = (samples / f"data/unifiedqa_tsv/{name}/dev.tsv").read_text("utf-8").splitlines()
    return [tuple(map(normalise, line.split("\t"))) for line in lines]


def rows(task, examples):
    every_answer = cards.card(task).train_on_every_answer
    return [
        (input_text(example), target_text(answer))
        for example in examples
        for answer in cards.training_answers(example, every_answer)
    ]


@pytest.mark.parametrize("task", ["social_iqa", "drop", "quoref", "ropes"])
def test_encodings_begin_as_the_authors_files_do(samples, real, task):
    expected = released(samples, task)
    assert rows(task, real[task]["validation"])[: len(expected)] == expected


@pytest.mark.parametrize("task", ["multirc", "natural_questions_with_dpr_para"])
def test_the_authors_row_is_among_ours(samples, real, task):
    [row] = released(samples, task)
    assert row in rows(task, real[task]["validation"])


def test_the_authors_files_give_back_the_publishers_questions(samples, real, own_cards, data_dir):
    card = 'extends = "social_iqa"\nreader = "unifiedqa_tsv"\nsettings = {}\n'
    own_cards({"released.toml": card + 'splits.validation = "dev.tsv"'})
    folder = epath.Path(samples / "data/unifiedqa_tsv")
    selected = preparation.select(["released", "newsqa"])
    outcomes = preparation.prepare_all(selected, data_dir, folder)
    assert [outcome.counts for outcome in outcomes] == [{"validation": 300}, {"validation": 1}]
    recovered = prepared.examples("released", "validation", data_dir)
    published = real["social_iqa"]["validation"]
    assert [dataclasses.replace(example, laid_out="") for example in recovered] == published


def boolq_np_files(question, passage, answer):
    row = {"cluster-id": 0, "question_id": 0, "is_seed_question": 0, "split": "dev"}
    row |= {"question": question, "passage": passage, "hard_label": answer == "yes"}
    return {"boolq_natural_perturbations.jsonl": [row]}


def squad2_files(question, passage, answer):
    title, context = passage.strip().removeprefix("(").split(") ", 1)
    qas = [{"id": "0", "question": question.strip(" ?"), "answers": [{"text": answer}]}]
    article = {"title": title, "paragraphs": [{"context": context, "qas": qas}]}
    return {"dev-v2.0.json": {"data": [article]}}


def newsqa_files(question, passage, answer):
    start = passage.index(answer)
    questions = [{"q": question, "consensus": {"s": start, "e": start + len(answer)}}]
    story = {"storyId": "0", "type": "dev", "text": passage.replace("  ", "\n\n")}
    return {"combined-newsqa-data-v1.json": {"data": [story | {"questions": questions}]}}


def narrativeqa_files(*cells):
    question, summary, answer = ('"' + cell.replace('"', '""') + '"' for cell in cells)
    return {
        "qaps.csv": f"document_id,set,question,answer1,answer2\nd,valid,{question},{answer},\n",
        "summaries.csv": f"document_id,summary\nd,{summary}\n",
    }


@pytest.mark.parametrize(
    ("task", "name", "as_published"),
    [
        ("boolq_np", "boolq_np", boolq_np_files),
        ("squad2", "squad2", squad2_files),
        ("newsqa", "newsqa", newsqa_files),
        ("narrativeqa", "narrativeqa_dev", narrativeqa_files),
    ],
)
def test_rows_with_no_raw_sample_survive_the_publishers_layout(
    samples, read, task, name, as_published
):
    line = (samples / f"data/unifiedqa_tsv/{name}/dev.tsv").read_text("utf-8").rstrip("\n")
    text, answer = line.split("\t")
    examples = read(task, as_published(*text.split("\\n", 1), answer))
    assert rows(task, examples) == released(samples, name)


def test_cards_give_the_checksums_and_sizes_of_the_notes(samples):
    for card in cards.catalogue().values():
        for source in (source for source in card.sources if source.sha256):
            notes = (samples / "data" / card.folder / "SOURCE.md").read_text("utf-8")
            expected = f"{source.size} bytes sha256 {source.sha256}"
            assert expected in notes.replace(",", ""), source.url
