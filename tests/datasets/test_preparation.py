import errno
import io
import json
import tarfile
import zipfile

import pytest

from unifiedqa_v2.datasets import archives, cards, preparation, prepared
from unifiedqa_v2.errors import UserError

BOOLQ = {"question": "is it", "title": "T", "passage": "P", "answer": True}
CHOICES = [{"label": "A", "text": "x"}, {"label": "B", "text": "y"}]
AI2 = json.dumps({"id": "q", "question": {"stem": "Q", "choices": CHOICES}, "answerKey": "A"})


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def tarred(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


@pytest.fixture
def run(data_dir):
    return lambda names, folder=None: list(
        preparation.prepare_all(preparation.select(names), data_dir, folder)
    )


def test_missing_splits_are_reported_and_the_rest_prepared(run, write_files):
    [outcome] = run(["boolq"], write_files({"dev.jsonl": [BOOLQ]}))
    assert (outcome.counts, outcome.error) == ({"validation": 1}, "")
    assert outcome.missing == {"train": "no train.jsonl", "test": "no test.jsonl"}


def test_preparing_again_replaces_a_sample(run, write_files, data_dir):
    run(["boolq"], write_files({"dev.jsonl": [BOOLQ]}, "sample"))
    before = prepared.fingerprint("boolq", "validation", data_dir)
    run(["boolq"], write_files({"dev.jsonl": [BOOLQ] * 3}, "full"))
    assert prepared.count("boolq", "validation", data_dir) == 3
    assert prepared.fingerprint("boolq", "validation", data_dir) != before


def test_each_dataset_is_read_from_its_own_folder_past_any_failure(run, write_files):
    folder = write_files({"drop/drop_dataset_dev.json": "{", "boolq/dev.jsonl": [BOOLQ]})
    drop, piqa, boolq = run(["drop", "physical_iqa", "boolq"], folder)
    assert "drop_dataset_dev.json: parse error" in drop.error
    assert "has no folder named physical_iqa" in piqa.error
    assert boolq.counts == {"validation": 1}


def test_another_datasets_folder_is_never_searched(run, write_files):
    [outcome] = run(["boolq"], write_files({"social_iqa/dev.jsonl": [BOOLQ]}))
    assert outcome.error.startswith("found no train.jsonl, no dev.jsonl, no test.jsonl in")


def test_two_files_of_one_name_are_refused(run, write_files):
    [outcome] = run(["boolq"], write_files({"a/dev.jsonl": [BOOLQ], "b/dev.jsonl": [BOOLQ]}))
    assert "match dev.jsonl; give --from one folder" in outcome.error


def test_a_dataset_name_selects_its_variants():
    names = [card.name for card in preparation.select(["arc", "arc_easy", "record"])]
    assert names == ["arc_easy", "arc_hard", "record"]


def test_a_failure_gives_the_manual_instructions(run, write_files):
    [outcome] = run(["newsqa"], write_files({"notes.txt": ""}))
    assert "join them with the scripts at https://github.com/Maluuba/newsqa" in outcome.error


def test_from_must_be_a_folder(run, data_dir):
    with pytest.raises(UserError, match="is not a folder"):
        run(["boolq"], data_dir / "gone")


@pytest.mark.parametrize(
    ("task", "name", "pack", "member"),
    [
        ("arc_easy", "ARC-V1-Feb2018.zip", zipped, "ARC/ARC-Easy/ARC-Easy-Dev.jsonl"),
        ("qasc", "qasc_dataset.tar.gz", tarred, "./QASC_Dataset/dev.jsonl"),
    ],
)
def test_the_publishers_archive_needs_no_unpacking(run, write_files, task, name, pack, member):
    archive = pack({member: AI2, "corpus.txt": "unread"})
    [outcome] = run([task], write_files({name: archive}))
    assert outcome.counts == {"validation": 1}
    [outcome] = run([task], write_files({name: archive[: len(archive) // 2]}))
    assert f"{name} cannot be unpacked" in outcome.error
    # Unpacked beside its archive, a file is not a second copy.
    [outcome] = run([task], write_files({name: archive, member: f"{AI2}\n{AI2}"}))
    assert outcome.counts == {"validation": 2}


def test_members_are_unpacked_only_into_the_given_folder(write_files, tmp_path):
    path = write_files({"a.tar.gz": tarred({"../dev.jsonl": AI2})}) / "a.tar.gz"
    into = tmp_path / "scratch"
    into.mkdir()
    [member] = archives.unpack(archives.File(path.name, path), "", ["dev.jsonl"], into)
    assert (member.path.parent, member.path.read_text()) == (into, AI2)


def test_an_archive_past_the_limit_is_refused(run, write_files, monkeypatch):
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 10)
    archive = zipped({"ARC-Easy-Dev.jsonl": AI2})
    [outcome] = run(["arc_easy"], write_files({"ARC-V1-Feb2018.zip": archive}))
    assert "unpacks to more than 10 bytes" in outcome.error


def test_a_full_disk_is_not_blamed_on_the_archive(run, write_files, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("shutil.copyfileobj", full)
    folder = write_files({"ARC-V1-Feb2018.zip": zipped({"ARC-Easy-Dev.jsonl": AI2})})
    [outcome] = run(["arc_easy"], folder)
    assert (outcome.error, outcome.may_pass) == ("[Errno 28] No space left on device", True)


def test_a_users_card_reads_their_files_beside_it(run, own_cards, data_dir):
    card = 'format = "multiple_choice"\nmetric = "choice"\nreader = "user_file"\n'
    card += 'splits.train = "quiz/*.csv"'
    own_cards({"quiz.toml": card, "quiz/week1.csv": "question,A,B,answer\nWhich?,tin,lead,B\n"})
    [outcome] = run(["quiz"])
    [example] = prepared.examples("quiz", "train", data_dir)
    assert (outcome.error, example.options, example.answers) == ("", ("tin", "lead"), ("lead",))


QUIZ = """
format = "multiple_choice"
metric = "choice"
reader = "user_file"
splits.test = "q.csv"
"""


def test_a_card_says_where_positions_count_from(own_cards, data_dir):
    rows = "question,A,B,answer\nWhich?,x,y,1\n"
    own_cards({"quiz.toml": QUIZ + "settings.index_base = 1", "q.csv": rows})
    preparation.prepare(cards.card("quiz"), data_dir)
    assert [example.answers for example in prepared.examples("quiz", "test", data_dir)] == [("x",)]


def test_a_card_names_columns(own_cards, data_dir):
    settings = 'settings.columns = { question = "Frage", options = ["x", "y"], answer = "z" }'
    own_cards({"quiz.toml": QUIZ + settings, "q.csv": "Frage,x,y,z\nWhich?,tin,lead,B\n"})
    preparation.prepare(cards.card("quiz"), data_dir)
    assert [x.answers for x in prepared.examples("quiz", "test", data_dir)] == [("lead",)]


def test_questions_without_options_under_a_multiple_choice_card_are_reported(
    own_cards, data_dir, caplog
):
    own_cards({"quiz.toml": QUIZ, "q.csv": "question,A,B,answer\nWhich?,x,y,A\nWho?,,,Ana\n"})
    preparation.prepare(cards.card("quiz"), data_dir)
    assert "q.csv: 1 questions have no options" in caplog.text
