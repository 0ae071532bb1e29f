import dataclasses
import itertools

import flax.linen as nn
import jax
import numpy as np
import pytest
from etils import epath
from hypothesis import example, given
from hypothesis import strategies as st

from tests import fuzzing, support
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import NO_ANSWER, NO_ANSWER_FOUND, Example, Format
from unifiedqa_v2.relations.models import features
from unifiedqa_v2.relations.models.config import READERS
from unifiedqa_v2.relations.models.fastqa import word_in_question
from unifiedqa_v2.relations.models.layers import BiLSTM, Dropout, Embedding, dense
from unifiedqa_v2.relations.models.pieces import PiecedWords
from unifiedqa_v2.relations.models.reader import make_network, point, random_weights
from unifiedqa_v2.relations.models.spans import Pointers, best_span
from unifiedqa_v2.relations.models.stored_words import stored_words
from unifiedqa_v2.relations.models.words import Words, files_fingerprint
from unifiedqa_v2.storage.run_folder import RunFolder

WORDS = Words.from_texts(["who has a red cat ? ann"] * 2, most=32, size=16)
PAIRS = [("Who has a cat?", "Ann has a red Cat."), ("Who?", "Zoë"), ("", "a cat"), ("Who?", "")]
jitted_point = jax.jit(point, static_argnums=0)


def config_of(reader, *files):
    return support.reader_config(reader, *files).model


def inputs_of(pairs, config, rows):
    batch = [next(features.windows(*pair, config)) for pair in pairs]
    return features.make_inputs(batch, rows, WORDS, config)


def weights_of(network):
    rng = np.random.default_rng(0)
    shapes = random_weights.eval_shape(network, 0)
    return {name: rng.normal(0, 0.3, x.shape).astype("float32") for name, x in shapes.items()}


@pytest.mark.parametrize("reader", READERS)
def test_a_reader_computes_what_plain_pytorch_does(reader, reader_gin):
    import torch

    from benchmarks.peers import torch_readers

    config = config_of(reader, reader_gin)
    network = make_network(config, WORDS)
    weights, inputs = weights_of(network), inputs_of(PAIRS, config, rows=5)
    starts, joint = jax.device_get(jitted_point(network, weights, inputs, WORDS.vectors))
    peer = (torch_readers.FastQA if reader == "fastqa" else torch_readers.BiDAF)(weights, 0)
    first_row = jax.tree.map(lambda array: torch.tensor(array[:1]), inputs)
    for candidate, end in [(0, 0), (1, 4), (3, 6)]:
        loss = peer(first_row, torch.tensor([int(starts[0, candidate])]), torch.tensor([end]))
        assert -joint[0, candidate, end] == pytest.approx(loss.item(), rel=1e-5)


@pytest.mark.parametrize("reader", READERS)
def test_padding_changes_nothing(reader, reader_gin):
    config = config_of(reader, reader_gin)
    network = make_network(config, WORDS)
    weights = weights_of(network)
    # The first pair fills these lengths exactly.
    length = 6 + (config.abstention == "token")
    tight = dataclasses.replace(config, context_lengths=(length, 99), question_length=5)
    alone = jitted_point(network, weights, inputs_of(PAIRS[:1], tight, 1), WORDS.vectors)

    inputs = inputs_of(PAIRS, config, rows=5)
    for text in inputs[:2]:
        text.words[~text.mask], text.spellings[~text.mask] = 3, 77
    padded = jitted_point(network, weights, inputs, WORDS.vectors)
    starts = alone.starts_BK.shape[1]
    np.testing.assert_array_equal(padded.starts_BK[0, :starts], alone.starts_BK[0])
    np.testing.assert_allclose(padded.joint_BKT[0, :starts, :7], alone.joint_BKT[0], rtol=1e-5)
    assert np.exp(padded.joint_BKT[0, :, 7:]).max() == 0
    assert not np.isnan(padded.joint_BKT).any()
    if reader != "fastqa":
        assert np.exp(padded.joint_BKT[0]).sum() == pytest.approx(1, rel=1e-5)


@pytest.mark.parametrize(("longest", "zero_is_a_word"), [(None, False), (None, True), (3, True)])
def test_the_best_span_is_that_of_brute_force(longest, zero_is_a_word):
    rng = np.random.default_rng(0)
    joint = rng.normal(size=(300, 7, 7)).astype("float32")
    # In any order, as FastQA's beams are.
    starts = rng.permuted(np.tile(np.arange(7), (300, 1)), axis=1)
    pointers = Pointers(starts, np.take_along_axis(joint, starts[..., None], 1))
    best = jax.device_get(
        jax.jit(best_span, static_argnums=(1, 2))(pointers, longest, zero_is_a_word)
    )
    spans = [(0, 0), *itertools.combinations_with_replacement(range(1 - zero_is_a_word, 7), 2)]
    spans = [(first, last) for first, last in spans if last - first < (longest or 7)]
    for row, start, end, score in zip(joint, *best, strict=True):
        assert (start, end) == max(spans, key=row.__getitem__)
        assert score == row[start, end]


