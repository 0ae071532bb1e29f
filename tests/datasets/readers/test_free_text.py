from unifiedqa_v2.datasets.cards import card, training_answers
from unifiedqa_v2.qa.encoding import input_text, target_text
from unifiedqa_v2.qa.example import NO_ANSWER, Format


def squad_file(*qas):
    paragraph = {"context": "Ann rowed.\nBo slept.", "qas": qas}
    return {"data": [{"title": "The_Lake", "paragraphs": [paragraph]}]}


def qa(question, *answers, **more):
    return {"id": "q", "question": question, "answers": [{"text": a} for a in answers], **more}


def targets(task, example):
    return [target_text(a) for a in training_answers(example, card(task).train_on_every_answer)]


def test_squad_keeps_every_gold_and_trains_on_the_first(read):
    [example] = read("squad1_1", {"dev-v1.1.json": squad_file(qa("Who rowed ", "Ann", "An\tn"))})
    assert input_text(example) == r"who rowed? \n (the_lake) ann rowed. bo slept."
    assert example.answers == ("Ann", "An n")
    assert targets("squad1_1", example) == ["ann"]


def test_squad2_unanswerable_ignores_plausible_answers(read):
    impossible = qa("Who swam? Say", is_impossible=True, plausible_answers=[{"text": "Bo"}])
    [example] = read("squad2", {"dev-v2.0.json": squad_file(impossible)})
    assert (example.question, example.answers) == ("Who swam? Say", (NO_ANSWER,))


def test_adversarialqa_withheld_answers_are_unlabelled(read):
    files = {"2_dbert/test.json": squad_file(qa("Who")), "1_dbidaf/test.json": "not read"}
    [example] = read("adversarialqa_dbert", files, "test")
    assert (example.question, example.answers) == ("Who", ())
    assert targets("adversarialqa_dbert", example) == []


def test_quoref_is_scored_on_all_spans_and_trained_on_each(read):
    [example] = read("quoref", {"quoref-dev-v0.1.json": squad_file(qa("Who?", "Ann", "Bo"))})
    assert example.answers == ("Ann\tBo",)
    assert targets("quoref", example) == ["ann", "bo"]


def test_ropes(read):
    qas = [qa("Which melts?", "Ice"), {"id": "r", "question": "Why?"}]
    paragraph = {"background": "Heat melts.", "situation": "Ice is hot. ", "qas": qas}
    file = {"data": [{"title": "ropes", "paragraphs": [paragraph]}]}
    labelled, unlabelled = read("ropes", {"dev-v1.0.json": file})
    assert input_text(labelled) == r"which melts? \n heat melts. ice is hot."
    assert (labelled.answers, unlabelled.answers) == (("Ice",), ())


def test_drop_spans_numbers_dates_and_blanks(read):
    def answer(**filled):
        return {"number": "", "date": {}, "spans": []} | filled

    answers = [
        answer(spans=["Ann", "Bo"]),
        answer(number="7", spans=["one", "six"]),
        answer(date={"day": "", "month": "May", "year": "1802"}),
        answer(date={"day": "", "month": "", "year": ""}),
    ]
    pairs = [{"question": "Q", "query_id": "q", "answer": a} for a in answers]
    pairs[0]["validated_answers"] = [answer(number="2"), answer()]
    examples = read("drop", {"drop_dataset_dev.json": {"p": {"passage": " P", "qa_pairs": pairs}}})
    assert [e.answers for e in examples] == [("Ann\tBo", "2"), ("7",), ("May 1802",), ()]
    assert targets("drop", examples[0]) == ["ann, bo"]


