"""The seqio and TFDS interface, used as another project would use it."""

import collections
import io
import os
import shutil
import subprocess
import sys
from unittest import mock

import pytest
import sentencepiece
import seqio
import tensorflow as tf
import tensorflow_datasets as tfds
from etils import epath
from huggingface_hub.errors import LocalEntryNotFoundError

from unifiedqa_v2 import tasks
from unifiedqa_v2.datasets import cards, mixtures, prepared
from unifiedqa_v2.datasets.interop.vocabulary import LazyVocabulary
from unifiedqa_v2.errors import Outage, UserError
from unifiedqa_v2.qa.encoding import input_text, target_text
from unifiedqa_v2.qa.example import NO_ANSWER, Example, Format

LENGTHS = {"inputs": 64, "targets": 16}
MANY = 2 * prepared.BLOCK_SIZE + 500


def example(id, answers, **fields):
    defaults = {"format": Format.ABSTRACTIVE, "question": f"Who's {id}?"}
    return Example(id=str(id), answers=answers, **defaults | fields)


def choice(id, answers):
    return example(id, answers, options=("tin", "lead", "zinc"), format=Format.MULTIPLE_CHOICE)


SQUAD2 = [
    example(0, ("ÉCOLE's 'door'", "door"), context="naïve 日本 {x}\u00a0\n ﬁne\0", title="A_b"),
    example(1, (NO_ANSWER,), context="<extra_id_0> </s>", spaced=False),
    example(2, ()),
]
DATA = {
    ("squad2", "validation"): SQUAD2,
    ("narrativeqa", "train"): [example(0, ("a", "b")), example(1, ()), example(2, ("c", "d"))],
    ("drop", "train"): [example(0, ("Ann\tBo", "2"))],
    ("drop", "validation"): [example(0, ("Ann\tBo", "2"))],
    ("boolq", "train"): [example(n, ("yes",)) for n in range(MANY)],
    ("boolq", "test"): [example(0, ())],
    ("mmlu", "test"): [*(choice(n, ("tin",)) for n in range(4)), choice(4, ())],
}


@pytest.fixture(scope="module", autouse=True)
def data_dir(tmp_path_factory):
    folder = epath.Path(tmp_path_factory.mktemp("data"))
    for (task, split), examples in DATA.items():
        prepared.write(task, split, folder, examples)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UQA_DATA_DIR", str(folder))
        yield folder


@pytest.fixture
def own_cards(tmp_path, monkeypatch):
    (tmp_path / "mixtures.toml").write_text('few = ["narrativeqa", "drop", "boolq"]')
    monkeypatch.setenv("UQA_CARDS", str(tmp_path))
    return tmp_path


def rows(name, split, shuffle=False, **options):
    task = seqio.get_mixture_or_task(name)
    return list(task.get_dataset(LENGTHS, split, shuffle=shuffle, **options).as_numpy_iterator())


def test_importing_registers_everything_with_no_network_data_or_model(tmp_path):
    (tmp_path / "mine.toml").write_text('extends = "boolq"')
    program = """
import os, sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(9))
import tensorflow as tf
hidden = []
tf.config.set_visible_devices = lambda devices, kind: hidden.append((devices, kind))
import seqio, unifiedqa_v2.tasks
assert hidden == [([], "GPU"), ([], "TPU")]
print(*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names())
"""
    empty = {name: str(tmp_path / "empty") for name in ("UQA_DATA_DIR", "HF_HOME")}
    environment = os.environ | empty | {"UQA_CARDS": str(tmp_path)}
    names = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    expected = {f"uqa_{name}" for name in [*cards.catalogue(), "mine"]} | set(mixtures.catalogue())
    assert set(names.split()) == expected
    assert not (tmp_path / "empty").exists()


def test_the_default_mixture_has_27_equal_rates():
    mixture = seqio.get_mixture_or_task("unifiedqa_v2")
    assert [mixture.get_rate(task) for task in mixture.tasks] == [1.0] * 27


def test_relation_tasks_mix_by_size_and_report_levys_scores(data_dir):
    for task, size in (("squad_negatives", 3), ("uwre_1k", 1)):
        prepared.write(task, "train", data_dir, [example(n, ("a",)) for n in range(size)])
    mixture = seqio.get_mixture_or_task("squad_and_uwre_1k")
    assert [mixture.get_rate(task) for task in mixture.tasks] == pytest.approx([0.75, 0.25])
    targets = [{"answers": [gold]} for gold in ("tin", NO_ANSWER, NO_ANSWER)]
    levy_scores = seqio.get_mixture_or_task("uqa_uwre_relation").predict_metric_fns[-1]
    scores = levy_scores(targets, ["tin", "lead", "⁇ no answer>"])
    assert (scores["levy_precision"], scores["levy_recall"]) == (50, 100)


