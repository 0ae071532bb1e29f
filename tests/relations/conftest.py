import json
import random

import pytest
from etils import epath

from tests.support import WORDS
from unifiedqa_v2.relations.data.build import Builder

PARAGRAPH = "Dr. Zoë Ash owns a cat. It is red. Her owl is red too. They live in the U.S. today."


def uwre_lines(count, seed=0):
    """A positive's value is its last word. Entities come in several relations."""
    rng = random.Random(seed)
    for number in range(count):
        relation, entity = WORDS[number % 10], f"Name{rng.randrange(count // 3)}x"
        value = rng.choice(["dog", "owl"])
        row = [relation, f"Which {relation} has XXX?", entity]
        positive = rng.random() < 0.5
        yield "\t".join(
            row + ([f"{entity} has {value}.", value] if positive else [f"{entity} is."])
        )


def squad_file(paragraph, answer_lists):
    qas = [
        {
            "id": f"q{number}",
            "question": f"Which of {' '.join(WORDS)} is it",
            "answers": [{"text": text, "answer_start": start} for text, start in answers],
        }
        for number, answers in enumerate(answer_lists)
    ]
    return json.dumps({"data": [{"paragraphs": [{"context": paragraph, "qas": qas}]}]})


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    """A folder with a single UWRE file, and SQuAD's two."""
    folder = epath.Path(tmp_path_factory.mktemp("sources"))
    (folder / "uwre.tsv").write_text("\n".join(uwre_lines(1000)))
    first, second = PARAGRAPH.index("red"), PARAGRAPH.rindex("red")
    answers = [
        [("red", second)],
        [("red", first), ("red too", second)],
        [("cat. It", PARAGRAPH.index("cat"))],
        [(PARAGRAPH, 0)],
    ]
    for name in ("train-v1.1.json", "dev-v1.1.json"):
        (folder / name).write_text(squad_file(PARAGRAPH, answers))
    return folder


@pytest.fixture(scope="session")
def built(sources, tmp_path_factory):
    data_dir = epath.Path(tmp_path_factory.mktemp("built"))
    Builder(data_dir=data_dir).build(sources / "uwre.tsv", sources)
    return data_dir


@pytest.fixture(scope="session")
def reader_gin(tmp_path_factory):
    """One size for all tests, so that each model is compiled once."""
    path = tmp_path_factory.mktemp("gin") / "toy.gin"
    path.write_text("""
include "relations/small.gin"
VOCABULARY_SIZE = 32
CONTEXT_LENGTHS = (32,)
QUESTION_LENGTH = 12
LEARNING_RATE = 0.01
BATCH_SIZE = 8
""")
    return str(path)