def test_a_span_must_exceed_the_bias():
    pointers = Pointers(np.arange(3)[None], np.zeros((1, 3, 3)))
    assert jax.jit(best_span, static_argnums=(1, 2))(pointers, None, False).start == 0


@pytest.mark.parametrize("zero_is_a_word", [False, True])
def test_a_reader_that_is_unsure_where_the_answer_is_still_answers(zero_is_a_word):
    chances = np.log([[0.4, 0.25, 0.2, 0.15], [0.55, 0.43, 0.01, 0.01]])
    pointers = Pointers(np.tile(np.arange(4), (2, 1)), chances[:, :, None] + chances[:, None])
    search = jax.jit(best_span, static_argnums=(1, 2, 3))
    assert search(pointers, None, zero_is_a_word, False).start.tolist() == [0, 0]
    assert search(pointers, None, zero_is_a_word, True).start.tolist() == [1, 0]


def test_mixed_layers_agree_with_float32():
    x = np.random.default_rng(0).normal(size=(50, 99, 3)).astype("float32")
    weights = {"params": {"kernel": x[0, :3], "bias": x[1, 0]}}
    exact, narrow = (jax.jit(dense(3, mixed).apply)(weights, x) for mixed in (False, True))
    assert 0 < np.abs(exact - narrow).max() < 0.05
    layer = Dropout(0.25, deterministic=False, mixed=True)
    kept = np.array(jax.jit(layer.apply)({}, x, rngs={"dropout": jax.random.key(0)}))
    assert (kept == 0).mean() == pytest.approx(0.25, abs=0.02)
    np.testing.assert_allclose(kept[kept != 0], x[kept != 0] / 0.75, rtol=1e-6)


def test_any_word_has_a_vector_from_a_t5(tmp_path, config):
    model = support.random_model(support.TOY_CONFIG)
    words = PiecedWords.from_t5(model, config.word_size)
    window = next(features.windows("", "two owl", config))
    text = features.make_inputs([window], 1, words, config).context
    layer = Embedding(config, words.learnt_rows)
    shapes = jax.eval_shape(layer.init, jax.random.key(0), text, words.vectors)
    weights = jax.tree.map(lambda x: np.ones(x.shape, "float32"), shapes)
    found = np.array(jax.jit(layer.apply)(weights, text, words.vectors))[0, :3, : config.word_size]
    # The bare space before "ow" does not count.
    pieces = map(model.vocabulary.processor.piece_to_id, (["▁t", "wo"], ["ow", "l"]))
    expected = [words.vectors[own].mean(0) for own in pieces]
    np.testing.assert_allclose(found, [np.ones(config.word_size), *expected], atol=1e-6)
    assert (np.diff(words.vectors.var(0)) < 0).all()

    for name, content in words.files().items():
        (tmp_path / name).write_bytes(content)
    manifest = {"vectors_from": "toy", "vocabulary": files_fingerprint(words.files())}
    again = stored_words(RunFolder(epath.Path(tmp_path)), manifest)
    np.testing.assert_array_equal(again.numbers(["tac"]), words.numbers(["tac"]))
    np.testing.assert_array_equal(again.vectors, words.vectors)
    with pytest.raises(UserError, match="WORD_SIZE is 9999, but"):
        PiecedWords.from_t5(model, 9999)


def test_a_negative_trains_on_the_window_most_like_its_question(config):
    context = " ".join(["dust"] * 90 + ["owls hunt"])
    window, gold = features.training_window("Do owls hunt?", context, (0, 0), config)
    assert (window.words[-2:], gold) == (["owls", "hunt"], (0, 0))
    papers = dataclasses.replace(config, abstains_against="best_span")
    window, _ = features.training_window("Do owls hunt?", context, (0, 0), papers)
    assert window.offsets[0][0] == 0


def test_the_lstm_is_that_of_flax():
    rng = np.random.default_rng(0)
    x, lengths = rng.normal(size=(2, 5, 3)), np.array([5, 2])
    mask = np.arange(5) < lengths[:, None]
    kernel, recurrent = rng.normal(size=(3, 2, 4, 2)), rng.normal(size=(2, 2, 4, 2))
    dense = {"kernel": kernel.reshape(3, 16), "bias": np.zeros(16)}
    weights = {"Dense_0": dense, "recurrent": recurrent.reshape(2, 2, 8)}
    ours = jax.jit(BiLSTM(2).apply)({"params": weights}, x, mask)

    def cell(side):
        gates = {f"i{name}": {"kernel": kernel[:, side, n]} for n, name in enumerate("ifgo")}
        for n, name in enumerate("ifgo"):
            bias = np.full(2, float(name == "f"))
            gates[f"h{name}"] = {"kernel": recurrent[side, :, n], "bias": bias}
        return {"cell": gates}

    layer = nn.Bidirectional(nn.RNN(nn.LSTMCell(2)), nn.RNN(nn.LSTMCell(2)))
    weights = {"forward_rnn": cell(0), "backward_rnn": cell(1)}
    theirs = jax.jit(layer.apply)({"params": weights}, x, seq_lengths=lengths)
    np.testing.assert_allclose(np.array(ours)[mask], np.array(theirs)[mask], atol=1e-5)


