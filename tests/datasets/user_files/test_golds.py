"""A column of answers holds labels or texts, and bad rows are named or skipped together."""

import pytest

from unifiedqa_v2.errors import UserError

HEADER = "question,options,answer\n"
EITHER, LABEL, TEXT = "Which?,C|He|O2,C\n", "Which?,x1|y1,B\n", "Which?,x1|y1,y1\n"


@pytest.mark.parametrize(("other", "meant"), [(LABEL, "O2"), (TEXT, "C")])
def test_other_rows_settle_a_letter(read, other, meant):
    assert read("a.csv", HEADER + EITHER * 40 + other)[0].answers == (meant,)
    assert read("a.csv", HEADER + other + EITHER)[1].answers == (meant,)


@pytest.mark.parametrize("rows", [EITHER, LABEL + TEXT + EITHER, LABEL + EITHER + TEXT])
def test_a_letter_that_nothing_settles(read, rows):
    with pytest.raises(UserError, match="label"):
        read("a.csv", HEADER + rows)


def test_the_name_of_the_column_settles_a_letter(read):
    assert read("a.csv", "question,options,answerKey\n" + EITHER)[0].answers == ("O2",)
    assert read("a.csv", HEADER + EITHER, columns={"label": "answer"})[0].answers == ("O2",)


def test_an_answer_that_is_given_twice(read):
    row = {"question": "Which?", "options": {"A": "B", "B": "C", "C": "D"}, "answer": "B"}
    assert read("a.json", [row | {"answer_idx": "A"}])[0].answers == ("B",)
    assert read("a.json", [row | {"answer": "D", "answer_idx": 2}])[0].answers == ("D",)
    with pytest.raises(UserError, match="'C' and 'B' are different options"):
        read("a.json", [row | {"answer_idx": "C"}])


def test_numbers_in_a_column_of_texts_are_not_positions(read):
    found = read("a.csv", HEADER + "How many?,2|1,1\n" + TEXT, index_base=1)
    assert found[0].answers == ("1",)


def test_several_labels_and_a_withheld_one(read):
    found = read("a.csv", HEADER + 'Which?,x1|y1|z1,"A, C"\nWhich?,x1|y1,-1\n')
    assert [example.answers for example in found] == [("x1", "z1"), ()]


def test_the_message_gives_the_base_and_a_wrong_one_is_never_skipped(read):
    text = HEADER + "Which?,x1|y1,1\n" * 50 + "Which?,x1|y1,0\n"
    with pytest.raises(UserError, match=r"count options from 0; pass --index-base 0$"):
        read("a.csv", text)
    with pytest.raises(UserError, match=r"line 52: .* seems to need --index-base 0"):
        read("a.csv", text, index_base=1, skip_bad_rows=True)


BAD = HEADER + LABEL + "Which?,x1|y1,Z\n" + LABEL + ",x1|y1,A\n" + "Which?,x1\n" + ",x1|y1,B\n"


def test_bad_rows_are_named_together(read):
    causes = (
        r"line 3: the answer 'Z'.*line 5: the question is empty \(also line 7\).*line 6: 2 cells"
    )
    with pytest.raises(UserError, match=causes + r".*--skip-bad-rows goes on without them$"):
        read("a.csv", BAD)
    with pytest.raises(UserError, match=r"line 8\)\. line 6.*There are more"):
        read("a.csv", BAD + ",x1|y1,B\n" * 1000)


def test_skipped_rows_are_counted_and_keep_their_numbers(read, caplog):
    assert [example.id for example in read("a.csv", BAD, skip_bad_rows=True)] == ["1", "3"]
    assert "skipped 4 bad rows of 6: line 3" in caplog.text
    lines = '{"question": "Who?"}\n{"question": \n{"question": "Why?"}\n'
    assert len(read("a.jsonl", lines, skip_bad_rows=True)) == 2
    with pytest.raises(UserError, match="Every row is bad"):
        read("a.csv", HEADER + "Which?,x1|y1,Z\n", skip_bad_rows=True)
    with pytest.raises(UserError, match="not valid JSON"):
        read(
            "a.json",
            '[{"question": "Who?"},\n{"question": }, {"question": "Why?"}]',
            skip_bad_rows=True,
        )
