import os
import shutil

import pytest
from etils import epath
from hypothesis import given
from hypothesis import strategies as st

from tests.relations.conftest import PARAGRAPH, squad_file, uwre_lines
from unifiedqa_v2.datasets import cards, mixtures, preparation, prepared
from unifiedqa_v2.datasets.cards import SPLITS
from unifiedqa_v2.datasets.sources import Selection
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import NO_ANSWER, NO_ANSWER_FOUND, Example, Format
from unifiedqa_v2.relations.data import build, challenge
from unifiedqa_v2.relations.data.build import Builder
from unifiedqa_v2.relations.data.challenge import is_negative
from unifiedqa_v2.relations.data.no_answer_found import without_token
from unifiedqa_v2.relations.data.other_names import with_other_names
from unifiedqa_v2.relations.data.sampling import choose


def read(data_dir, task, split):
    return list(prepared.examples(task, split, data_dir))


@pytest.fixture
def data_dir(tmp_path):
    return epath.Path(tmp_path / "data")


@pytest.mark.parametrize("field", ["relation", "entity"])
def test_a_single_file_is_split_with_nothing_on_two_sides(built, field):
    parts = [read(built, f"uwre_{field}", split) for split in SPLITS]
    values = [{getattr(example, field) for example in part} for part in parts]
    assert sum(map(len, values)) == len(set.union(*values))
    assert [round(len(v) / sum(map(len, values)), 1) for v in values] == [0.7, 0.1, 0.2]
    assert sorted(int(example.id) for part in parts for example in part) == list(range(1000))


def test_the_seed_decides_everything(built, sources, tmp_path):
    def prints(data_dir):
        tasks = [("uwre_relation", "test"), ("uwre_plus", "train"), ("uwre_challenge", "test")]
        return {prepared.fingerprint(*task, data_dir) for task in tasks}

    same, other = (epath.Path(tmp_path / name) for name in "ab")
    Builder(data_dir=same).build(sources / "uwre.tsv", sources)
    Builder(data_dir=other, seed=1).build(sources / "uwre.tsv", sources)
    assert prints(same) == prints(built)
    assert not prints(other) & prints(built)


def test_folds_and_published_splits_are_kept_apart(sources, tmp_path, data_dir):
    for kind in ("relation", "entity"):
        (tmp_path / f"{kind}_splits").mkdir()
        for name in (f"{split}.{fold}" for split in ("train", "dev", "test") for fold in (0, 1)):
            lines = (f"{kind} {name} {line}\n" for line in uwre_lines(90))
            (tmp_path / f"{kind}_splits" / name).write_text("".join(lines))
    Builder(data_dir=data_dir, fold=1).build(epath.Path(tmp_path), sources)
    for task, split, origin in [
        ("uwre_relation", "train", "relation train.1"),
        ("uwre_relation", "validation", "relation dev.1"),
        ("uwre_entity", "test", "entity test.1"),
        ("uwre_challenge", "test", "entity test.1"),
    ]:
        assert {e.relation.rpartition(" ")[0] for e in read(data_dir, task, split)} == {origin}
    with pytest.raises(UserError, match="holds fold 1 with seed 0"):
        Builder(data_dir=data_dir, fold=0).build(epath.Path(tmp_path), sources)

    shutil.rmtree(tmp_path / "entity_splits")
    Builder(data_dir=data_dir, fold=1).build(epath.Path(tmp_path), sources)
    assert all("relation train.1" in e.relation for e in read(data_dir, "uwre_entity", "test"))
    (tmp_path / "relation_splits/dev.1").unlink()
    (tmp_path / "relation_splits/train.1").write_text("\n".join(uwre_lines(90)))
    with pytest.raises(UserError, match=r"no relation_splits/dev.1 .* give that file"):
        Builder(data_dir=data_dir, fold=1).build(epath.Path(tmp_path), sources)
    # No new split stands beside the earlier ones.
    assert all("relation train.1" in e.relation for e in read(data_dir, "uwre_relation", "train"))


def test_negatives_lose_every_sentence_that_a_span_touches(built):
    rows = {e.id: e for e in read(built, "squad_negatives", "validation")}
    assert {id: e.context for id, e in rows.items() if is_negative(e)} == {
        "q0-negative": "Dr. Zoë Ash owns a cat. It is red. They live in the U.S. today.",
        "q1-negative": "Dr. Zoë Ash owns a cat. They live in the U.S. today.",
        "q2-negative": "Her owl is red too. They live in the U.S. today.",
    }
    assert [rows[f"q{n}"].context for n in range(4)] == [PARAGRAPH] * 4
    assert rows["q0"].answer_start == PARAGRAPH.rindex("red")


