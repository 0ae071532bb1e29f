"""Other people's layouts: read with no flag, or refused with the flags that read them."""

import re
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import example_from_row
from unifiedqa_v2.errors import UserError

ASKED, THINGS = "Which of these floats?", ["lead", "cork", "brass"]
PASSAGE = "A cork that falls into the water will float."


def columns(stem, suffixes, values=THINGS):
    return {stem + suffix: value for suffix, value in zip(suffixes, values, strict=True)}


@pytest.mark.parametrize(
    "row",
    [
        {"answers": THINGS, "label": 1},
        {"answers": THINGS, "correctAnswer": "cork"},
        {"answers": THINGS, "answer": "B"},
        {**columns("answer", "012"), "label": "1"},
        {**columns("op", "abc"), "cop": 1},
        {**columns("Option", "123"), "Correct Option": "Option2"},
        {**columns("", "012"), "Correct": "1"},
        {"endings": THINGS, "label": "1"},
        {"options": THINGS, "answer": None, "label": "B"},
        {"options": THINGS, "answer": "Because it is light.", "answer_key": "B"},
        {"options": ["(A) lead", "(B) cork", "(C) brass"], "label": "B"},
        {"options": ["A)lead", "B)cork", "C)brass"], "correct": "B)cork"},
        {"options": ["1. lead", "2. cork", "3. brass"], "answer": "cork"},
        {"choices": "a : lead | b : cork | c : brass", "correct": "b"},
        {"choices": "a. lead\nb. cork\nc. brass", "correct": "b"},
        {"options": "a ) lead , b ) cork , c ) brass", "correct": "b"},
        {"options": [{"A": "lead"}, {"B": "cork"}, {"C": "brass"}], "answer": "B"},
        {"options": [{"value": "abc"[n], "label": x} for n, x in enumerate(THINGS)], "answer": "b"},
        {"answers": [{"text": x, "correct": x == "cork"} for x in THINGS]},
        {"answerOptions": [{"answerText": x, "isCorrect": x == "cork"} for x in THINGS]},
        {"options": [[x, x == "cork"] for x in THINGS]},
        {"target_scores": {"lead": 0, "cork": 1, "brass": 0}},
        {"mc1_targets": {"choices": THINGS, "labels": [0, 1, 0]}},
        {
            "question": {"stem": ASKED, "choices": [{"label": x[0], "text": x} for x in THINGS]},
            "answerKey": "c",
        },
    ],
)
def test_options_and_the_right_one(row):
    found = example_from_row({"question": ASKED} | row, index_base=0)
    assert (found.question, found.options, found.answers) == (ASKED, (*THINGS,), ("cork",))


def test_options_keep_what_only_looks_like_a_label():
    for options in (("C. elegans", "E. coli"), ("1.5", "2.5"), ("1:2", "2:3"), ("a cat", "b flat")):
        assert example_from_row({"question": ASKED, "options": options}).options == options


def test_beside_gold_answers_a_label_is_something_else():
    found = example_from_row({"question": ASKED, "answers": ["cork", "wood"], "label": "physics"})
    assert (found.options, found.answers) == ((), ("cork", "wood"))


def test_an_unlabelled_row_has_options_like_the_others(read):
    rows = [{"question": ASKED, "answers": THINGS, **label} for label in ({}, {"label": "B"})]
    assert [(x.options, x.answers) for x in read("a.json", rows)] == [
        ((*THINGS,), ()),
        ((*THINGS,), ("cork",)),
    ]


def turn(role, content):
    return {"role": role, "content": content}


@pytest.mark.parametrize(
    ("row", "context"),
    [
        ({"prompt": ASKED, "response": "cork"}, ""),
        ({"q": ASKED, "a": "cork"}, ""),
        ({"input": ASKED, "target": "cork"}, ""),
        ({"instruction": ASKED, "input": "lead, cork", "output": "cork"}, "lead, cork"),
        ({"question": ASKED, "text": PASSAGE, "gold_answer": "cork"}, PASSAGE),
        ({"prompt": ASKED, "response": "cork", "text": f"Q: {ASKED} A: cork"}, ""),
        ({"question": ASKED, "answer": "cork", "document": "physics.pdf"}, ""),
        ({"question": ASKED, "answer": "cork", "explanation": PASSAGE}, ""),
        ({"messages": [turn("user", ASKED), turn("assistant", "cork")]}, ""),
        ({"input": [turn("system", PASSAGE), turn("user", ASKED)], "ideal": "cork"}, PASSAGE),
        ({"user_input": ASKED, "reference_contexts": str([PASSAGE]), "reference": "cork"}, PASSAGE),
    ],
)
def test_open_questions(row, context):
    found = example_from_row(row)
    assert (found.question, found.context, found.answers) == (ASKED, context, ("cork",))