def test_both_word_in_question_features(reader_gin):
    inputs = inputs_of(PAIRS[:1], config_of("fastqa", reader_gin), 1)
    question, context = (30 * np.eye(32)[text.words] for text in inputs[:2])
    binary, weighted = np.array(jax.jit(word_in_question)(inputs, question, context))[0, :7].T
    assert binary.tolist() == [0, 0, 1, 1, 0, 1, 0]
    # "Who" and "?" match no word, so they spread evenly.
    np.testing.assert_allclose(weighted, binary + 2 / 7, rtol=1e-5)


def test_glove_vectors_are_used_as_they_are(tmp_path, reader_gin):
    (tmp_path / "glove.txt").write_text("cat 1 2\nAnn 3 4.5\n. . . 5 6\nred 7 8\n")
    words = Words.from_glove(str(tmp_path / "glove.txt"), most=3, size=2)
    assert words.words[2:] == ["cat", "Ann", ". . ."]
    config = dataclasses.replace(config_of("bidaf", reader_gin), word_size=2)
    window = next(features.windows("", "Ann Cat red", config))
    text = features.make_inputs([window], 1, words, config).context
    layer = Embedding(config, words.learnt_rows)
    shapes = jax.eval_shape(layer.init, jax.random.key(0), text, words.vectors)
    weights = jax.tree.map(lambda x: np.arange(x.size, dtype="float32").reshape(x.shape), shapes)
    vectors = np.array(jax.jit(layer.apply)(weights, text, words.vectors))[0, :4, :2]
    assert vectors.tolist() == [[2, 3], [3, 4.5], [1, 2], [0, 1]]
    assert words.number(NO_ANSWER_FOUND) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a 1 2 3\n", "line 1: expected a word and 2 numbers"),
        ("a 1 2\nb 1\n", "line 2"),
        ("a 1 x\n", "line 1"),
        ("a 1 nan\n", "line 1"),
        ("", "no vectors"),
    ],
)
def test_a_bad_glove_file_is_named(tmp_path, text, message):
    (tmp_path / "glove.txt").write_text(text)
    with pytest.raises(UserError, match=f"glove.txt.*{message}"):
        Words.from_glove(str(tmp_path / "glove.txt"), most=9, size=2)


@pytest.mark.filterwarnings("error")
@given(fuzzing.changed_bytes(b"cat 1 2e3\nAnn -3 4.5\n. . . 5 6e37\n"))
@example(b"cat 1 1e99")
def test_a_damaged_glove_file_gives_vectors_or_one_clear_line(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "damaged-glove.txt"
    path.write_bytes(content)
    with fuzzing.refused_clearly(path):
        words = Words.from_glove(str(path), most=9, size=2)
        assert words.vectors.shape == (len(words.words) - 2, 2)
        assert np.isfinite(words.vectors).all()


@pytest.fixture(scope="module")
def config(reader_gin):
    return config_of("bidaf", reader_gin)


@given(size=st.integers(1, 120), data=st.data())
def test_windows_cover_a_long_text_and_keep_the_answer(config, size, data):
    words = [f"w{number}" for number in range(size)]
    context = "  ".join(words)
    assert {w for part in features.windows("", context, config) for w in part.words} == {*words}
    first = data.draw(st.integers(0, size - 1))
    answer = words[first : first + data.draw(st.integers(1, 15))]
    gold = features.find(" ".join(answer), context)
    window, (start, end) = features.training_window("", context, gold, config)
    assert window.words[start - 1 : end] == answer


@pytest.mark.parametrize(
    ("answer", "start", "offsets"),
    [
        ("Ann", -1, (7, 10)),
        ("Ann", 23, (23, 26)),
        ("nni", -1, (1, 4)),
        ("Bo\tAnn", -1, (7, 17)),
        ("Annie\tBo", -1, (0, 5)),
        (NO_ANSWER, -1, (0, 0)),
        ("Cy", -1, None),
    ],
)
def test_gold_offsets(answer, start, offsets):
    fields = {"context": "Annie, Ann and Bo, not Ann", "answers": (answer,), "answer_start": start}
    example = Example(id="0", format=Format.EXTRACTIVE, question="", **fields)
    assert features.gold_offsets(example) == offsets