def test_newsqa_combined(read):
    consensus = [{"s": 0, "e": 5}, {"noAnswer": True}, {"badQuestion": True}]
    questions = [{"q": "Who", "consensus": agreed} for agreed in consensus]
    story = {"storyId": "s", "text": "Ann\n\nwon.", "questions": questions}
    file = {"data": [story | {"type": "train"}, story | {"type": "dev"}]}
    examples = read("newsqa", {"combined-newsqa-data-v1.json": file})
    assert [example.answers for example in examples] == [("Ann",), (NO_ANSWER,), ()]
    assert input_text(examples[0]) == r"who? \n ann won."


def test_newsqa_csv(read):
    text = "story_id,story_text,question,answer_token_ranges\n"
    text += 's,Ann Lee won .,Who ?,"0:2,1:2"\ns,Ann Lee won .,Why ?,-1:-1\n'
    examples = read("newsqa", {"split_data/dev.csv": text})
    assert [example.answers for example in examples] == [("Ann Lee", "Lee"), (NO_ANSWER,)]


def test_narrativeqa_is_one_example_and_two_training_rows(read):
    questions = "document_id,set,question,answer1,answer2\n"
    questions += "d,train,Why?,x,y\nd,valid,Who left?,Ann, Her aunt\n"
    summaries = 'document_id,set,summary\r\nd,valid," Ann left.\nBo stayed."\r\n'
    [example] = read("narrativeqa", {"qaps.csv": questions, "wikipedia/summaries.csv": summaries})
    assert input_text(example) == r"who left? \n ann left. bo stayed."
    assert targets("narrativeqa", example) == ["ann", "her aunt"]


def test_natural_questions_keeps_every_answer(read):
    row = {"question": "who built the mill", "answer": ["Ann\xa0Lee", "Lee"]}
    [example] = read("natural_questions", {"NQ-open.dev.jsonl": [row]})
    assert (input_text(example), example.answers) == ("who built the mill?", ("Ann Lee", "Lee"))


def record_file(names, *right):
    text = " ".join(names) + "\n@highlight\nEnd"
    entities = [{"start": 4 * i, "end": 4 * i + 2} for i in range(len(names))]
    qas = [{"query": "@placeholder won", "answers": [{"text": t} for t in right], "idx": 0}]
    return {"val.jsonl": [{"passage": {"text": text, "entities": entities}, "qas": qas}]}


def test_record(read):
    [example] = read("record", record_file(["Ann", "Bob"], "Bob", "Ann", "Bob"))
    assert input_text(example) == r"_ won. \n ann bob end"
    assert (example.format, example.answers) == (Format.EXTRACTIVE, ("Bob", "Ann"))


def test_record_as_multiple_choice_has_one_right_option_among_any_number(read):
    names = [f"N{number:02}" for number in range(30)]
    [example] = read("record_multiple_choice", record_file([*names, "N01"], "N29", "N00"))
    assert (example.options, example.answers) == (tuple(names[1:]), ("N29",))
    assert "(ac) n29 " in input_text(example)


def test_qaconv(read):
    turns = [{"speaker": "Ann", "text": "Lunch\nat one."}, {"speaker": "Bo", "text": "Fine."}]
    row = {"id": "t", "article_segment_id": "s", "question": "When?"}
    files = {
        "tst.json": [row | {"answers": ["one", "at one"]}, row | {"answers": []}],
        "article_segment.json": {"s": {"prev_ctx": turns[:1], "seg_dialog": turns}},
    }
    answered, unanswerable = read("qaconv", files)
    assert input_text(answered) == r"when? \n ann: lunch at one. bo: fine."
    assert (answered.answers, unanswerable.answers) == (("one", "at one"), (NO_ANSWER,))


def test_tweetqa_keeps_references_apart_and_ids_distinct(read):
    row = {"qid": "q", "Question": "who sang", "Tweet": "I sang! - Ann"}
    first, second = read("tweetqa", {"dev.json": [row | {"Answer": ["ann", "she"]}, row]})
    assert input_text(first) == r"who sang? \n i sang! - ann"
    assert (first.answers, second.answers) == (("ann", "she"), ())
    assert first.id != second.id
