from unifiedqa_v2.evaluation import history, overlap, summaries


def check(folder):
    overlap.check(folder.path, folder.results, history.trained_on(None, None))
    return " ".join(summaries.overlap_notes(folder.results))


def test_a_leak_is_told_from_a_stock_question_and_a_shared_passage(prepare, scripted):
    train = [
        {"question": "Is it red?", "context": "The barn is red.", "answer": "yes"},
        {"question": "Which?", "options": ["salt", "milk"], "answer": "salt"},
        {"question": "Never trained on?", "context": "It has no answer."},
    ]
    prepare("multirc", "train", train)
    prepare("boolq", "train", [{"question": "Other?", "context": "Other.", "answer": "no"}])
    rows = [
        {"id": "respelt", "question": "is it RED", "context": "The barn\nis red"},
        {"id": "reordered", "question": "Which?", "options": ["milk", "salt"], "answer": "milk"},
        {"id": "stock", "question": "Is it red?", "context": "The sky is blue."},
        {"id": "passage", "question": "Is it a barn?", "context": "The barn is red."},
        {"id": "no passage", "question": "Is snow white?"},
        {"id": "unlabelled", **train[2]},
    ]
    prepare("multirc", "validation", [{"answer": "yes"} | row for row in rows])
    folder = scripted("out", ["multirc"], lambda x: "yes" if x.id in ("respelt", "stock") else "")

    notes = check(folder)
    found = folder.results.tasks["multirc"].overlap
    assert (found.examples, found.questions, found.passages) == (2, 3, 2)
    assert (found.sources, found.first_ids) == ({"multirc": 2}, ["respelt", "reordered"])
    assert found.score_without.value == 25
    assert "Leak: 2 of the 6 examples of multirc are in the training data (multirc)" in notes
    assert "Not found, so not checked against: squad1_1" in notes

    prepare("multirc", "train", train[2:])
    assert "no example leaks" in check(folder)


def test_no_training_data_is_not_taken_for_no_overlap(write, scripted):
    folder = scripted("out", [write("own.jsonl", [{"question": "q", "answer": "a"}])], lambda x: "")
    assert check(folder).startswith("Overlap could not be checked")
    assert folder.results.tasks["own.jsonl"].overlap is None