@pytest.mark.parametrize("task", ["squad1_1", "squad_negatives"])
def test_squad_that_is_prepared_is_not_downloaded(task, sources, built, data_dir, monkeypatch):
    preparation.prepare(cards.card(task), data_dir, sources)
    monkeypatch.delattr(preparation, "Downloader")
    Builder(data_dir=data_dir).build(sources / "uwre.tsv", None)
    ours, from_source = (read(x, "squad_negatives", "train") for x in (data_dir, built))
    assert [x.answers[0] for x in ours if not is_negative(x)] == [
        x.answers[0] for x in from_source if not is_negative(x)
    ]
    if task == "squad1_1":
        assert is_negative(ours[1]) and "red" not in ours[1].context
    else:
        assert ours == from_source
    assert read(data_dir, "squad_no_answer_found", "validation")


def test_a_wrong_offset_is_refused(tmp_path, data_dir):
    (tmp_path / "train-v1.1.json").write_text(squad_file(PARAGRAPH, [[("red", 3)]]))
    with pytest.raises(UserError, match="record 1: the answer 'red' is not at offset 3"):
        preparation.prepare(cards.card("squad_negatives"), data_dir, epath.Path(tmp_path))


def test_the_token_is_in_every_text_and_spans_stay_right(built):
    plain, marked = (read(built, t, "train") for t in ("squad_negatives", "squad_no_answer_found"))
    for before, after in zip(plain, marked, strict=True):
        assert after.context == f"{NO_ANSWER_FOUND} {before.context}"
        assert after.answers == ((NO_ANSWER_FOUND,) if is_negative(before) else before.answers)
        assert after.context.startswith(after.answers[0], after.answer_start)
        assert without_token(after) == before == without_token(before)


def test_each_positive_is_asked_about_an_entity_that_it_does_not_mention(built):
    test = read(built, "uwre_entity", "test")
    positives = [example for example in test if not is_negative(example)]
    for source, row in zip(positives, read(built, "uwre_challenge", "test"), strict=True):
        assert (row.context, row.answers) == (source.context, (NO_ANSWER,))
        assert row.question == source.question.replace(source.entity, row.entity)
        assert row.entity not in row.context
        assert (row.relation, row.entity) in {(e.relation, e.entity) for e in test}


def test_a_mentioned_entity_is_never_the_other_one(monkeypatch, caplog):
    def row(entity, context):
        fields = {"relation": "r", "template": "XXX?", "entity": entity, "context": context}
        return Example(id=entity, format=Format.EXTRACTIVE, question="", answers=("x",), **fields)

    rows = [row("Ann", "She met BO."), row("Bo", "Bo met Ann and Cy."), row("Cy", "Cy met Bo.")]
    for seed in range(5):
        assert [e.question for e in challenge.challenge_set(rows.__iter__, seed)] == ["Cy?", "Ann?"]
    assert "1 positives get no challenge row" in caplog.text
    monkeypatch.setattr(challenge, "_MOST_ENTITIES", 4)
    many = [row(f"e{number}x", "text") for number in range(100)]
    assert len({e.entity for e in challenge.challenge_set(many.__iter__, 0)}) == 4


@pytest.mark.parametrize("split", SPLITS)
def test_uwre_plus_replaces_half_of_the_negatives(built, split):
    before, after = read(built, "uwre_entity", split), read(built, "uwre_plus", split)
    changed = [(old, new) for old, new in zip(before, after, strict=True) if old != new]
    assert len({new.id for _, new in changed}) == sum(map(is_negative, before)) // 2
    assert all(is_negative(old) and new.id.endswith("challenge") for old, new in changed)
    assert {new.entity for _, new in changed} <= {example.entity for example in before}


@given(st.integers(0, 50), st.integers(0, 50), st.integers(0, 9))
def test_samples_are_exact_and_nested(size, total, seed):
    small, large = choose(size, total, seed), choose(size + 3, total, seed)
    assert small.sum() == min(size, total)
    assert large[small].all()