def test_tokens_are_sentencepiece_on_the_one_encoding():
    vocabulary = tasks.DEFAULT_VOCABULARY
    model = sentencepiece.SentencePieceProcessor(vocabulary.sentencepiece_model_file)
    assert vocabulary.vocab_size == 32_100
    for row, source in zip(rows("uqa_squad2", "validation"), SQUAD2, strict=True):
        target = target_text(source.answers[0]) if source.answers else ""
        assert row["inputs"].tolist() == [*model.encode(input_text(source)), 1]
        assert row["targets"].tolist() == [*model.encode(target), 1]


def test_long_text_is_cut_at_the_end_and_keeps_its_end_token():
    task = seqio.get_mixture_or_task("uqa_squad2")
    short = task.get_dataset({"inputs": 4, "targets": 4}, "validation", shuffle=False)
    whole = rows("uqa_squad2", "validation")[0]["inputs"]
    assert next(short.as_numpy_iterator())["inputs"].tolist() == [*whole[:3], 1]


@pytest.mark.parametrize(
    ("name", "targets"), [("uqa_narrativeqa", [b"a", b"b", b"c", b"d"]), ("uqa_drop", [b"ann, bo"])]
)
def test_training_rows_follow_the_card_and_skip_unlabelled_questions(name, targets):
    assert [row["targets_pretokenized"] for row in rows(name, "train")] == targets
    assert seqio.get_mixture_or_task(name).num_input_examples("train") == len(targets)


def test_shards_divide_the_data_and_a_seed_fixes_the_order():
    def ids(index, seed):
        shard = seqio.ShardInfo(index, 3)
        return [int(r["id"]) for r in rows("uqa_boolq", "train", True, seed=seed, shard_info=shard)]

    shards = [ids(index, seed=1) for index in range(3)]
    assert sorted(id for shard in shards for id in shard) == list(range(MANY))
    assert shards[0] == ids(0, seed=1) != ids(0, seed=2)
    assert {id // prepared.BLOCK_SIZE for id in shards[0][:50]} == {0, 1, 2}


def test_mixed_and_packed_with_another_projects_task(tmp_path):
    def theirs(split, shuffle_files, seed=None):
        return tf.data.Dataset.from_tensors(
            {"inputs": "translate: cat", "targets": "Katze"}
        ).repeat(2)

    # Their own copy of the same vocabulary, under another path.
    path = shutil.copy(tasks.DEFAULT_VOCABULARY.sentencepiece_model_file, tmp_path / "theirs")
    vocabulary = seqio.SentencePieceVocabulary(str(path), extra_ids=100)
    seqio.TaskRegistry.add(
        "their_task",
        seqio.FunctionDataSource(theirs, ["train"]),
        tasks.output_features(vocabulary),
        [seqio.preprocessors.tokenize, seqio.preprocessors.append_eos],
    )
    seqio.MixtureRegistry.add("their_mixture", ["their_task", "uqa_boolq"], 1.0)

    def batch():
        converter, shard = seqio.EncDecFeatureConverter(pack=True), seqio.ShardInfo(1, 2)
        options = {"shuffle": True, "num_epochs": None, "seed": 0, "batch_size": 8}
        data = seqio.get_dataset("their_mixture", LENGTHS, converter, **options, shard_info=shard)
        return next(data.as_numpy_iterator())["decoder_target_tokens"].ravel().tolist()

    tokens = batch()
    assert set(tokens) == {0, 1, *vocabulary.encode("Katze"), *vocabulary.encode("yes")}
    assert tokens == batch()


@pytest.fixture
def small_vocabulary_file(tmp_path):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["who's ann, bo?"]),
        model_writer=model,
        model_type="char",
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
        minloglevel=2,
    )
    (tmp_path / "small.model").write_bytes(model.getvalue())
    return str(tmp_path / "small.model")


def test_another_vocabulary(small_vocabulary_file):
    vocabulary = seqio.SentencePieceVocabulary(small_vocabulary_file)
    tasks.add_catalogue("small_", vocabulary)
    [row] = rows("small_drop", "train")
    assert row["targets"].tolist() == [*vocabulary.encode("ann, bo"), 1]
    assert len(row["targets"]) == 9
    features = seqio.get_mixture_or_task("small_unifiedqa_v1").output_features
    assert features["inputs"].vocabulary is vocabulary
    assert vocabulary != tasks.DEFAULT_VOCABULARY


def test_a_cached_vocabulary_needs_no_network(monkeypatch):
    path = tasks.DEFAULT_VOCABULARY.sentencepiece_model_file
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    assert LazyVocabulary().sentencepiece_model_file == path