def test_each_reply_in_a_chat_answers_a_question(read):
    chat = [turn(*pair) for pair in zip(["user", "assistant"] * 2, "abcd", strict=True)]
    found = read("a.json", [{"messages": chat}])
    assert [(x.context, x.question, *x.answers) for x in found] == [
        ("", "a", "b"),
        ("a\n\nb", "c", "d"),
    ]


def test_a_list_of_numbers_is_one_answer(read):
    assert read("a.jsonl", '{"question": "Where?", "answer": [0, 1.50]}')[0].answers == (
        "[0, 1.50]",
    )


@pytest.mark.parametrize(
    "context",
    [
        [["Mill", ["It is old.", " Orla built it."]], ["River", ["It is slow."]]],
        [{"title": "Mill", "text": "It is old. Orla built it."}, "(River) It is slow."],
        {
            "title": ["Mill", "River"],
            "sentences": [["It is old.", "Orla built it."], ["It is slow."]],
        },
    ],
)
def test_titled_passages(context):
    found = example_from_row({"question": "Who?", "context": context})
    assert found.context == "(Mill) It is old. Orla built it.\n\n(River) It is slow."
    assert found.passage_starts == (0, 34)


@pytest.mark.parametrize(
    "wrong",
    [columns("distractor", "12", ["lead", "brass"]), {"incorrect_answers": ["brass", "lead"]}],
)
def test_distractors_are_shuffled_by_the_row_alone(read, wrong):
    rows = [
        {"question": f"Which floats, {n}?", "correct_answer": "cork", **wrong} for n in range(90)
    ]
    found = read("a.json", rows)
    assert all(sorted(x.options) == sorted(THINGS) and x.answers == ("cork",) for x in found)
    places = [x.options.index("cork") for x in found]
    assert min(map(places.count, range(3))) >= 20
    assert read("b.json", rows[40:41])[0].options == found[40].options


@given(st.lists(st.text("abcdef", min_size=1), min_size=2, max_size=5, unique=True), st.data())
def test_the_order_does_not_tell_which_is_right(options, data):
    def shuffled(right, *wrong):
        return example_from_row({"question": ASKED, "answer": right, "distractors": wrong}).options

    assert shuffled(*options) == shuffled(*data.draw(st.permutations(options)))


ROWS = [{"question": f"Who is {n}?", "answer": f"Ana {n}"} for n in range(2)]
QUESTIONS, ANSWERS = ([row[key] for row in ROWS] for key in ("question", "answer"))


@pytest.mark.parametrize(
    "document",
    [
        {"code": 0, "results": ROWS},
        {"quiz": {"sport": {"q1": ROWS[0]}, "maths": {"q1": ROWS[1]}}},
        {"easy": ROWS[:1], "hard": ROWS[1:]},
        {"question": QUESTIONS, "answer": ANSWERS},
        {"question": dict(enumerate(QUESTIONS)), "answer": dict(enumerate(ANSWERS))},
        [{"questions": [{"query": x} for x in QUESTIONS], "answers": ANSWERS}],
    ],
)
def test_rows_at_any_depth(read, document):
    found = read("a.json", document)
    assert [(x.question, *x.answers) for x in found] == [*zip(QUESTIONS, ANSWERS, strict=True)]


def test_a_question_that_is_an_object_is_no_row_of_its_own(read):
    rows = [{"id": id, "question": {"stem": ASKED, "choices": THINGS}} for id in "xy"]
    assert [example.id for example in read("a.json", rows)] == ["x", "y"]


def test_splits_are_never_joined(read):
    document = {"train": ROWS[:1], "test": ROWS[1:]}
    with pytest.raises(UserError, match="choose one, as with --column rows=train"):
        read("a.json", document)
    assert [x.question for x in read("a.json", document, columns={"rows": "test"})] == QUESTIONS[1:]


def quiz(**cells):
    """Rows whose options differ, and whose right one is at each place in turn."""
    rows = []
    for n in range(6):
        options = [f"{thing} {n}" for thing in THINGS]
        known = {"n": n, "at": n % 3, "letter": "ABC"[n % 3], "right": options[n % 3]}
        known |= {"wrong": [x for x in options if x != known["right"]], "all": options}
        rows.append(
            {name: cell.format(**known) if cell != "*" else options for name, cell in cells.items()}
        )
    return rows


ASK, STORY = (
    "Which is it, {n}?",
    "It was found that {right} is the one, after a long and tiring search of it.",
)
IN_COLUMNS = columns("pick_", "123", ["{all[0]}", "{all[1]}", "{all[2]}"])