def test_amounts_stop_at_the_first_that_holds_all_rows(sources, data_dir, monkeypatch):
    monkeypatch.setattr(build, "AMOUNTS", {"1k": 100, "10k": 5000, "100k": 9000})
    Builder(data_dir=data_dir).build(sources / "uwre.tsv", sources)
    for prefix, whole in (("uwre", "uwre_entity"), ("uwre_plus", "uwre_plus")):
        everything, some = read(data_dir, whole, "train"), read(data_dir, f"{prefix}_1k", "train")
        assert len(set(some) & set(everything)) == 100
        assert some != everything[:100]
        assert read(data_dir, f"{prefix}_10k", "train") == everything
        with pytest.raises(UserError, match="run `uqa relations build"):
            read(data_dir, f"{prefix}_100k", "train")


def test_squad_and_uwre_mix_in_proportion_to_size():
    assert mixtures.members("squad_and_uwre_plus_1m") == ["squad_negatives", "uwre_plus_1m"]
    assert Selection(names=["squad_and_uwre_1k"]).default_temperature() == 1
    assert Selection(names=["unifiedqa_v2"]).default_temperature() is None


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("r\tWho is XXX?\tAnn", "line 2: expected a relation, a template"),
        ("r\tWho?\tAnn\tAnn is.", r"line 2: the template 'Who\?' has no XXX"),
        ("r\tWho is XXX?\tBo\tBo is.", "a split by relation needs 3 different ones"),
    ],
)
def test_a_bad_file_is_named(sources, tmp_path, data_dir, line, message):
    (tmp_path / "bad.tsv").write_text(f"r\tWho is XXX?\tAnn\tAnn is.\n{line}\n")
    with pytest.raises(UserError, match=message):
        Builder(data_dir=data_dir).build(epath.Path(tmp_path / "bad.tsv"), sources)


def test_a_failed_build_leaves_the_earlier_one(built, sources, tmp_path):
    data_dir = epath.Path(shutil.copytree(built, tmp_path / "data"))
    (tmp_path / "empty.tsv").touch()
    for uwre in (tmp_path / "empty.tsv", sources):
        with pytest.raises(UserError):
            Builder(data_dir=data_dir).build(epath.Path(uwre), sources)
        assert read(data_dir, "uwre_plus", "test") == read(built, "uwre_plus", "test")
    assert sorted(os.listdir(data_dir)) == sorted(os.listdir(built))


def test_prepare_points_to_the_command_that_builds(data_dir):
    with pytest.raises(UserError, match="made by `uqa relations build`"):
        preparation.prepare(cards.card("uwre_plus"), data_dir)


def test_real_rows(samples, data_dir):
    data = epath.Path(samples / "data")
    Builder(data_dir=data_dir).build(data / "uwre/relation_splits/train.0", data / "squad1_1")
    rows = [row for split in SPLITS for row in read(data_dir, "uwre_relation", split)]
    assert (len(rows), sum(map(is_negative, rows))) == (2520, 1258)
    assert sum("\t" in row.answers[0] for row in rows) == 37
    marked = read(data_dir, "squad_no_answer_found", "train")
    assert all(row.context.startswith(row.answers[0], row.answer_start) for row in marked)
    named = read(data_dir, "squad_other_names", "train")
    assert len(named) == 2 * sum(map(is_negative, named)) > 50
    assert all(row.context.startswith(row.answers[0], row.answer_start) for row in named[::2])


def test_a_name_is_swapped_for_one_that_the_sentence_lacks():
    text = "It rained. Zoë Ash owns a cat. Bo owns an owl."
    asked = [("What does Zoë Ash own?", "cat"), ("What has Bo?", "owl"), ("Did It rain?", "owl")]
    rows = [
        Example(
            id=question,
            format=Format.EXTRACTIVE,
            question=question,
            context=text,
            answers=(answer,),
            answer_start=text.index(answer),
        )
        for question, answer in asked
    ]
    assert [
        (x.question, x.context, *x.answers) for x in with_other_names(lambda: iter(rows), 0)
    ] == [
        ("What does Zoë Ash own?", "Zoë Ash owns a cat.", "cat"),
        ("What does Bo own?", "Zoë Ash owns a cat.", NO_ANSWER),
        ("What has Bo?", "Bo owns an owl.", "owl"),
        ("What has Zoë Ash?", "Bo owns an owl.", NO_ANSWER),
    ]
