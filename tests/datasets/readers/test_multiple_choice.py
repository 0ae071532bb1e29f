import base64
import collections

import pytest

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.encoding import input_text

# One question of ours, in a zip locked with ReClor's password. Python cannot write such a file.
LOCKED_ZIP = base64.b64decode(
    "UEsDBBQACQAIABdGIl4bReuMdwAAAIAAAAAIAAAAdmFsLmpzb25qBVNAJHIoVjLbqxP0Irw8y1ahdpQR7ttwR6+N"
    "pCQft+ed+m19FI9N6qrz0iyP2NYHRQLqCGu8A+lKT2vk2wskJyVnH/okFUruOQdZW2LYrbKs9nIMt0G7YaqyAy55"
    "n03e8G1yy5G71YDuEDYseMK3flmGHl0qaVBLBwgbReuMdwAAAIAAAABQSwECHgMUAAkACAAXRiJeG0XrjHcAAACA"
    "AAAACAAAAAAAAAABAAAApIEAAAAAdmFsLmpzb25QSwUGAAAAAAEAAQA2AAAArQAAAAAA"
)


def seen(example):
    return input_text(example), *example.answers


@pytest.mark.parametrize(
    ("task", "path", "labels", "key"),
    [
        ("arc_easy", "ARC-Easy-Dev.jsonl", "123", "3"),
        ("arc_hard", "ARC-Challenge-Dev.jsonl", "ABCDE", "E"),
        ("openbookqa", "Main/dev.jsonl", "ABCD", "D"),
        ("commonsenseqa", "dev_rand_split.jsonl", "ABCDE", "E"),
        ("qasc", "QASC_Dataset/dev.jsonl", "ABCDEFGH", "H"),
    ],
)
def test_ai2(read, task, path, labels, key):
    choices = [{"label": label, "text": f"gas (C) {label}"} for label in labels]
    row = {"id": "q", "question": {"stem": "Air is", "choices": choices}}
    labelled, unlabelled = read(task, {path: [row | {"answerKey": key}, row]})
    assert input_text(labelled).startswith(r"air is \n (a) gas (c) ")
    assert labelled.options == tuple(choice["text"] for choice in choices)
    assert (labelled.answers, unlabelled.answers) == ((f"gas (C) {key}",), ())


SOCIAL = {"context": "Bo fell.", "question": "Next?", "answerA": "a", "answerB": "", "answerC": "c"}
BLANK = {"qID": "w", "sentence": "_ ran.", "option1": "Ann", "option2": "Bo", "answer": "2"}
PROST = {"A": "egg", "B": "cup", "C": "pot", "D": "hat", "context": "All fall.", "label": 0}
PROST |= {"ex_question": "Which breaks?", "question": "The [MASK] breaks."}
COSMOS = "id,context,question,answer0,answer1,answer2,answer3,label\r\n"
COSMOS += 'c,"Wet, cold .",Why,a,b,c,d,3\r\n'


@pytest.mark.parametrize(
    ("task", "files", "expected"),
    [
        (
            "physical_iqa",
            {"dev.jsonl": [{"goal": "Dry", "sol1": "sun", "sol2": "rain"}], "dev-labels.lst": "0"},
            (r"dry \n (a) sun (b) rain", "sun"),
        ),
        (
            "social_iqa",
            {"dev.jsonl": [SOCIAL], "dev-labels.lst": "3\r\n", "__MACOSX/._dev.jsonl": b"\0"},
            (r"next? \n (a) a (b) (c) c \n bo fell.", "c"),
        ),
        ("winogrande", {"dev.jsonl": [BLANK]}, (r"_ ran. \n (a) ann (b) bo", "Bo")),
        (
            "cosmosqa",
            {"valid.csv": COSMOS},
            (r"why? \n (a) a (b) b (c) c (d) d \n wet, cold .", "d"),
        ),
        (
            "prost",
            {"default.jsonl": [PROST]},
            (r"which breaks? \n (a) egg (b) cup (c) pot (d) hat \n all fall.", "egg"),
        ),
        (
            "prost_no_context",
            {"default.jsonl": [PROST]},
            (r"which breaks? \n (a) egg (b) cup (c) pot (d) hat", "egg"),
        ),
        (
            "reclor",
            {"reclor_data.zip": LOCKED_ZIP},
            (
                r"it follows that? \n (a) some moths fly (b) none do \n all moths fly.",
                "some moths fly",
            ),
        ),
    ],
)
def test_columns(read, task, files, expected):
    assert [seen(example) for example in read(task, files)] == [expected]


@pytest.mark.parametrize(
    ("labels", "message"),
    [("0\n", "line 1: the label '0' is not one of 1, 2, 3"), ("1\n1\n", "differ in number")],
)
def test_labels_that_do_not_fit_are_refused(read, labels, message):
    with pytest.raises(UserError, match=message):
        read("social_iqa", {"dev.jsonl": [SOCIAL], "dev-labels.lst": labels})


def passage(id):
    questions = {"questions": ["It is _ ."], "options": [["old", "new"]], "answers": ["B"]}
    return {"id": id, "article": "A\nbell.", **questions}


