import pytest

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.encoding import input_text, normalise
from unifiedqa_v2.qa.example import NO_ANSWER


@pytest.mark.parametrize(
    ("labelled", "target", "options"),
    [
        (" ".join(f"({c}) {c * 2}" for c in "ABCDEFGH"), "HH", tuple(c * 2 for c in "ABCDEFGH")),
        ("(A) carbon (C) (B) boron (B) (C) tin", "tin", ("carbon (C)", "boron (B)", "tin")),
        ("(A) tin (B) carbon (C) (C) lead", "tin", ("tin", "carbon (C)", "lead")),
        ("(A) x (B) a (C) b (C) y", "a (C) b", ("x", "a (C) b", "y")),
        (
            "(A) f (b) g (B) vitamin (C) pills",
            "vitamin (C) pills",
            ("f (b) g", "vitamin (C) pills"),
        ),
        ("(A)  (B) x", "x", ("", "x")),
        ("(A) + (B) -", "-", ("+", "-")),
    ],
)
def test_options_are_recovered_and_the_input_is_kept(read, labelled, target, options):
    text = rf'Is (A) "it"? \n {labelled}\nSee (B) and (C) below.'
    [example] = read("qasc_with_ir", {"qasc_with_ir/dev.tsv": f"{text}\t {target} \n"})
    assert (example.options, example.answers) == (options, (target,))
    assert (example.question, example.context) == ('Is (A) "it"?', "See (B) and (C) below.")
    assert input_text(example) == normalise(text)


def test_a_dash_is_unlabelled(read):
    [example] = read("ai2_science_middle", {"ai2_science_middle/dev.tsv": "Q \\n (A) x (B) y\t-"})
    assert (example.options, example.answers) == (("x", "y"), ())


def test_rows_of_one_question_become_one_example(read):
    task = "natural_questions_with_dpr_para"
    text = "who?\\nann lee did\tAnn\nwho?\\nann lee did\tLee\nwhy?\\nfun\tfun\n"
    examples = read(task, {f"{task}/dev.tsv": text})
    assert [example.answers for example in examples] == [("Ann", "Lee"), ("fun",)]
    assert input_text(examples[0]) == r"who?\nann lee did"


def test_newsqa_abstentions(read):
    [example] = read("newsqa", {"newsqa/dev.tsv": "Who? \\n Nobody knows.\t<No Answer>\n"})
    assert (example.context, example.answers) == ("Nobody knows.", (NO_ANSWER,))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("Q \\n (A) x (B) y\tz", "the target 'z' is not one of the options"),
        ("Q\tz", "expected the options"),
        ("Q \\n (A) x\tx\tx", "expected an input and a target, found 3"),
    ],
)
def test_bad_rows(read, row, message):
    with pytest.raises(UserError, match=f"dev.tsv, line 2: {message}"):
        read("qasc_with_ir", {"qasc_with_ir/dev.tsv": f"Q \\n (A) x (B) y\tx\n{row}\n"})
