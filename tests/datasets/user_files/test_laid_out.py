import pytest

from unifiedqa_v2.datasets.user_files import read_examples
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.encoding import normalise, target_text
from unifiedqa_v2.qa.example import NO_ANSWER, Example, Format


@pytest.fixture
def read(tmp_path):
    def read(*lines):
        (tmp_path / "a.tsv").write_text("\n".join(lines), encoding="utf-8")
        return list(read_examples(tmp_path / "a.tsv"))

    return read


def test_keeps_the_input_and_finds_its_parts(read):
    text = r' "Which" one? \n (A) iron (B) both (A) and tin\nIt is "hard". '
    assert read(f"{text}\t Iron ") == [
        Example(
            id="1",
            format=Format.MULTIPLE_CHOICE,
            question='"Which" one?',
            options=("iron", "both (A) and tin"),
            context='It is "hard".',
            answers=("iron",),
            laid_out=text,
        )
    ]


@pytest.mark.parametrize(
    ("text", "target", "format", "answers"),
    [
        (r"Who?\n(A) By Ana.", "Ana", Format.EXTRACTIVE, ("Ana",)),
        (r"Who? \n By Ana.", "<no answer>", Format.EXTRACTIVE, (NO_ANSWER,)),
        (r"Who? \n By Ana.", "-", Format.EXTRACTIVE, ()),
        (r"Who? \n By Ana.", "", Format.EXTRACTIVE, ()),
        (r"Is it? \n It is.", "yes", Format.YES_NO, ("yes",)),
        ("Which song?", '"Help"', Format.ABSTRACTIVE, ('"Help"',)),
        (r"What is this? \n a question", "question", Format.EXTRACTIVE, ("question",)),
        (r"Which? \n (a) x (b) y", "-", Format.MULTIPLE_CHOICE, ()),
        (r"Which sign? \n (a) + (b) -", "-", Format.MULTIPLE_CHOICE, ("-",)),
        (r"Which? \n (a) x (b) y", "z", Format.ABSTRACTIVE, ("z",)),
        (r"Which? \n (a) x (b) y (b) z", "x", Format.EXTRACTIVE, ("x",)),
    ],
)
def test_infers_the_format(read, text, target, format, answers):
    [example] = read(f"{text}\t{target}")
    assert (example.laid_out, example.format, example.answers) == (text, format, answers)


def test_one_column_is_unlabelled(read):
    examples = read(r"Who? \n By Ana.", "", "Why, then?")
    assert [(e.id, e.question, e.answers) for e in examples] == [
        ("1", "Who?", ()),
        ("2", "Why, then?", ()),
    ]


def test_undoes_a_spreadsheets_quoting(read):
    examples = read('"Who? \\n By ""Ana""."\t"""Ana"""', '"Who? \\n By Bo."\t"Bo"')
    assert [(e.laid_out, *e.answers) for e in examples] == [
        (r'Who? \n By "Ana".', '"Ana"'),
        (r"Who? \n By Bo.", "Bo"),
    ]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["Who?\tAna", "Why?"], "line 2: either this line or line 1 has no target"),
        (["My quiz\t", "Who?\tAna"], "line 2: either this line or line 1 has no target"),
        (["Who?\tAna\tBo"], "line 1: there is no header; found 3 columns"),
        (["Who?\tAna", "\tBo"], "line 2: the input is empty"),
        (["Ana\tWho? \\n By Ana."], "line 1: the input must be the first column"),
    ],
)
def test_refuses(read, lines, cause):
    with pytest.raises(UserError, match=cause):
        read(*lines)


def test_the_released_files(samples):
    paths = sorted((samples / "data/unifiedqa_tsv").glob("*/dev.tsv"))
    assert len(paths) == 10
    for path in paths:
        rows = [line.split("\t") for line in path.read_text(encoding="utf-8").splitlines()]
        examples = list(read_examples(path))
        assert [(e.laid_out, target_text(*e.answers)) for e in examples] == [
            (text, normalise(target)) for text, target in rows
        ]
        assert {len(e.options) for e in examples} == {3 if "social_iqa" in str(path) else 0}