def test_race_pools_both_levels_in_a_fixed_order(read):
    names = ["middle/1", "high/10", "high/9"]
    examples = read("race", {f"RACE/dev/{name}.txt": passage(name) for name in names})
    assert [example.id for example in examples] == ["high/9-0", "high/10-0", "middle/1-0"]
    assert seen(examples[0]) == (r"it is _ . \n (a) old (b) new \n a bell.", "new")


def test_race_c(read):
    [example] = read("race_c", {"data/dev/1.txt": passage("1.txt")})
    assert seen(example) == (r"it is _ .? \n (a) old (b) new \n a bell.", "new")


STORY = 'id\tnotes\t"Hi.\\newline\\tabBye.' + "\tone: Which one: ?\tw\tx\ty\tz" * 4 + "\r\n"


def test_mctest(read):
    files = {"MCTest/mc160.test.tsv": STORY, "MCTestAnswers/mc160.test.ans": "A\tB\tC\tD\r\n"}
    examples = read("mctest", files, "test")
    assert [example.answers for example in examples] == [("w",), ("x",), ("y",), ("z",)]
    assert input_text(examples[3]) == r'which one: ? \n (a) w (b) x (c) y (d) z \n "hi. bye.'


def test_mctest_never_takes_the_answers_of_the_other_set(read):
    with pytest.raises(UserError, match=r"stories are mc160\.dev, the answers mc500\.dev"):
        read("mctest", {"mc160.dev.tsv": STORY, "mc500.dev.ans": "A\tB\tC\tD"})


def test_mmlu_is_evaluated_on_its_real_test_set(read):
    files = {f"{s}/art_{s}.csv": f'"In\n{s}?",1.50,None,007,NA,C\n' for s in ("dev", "val", "test")}
    [example] = read("mmlu", files)
    assert seen(example) == (r"in test? \n (a) 1.50 (b) none (c) 007 (d) na", "007")


def test_dream(read):
    question = {"question": "Where?", "choice": ["Home", "Out"], "answer": "Out"}
    [example] = read("dream", {"dev.json": [[["M: Go?", "W: Yes."], [question], "1-2"]]})
    assert seen(example) == (r"where? \n (a) home (b) out \n m: go? w: yes.", "Out")


def test_headqa(read):
    options = [{"aid": 1, "atext": "Bone"}, {"aid": 2, "atext": "Skin"}]
    exam = {"data": [{"qid": "4", "qtext": "Outermost:", "ra": "2", "answers": options}]}
    [example] = read("headqa", {"dev_HEAD_EN.json": {"exams": {"2016_B": exam}}})
    assert seen(example) == (r"outermost: \n (a) bone (b) skin", "Skin")


def test_onestopqa_spreads_the_right_answer_alike_at_every_level(read):
    paragraph = {level: {"context": level} for level in ("Ele", "Int", "Adv")}
    paragraph["qas"] = [{"question": "Why", "answers": ["right", "b", "c", "d"]}] * 400
    files = {"onestop_qa.json": {"data": [{"title": "T", "paragraphs": [paragraph]}]}}
    easy, hard = read("onestopqa_elementary", files), read("onestopqa_advanced", files)
    assert (easy[0].context, hard[0].context, easy[0].question) == ("Ele", "Adv", "Why?")
    assert [e.options for e in easy] == [e.options for e in hard]
    places = [e.options.index(*e.answers) for e in easy]
    assert min(collections.Counter(places)[place] for place in range(4)) > 75
    # Published scores depend on this very order.
    assert places[:8] == [1, 0, 1, 2, 3, 0, 0, 3]


@pytest.mark.parametrize("task", ["mcscript", "mcscript2"])
def test_mcscript(read, task):
    xml = """<!DOCTYPE data SYSTEM "MCScript.dtd"><data>
      <instance id="0"><text>I baked -- twice.</text><questions><question id="0" text="What">
        <answer correct="False" id="0" text="soup"/><answer correct="True" id="1" text="bread"/>
      </question></questions></instance>
      <instance id="1"><text>No questions.</text><questions/></instance></data>"""
    [example] = read(task, {"dev-data.xml": xml})
    assert seen(example) == (r"what? \n (a) soup (b) bread \n i baked twice.", "bread")


def test_quail(read):
    xml = """<data><text id="f1"><metadata><title>T</title></metadata><text_body> It hailed.
      </text_body><questions><q id="0"> When?
        <a id="0"> now </a><a id="1" correct="False">soon</a><a id="2" correct="True"> then </a>
      </q></questions></text></data>"""
    [example] = read("quail", {"quail_1.3_dev_randomized.xml": xml})
    assert seen(example) == (r"when? \n (a) now (b) soon (c) then \n it hailed.", "then")


def test_processbank_keeps_a_lone_question_and_skips_backups(read):
    xml = """<annotation><id>{}</id><text> Cells split. </text><questions><question><qid>q</qid>
      <q>Cells split</q><a0>False</a0><a1>True</a1><correct>1</correct>
      </question></questions></annotation>"""
    files = {"qa/1": xml.format(1), "qa/1~": xml.format(1), "qa/2": xml.format(2)}
    [example] = read("processbank", files | {"test/p1.txt": "", "train/p2.txt": ""})
    assert seen(example) == (r"cells split \n (a) false (b) true \n cells split.", "True")