@pytest.mark.parametrize(
    ("rows", "flags"),
    [
        (quiz(Frage=ASK, Antwort="{right}"), ["question=Frage", "answer=Antwort"]),
        (quiz(question=ASK, true_label="{right}"), ["answer=true_label"]),
        (quiz(question=ASK, answer="a guess", ground_truth="{right}"), ["answer=ground_truth"]),
        (quiz(question=ASK, answer="{right}", contxt=STORY), ["context=contxt"]),
        (quiz(question=ASK, answer="{right}", wiki=STORY), ["context=wiki"]),
        (quiz(question=ASK, answer="{letter}", picks="*"), ["options=picks"]),
        (quiz(question=ASK, answer="{right}", answers="*"), ["options=answers"]),
        (quiz(question=ASK, answer="{letter}", **IN_COLUMNS), ["options=pick_1,pick_2,pick_3"]),
        (quiz(question=ASK, options="*", k="{letter}"), ["answer=k"]),
        (quiz(question=ASK, answer="{right}", A="{wrong[0]}", B="{wrong[1]}"), ["distractors=A,B"]),
        (
            quiz(question=ASK, answer="{right}", **{"Fake one": "{wrong[0]}"}),
            ["distractors=Fake one"],
        ),
        (
            quiz(
                input=ASK + "\nOptions:\n(A) {all[0]}\n(B) {all[1]}\n(C) {all[2]}",
                target="({letter})",
            ),
            ["question=input", "options=input"],
        ),
        (
            [[*row.values()] for row in quiz(q=ASK, topic="physics", **IN_COLUMNS, a="{letter}")],
            ["question=1", "options=3,4,5", "answer=6"],
        ),
    ],
)
def test_a_guess_is_printed_and_never_read(read, rows, flags):
    with pytest.raises(UserError) as refusal:
        read("a.json", rows, skip_bad_rows=True)
    printed, _, otherwise = str(refusal.value).partition("pass: ")[2].partition(" ; or if not: ")
    assert shlex.split(printed)[1::2] == flags
    found = read("a.json", rows, columns=flags)
    assert [(x.question, *x.answers) for x in found] == [
        (*x.values(),) for x in quiz(q=ASK, a="{right}")
    ]
    if otherwise and "distractors=A,B" not in flags:
        assert len(read("a.json", rows, columns=shlex.split(otherwise)[1::2])) == len(rows)


def test_candidates_that_are_marked_wrong_are_not_taken_for_answers(read):
    text = "question,answer,label\nWho?,Ana,1\nWho?,Bo,0\n"
    with pytest.raises(UserError, match="--column question=question,answer --column answer=label"):
        read("a.csv", text)
    assert len(read("a.csv", text, columns=["label="])) == 2


def test_a_likely_column_is_found_among_a_thousand(read):
    others = {f"x{n}y": f"{n} {{n}}" for n in range(1000)}
    with pytest.raises(UserError, match="pass: --column answer=true_label ;"):
        read("a.json", quiz(question=ASK, **others, true_label="{right}"))


def test_the_index_that_pandas_saves_is_no_answer(read):
    assert len(read("a.csv", "Unnamed: 0,question\n0,Who?\n1,Why?\n")) == 2


def test_a_table_without_a_header(read):
    text = '"Which, of these?",input,output,B\nAnd of these?,cork,lead,A\n'
    flags = ["question=1", "options=2,3", "answer=4"]
    with pytest.raises(UserError, match="line 1: there is no header; found 4 columns"):
        read("a.csv", text)
    assert [x.answers for x in read("a.csv", text, columns=flags)] == [("output",), ("cork",)]


def test_named_columns_and_paths(read):
    row = {"a.b": "Who?", "x, y": "T", "m": {"golds": [{"t": "Ana"}, {"t": "Bo"}]}, "answer": "no"}
    names = {"question": "a.b", "title": "x, y", "answers": "M.golds.t", "id": "m.golds.1.t"}
    [found] = read("a.json", [row], columns=names)
    assert (found.question, found.title, found.answers, found.id) == (
        "Who?",
        "T",
        ("Ana", "Bo"),
        "Bo",
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["answer=gold"], "--column answer: there is no column 'gold' in 'question', 'm'"),
        (["answer=m.gold"], "there is no column 'm.gold'"),
        (["options=m,b"], "there is no column 'b'"),
        (["passage=m"], "--column takes question, context"),
        (["question"], "write --column FIELD=NAME"),
        (["id=m", "id=m"], "given twice"),
    ],
)
def test_a_wrong_name(read, flags, cause):
    with pytest.raises(UserError, match=re.escape(cause)):
        read("a.json", [{"question": "Who?", "m": {"x": 1}}], columns=flags)