def test_the_vocabulary_is_retried_through_an_outage_of_the_hub(monkeypatch):
    download = mock.Mock(side_effect=LocalEntryNotFoundError("no connection"))
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *file: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setenv("UQA_RETRY_SECONDS", "0.01")
    with pytest.raises(Outage, match=r"spiece\.model: no connection"):
        LazyVocabulary().encode("a")
    assert download.call_count == 2


def test_the_default_vocabulary_can_come_from_the_environment(small_vocabulary_file, monkeypatch):
    monkeypatch.setenv("UQA_VOCABULARY", small_vocabulary_file)
    assert LazyVocabulary() == seqio.SentencePieceVocabulary(small_vocabulary_file, 100)


@pytest.mark.parametrize(
    ("name", "split", "predictions", "expected"),
    [
        ("uqa_squad2", "validation", ["door", "<no answer>", "x"], {"squad2_f1": 100}),
        ("uqa_drop", "validation", ["ann, bo"], {"drop_f1_paper": 100}),
        ("uqa_mmlu", "eval", ["tin", "(a)", "lead", "?", "x"], {"choice": 50, "choice_paper": 75}),
        ("uqa_boolq", "test", ["yes"], {}),
    ],
)
def test_the_evaluator_scores_labelled_rows_on_all_answers(name, split, predictions, expected):
    evaluator = seqio.Evaluator(name, seqio.EncDecFeatureConverter(pack=False), eval_split=split)

    def predict(dataset, model_feature_shapes=None):
        vocabulary = tasks.DEFAULT_VOCABULARY
        tokens = [vocabulary.encode(predictions[index]) for index, _ in dataset]
        return [(index, [*ids, *[0] * (16 - len(ids))]) for index, ids in enumerate(tokens)]

    model_fns = {seqio.metrics.ModelOutputType.PREDICTION: predict}
    metrics, _ = evaluator.evaluate(compute_metrics=True, step=0, model_fns=model_fns)
    scores = metrics.result()[name]
    assert scores.items() >= expected.items()
    assert bool(scores) == bool(expected)


def test_rates_by_size_and_leaving_out(own_cards):
    proportional = tasks.add_mixture("by_size", "few", without=["boolq"], temperature=1)
    shares = {task.name: proportional.get_rate(task) for task in proportional.tasks}
    assert shares == pytest.approx({"uqa_narrativeqa": 4 / 5, "uqa_drop": 1 / 5})
    drawn = proportional.get_dataset(LENGTHS, seed=0, copy_pretokenized=True).take(1000)
    counts = collections.Counter(row["targets_pretokenized"] for row in drawn.as_numpy_iterator())
    assert 150 < counts[b"ann, bo"] < 250

    softened = tasks.add_mixture("softened", "few", without=["boolq"], temperature=2)
    assert softened.get_rate(seqio.TaskRegistry.get("uqa_drop")) == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("unifiedqa_v1", "run `uqa prepare ai2_science"),
        ("unifiedqa_out_of_domain", "no train split"),
    ],
)
def test_a_mixture_never_trains_on_fewer_tasks_than_it_names(name, message):
    with pytest.raises(UserError, match=message):
        seqio.get_mixture_or_task(name).get_dataset(LENGTHS, "train")


def test_a_users_card_becomes_a_task(own_cards, tmp_path):
    (own_cards / "quiz.toml").write_text('extends = "arc_easy"')
    prepared.write("quiz", "test", epath.Path(tmp_path), [choice(0, ("zinc",))])
    tasks.add_task("their_quiz", "quiz", data_dir=tmp_path)
    [row] = rows("their_quiz", "test")
    assert row["inputs_pretokenized"] == rb"who's 0? \n (a) tin (b) lead (c) zinc"


def test_tfds_reads_prepared_data_and_slices_it():
    data, info = tfds.load("uqa_boolq", split="train[998:1002]+test", with_info=True)
    assert info.splits["train"].num_examples == MANY
    loaded = [(row["id"], row["answers"].tolist()) for row in tfds.as_numpy(data)]
    assert loaded == [*((b"%d" % n, [b"yes"]) for n in range(998, 1002)), (b"0", [])]


def test_a_tfds_builder_prepares_what_our_own_reader_reads(tmp_path):
    (tmp_path / "NQ-open.dev.jsonl").write_text('{"question": "who", "answer": ["Ann", "Bo"]}')
    builder = tfds.builder("uqa_natural_questions", data_dir=tmp_path)
    assert not builder.is_prepared()
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(manual_dir=tmp_path))
    [row] = tfds.as_numpy(builder.as_dataset("validation"))
    assert (row["question"], row["answers"].tolist()) == (b"who?", [b"Ann", b"Bo"])
    assert prepared.count("natural_questions", "validation", epath.Path(tmp_path)) == 1
