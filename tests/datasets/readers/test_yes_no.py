import pytest

from unifiedqa_v2.qa.encoding import input_text


def test_boolq(read):
    row = {"question": "is tin soft", "title": "Tin", "passage": "It bends."}
    examples = read("boolq", {"dev.jsonl": [row | {"answer": True}, row | {"answer": False}, row]})
    assert input_text(examples[0]) == r"is tin soft? \n (tin) it bends."
    assert [example.answers for example in examples] == [("yes",), ("no",), ()]


def test_boolq_np_is_unspaced_and_marks_only_seed_questions(read):
    row = {"cluster-id": "1", "question_id": "2", "question": "is tin soft", "split": "dev"}
    row |= {"passage": "(Tin) It bends.", "hard_label": "False", "is_seed_question": 1}
    rows = [row, row | {"is_seed_question": 0, "hard_label": "True"}, row | {"split": "train"}]
    examples = read("boolq_np", {"boolq_natural_perturbations.jsonl": rows})
    assert [(input_text(e), *e.answers) for e in examples] == [
        (r"is tin soft?\n(tin) it bends.", "no"),
        (r"is tin soft\n(tin) it bends.", "yes"),
    ]


def multirc_passage(text, label):
    options = [{"Yes": 0, "No.": 1, "Never": 1}, {"Ann": 1}, {"Yes": 0, "Maybe": 1}]
    answers = [[{"text": t, label: right} for t, right in each.items()] for each in options]
    return {"text": text, "questions": [{"question": "Is it?", "answers": a} for a in answers]}


def multirc_file(text):
    return {"data": [{"id": text, "paragraph": multirc_passage(text, "isAnswer")}]}


@pytest.mark.parametrize(
    "files",
    [
        {
            "dev_83-fixedIds.json": multirc_file("<b>Sent 1: </b>One.<br><b>Sent 2: </b>Two.<br>"),
            "train_456-fixedIds.json": multirc_file("Training text."),
        },
        {
            "val.jsonl": [{"idx": 0, "passage": multirc_passage("One. Two.", "label")}],
            "train.jsonl": [{"idx": 0, "passage": multirc_passage("Training text.", "label")}],
        },
    ],
)
def test_multirc_takes_yes_no_questions_and_leaks_nothing(read, files):
    validation, train = read("multirc", files), read("multirc", files, "train")
    assert [example.answers for example in validation] == [("no",), ()]
    assert {input_text(example) for example in validation} == {r"is it? \n one. two."}
    assert {example.context for example in train} == {"Training text."}


def test_pubmedqa_splits_by_id_and_hides_the_conclusion(read):
    row = {"QUESTION": "Does tea help", "CONTEXTS": ["We asked.", "Some say."], "LONG_ANSWER": "x"}
    rows = {"1": row | {"final_decision": "no"}, "2": row | {"final_decision": "maybe"}}
    files = {"ori_pqal.json": rows, "test_ground_truth.json": {"2": "maybe"}}
    [test], [train] = read("pubmedqa", files), read("pubmedqa", files, "train")
    assert input_text(test) == r"does tea help? \n we asked.,some say."
    assert (test.answers, train.answers) == (("maybe",), ("no",))


def test_strategyqa_hides_the_facts(read):
    row = {"qid": "s", "question": "Can a snail win", "answer": False, "facts": ["It is slow."]}
    [example] = read("strategyqa", {"strategyqa_train.json": [row]})
    assert (input_text(example), example.answers) == ("can a snail win?", ("no",))
