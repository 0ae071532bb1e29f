"""Our T5 against transformers', on real weights in float32."""

import copy

import jax
import numpy as np
import pytest

from unifiedqa_v2 import UnifiedQA
from unifiedqa_v2.model.config import Execution, Lengths
from unifiedqa_v2.model.formats.huggingface.weights import their_name
from unifiedqa_v2.model.loading import open_model
from unifiedqa_v2.model.sharding import MeshShape, make_mesh
from unifiedqa_v2.model.t5 import T5
from unifiedqa_v2.qa.encoding import input_text, target_text
from unifiedqa_v2.qa.example import Example, Format
from unifiedqa_v2.training.batches import fit_shape, make_batch
from unifiedqa_v2.training.hyperparameters import Hyperparameters
from unifiedqa_v2.training.step import TrainStep
from unifiedqa_v2.training.stream import Segment

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.usefixtures("fully_optimised")

STORY = "The miller Anton mended sacks while the river Isel was dry, and sold them in Calder. "
EXAMPLES = [
    Example(id=str(n), format=Format.ABSTRACTIVE, question=q, options=o, context=c, answers=(a,))
    for n, (q, o, c, a) in enumerate(
        [
            # Longer than the 128 tokens past which relative positions share a bucket.
            ("Who mended sacks?", (), STORY * 6, "Anton"),
            ("Which is a metal?", ("wood", "cast iron", "glass"), "", "cast iron"),
            ("Was the river dry?", ("yes", "no"), STORY, "yes"),
            ("summarize: What happened?", (), STORY * 2, STORY),
            ("translate English to German: " + STORY, (), "", "Der Müller"),
        ]
    )
]
MAX_TARGET = 24


@pytest.fixture(scope="module", params=["google-t5/t5-small", "google/flan-t5-small"])
def pair(request):
    theirs = transformers.T5ForConditionalGeneration.from_pretrained(request.param).eval()
    return open_model(request.param), theirs


@pytest.fixture(scope="module")
def ours(pair):
    return UnifiedQA.load(pair[0], lengths=Lengths(512, MAX_TARGET), template="unifiedqa")


def tokens_of(stored):
    inputs = stored.vocabulary.encode([input_text(example) for example in EXAMPLES])
    targets = stored.vocabulary.encode([target_text(example.answers[0]) for example in EXAMPLES])
    return list(zip(inputs, targets, strict=True))


def run_alone(theirs, inputs, target):
    return theirs(input_ids=torch.tensor([inputs]), labels=torch.tensor([target]))


def test_packed_logits_loss_and_gradients_equal_theirs_one_by_one(pair):
    # In float64, so that the whole of the tolerance is for our own rounding.
    stored, theirs = pair[0], copy.deepcopy(pair[1]).double()
    examples = tokens_of(stored)
    rows = [examples[:2], examples[2:]]
    segments = [[Segment(*example) for example in row] for row in rows]
    batch = make_batch(segments, fit_shape([segments], length=256, microbatches=1, shards=1))
    mesh = make_mesh(MeshShape(), jax.devices()[:1])
    execution = Execution(attention="blocked")
    settings = Hyperparameters(learning_rate=0, dropout_rate=0, z_loss=0, decay_rate=0.8)
    step = TrainStep(stored.config, execution, settings, mesh)
    packed = jax.tree.map(lambda array: array[0], batch)

    @jax.jit
    def run(weights):
        logits = T5(stored.config, weights, execution)(packed.inputs, packed.targets)
        return logits, *step.loss_and_gradients(weights, batch, jax.random.key(0))

    logits, loss, gradients, _ = jax.device_get(run(stored.load(mesh)))

    in_pack_order = [example for row in packed.row_ids.ravel() for example in rows[row]]
    outputs = [run_alone(theirs, *example) for example in in_pack_order]
    expected = torch.cat([output.logits[0] for output in outputs]).detach().numpy()
    real = logits[packed.targets.decoder_segment_ids > 0]
    assert np.abs(real - expected).max() < 1e-4 * np.abs(expected).max()

    their_loss = sum(output.loss * output.logits.shape[1] for output in outputs) / len(expected)
    assert loss == pytest.approx(their_loss.item(), rel=1e-5)
    their_loss.backward()
    parameters = dict(theirs.named_parameters())
    assert len(parameters) == len(gradients)
    for name, gradient in gradients.items():
        wanted = parameters[their_name(name)].grad.numpy()
        wanted = wanted if name == "token_embedder/embedding" else wanted.T
        assert np.linalg.norm(gradient - wanted) < 1e-4 * np.linalg.norm(wanted), name


def test_greedy_text_equals_theirs(pair, ours):
    stored, theirs = pair
    expected = [
        theirs.generate(torch.tensor([inputs]), max_new_tokens=MAX_TARGET)[0].tolist()
        for inputs, _ in tokens_of(stored)
    ]
    generated = [result.text for result in ours.generate(EXAMPLES)]
    assert generated == [stored.vocabulary.decode(tokens) for tokens in expected]
    # The cache has had to grow, and some rows have ended before others.
    assert min(map(len, expected)) < max(map(len, expected)) > 17


def test_beam_search_gives_their_best_answers_in_their_order(pair, ours):
    stored, theirs = pair
    open_questions = [0, 3, 4]
    answers = ours.answer_batch([EXAMPLES[n] for n in open_questions], best=3)
    for number, answer in zip(open_questions, answers, strict=True):
        inputs = torch.tensor([tokens_of(stored)[number][0]])
        beams = theirs.generate(
            inputs, max_new_tokens=MAX_TARGET, num_beams=3, num_return_sequences=3
        )
        expected = [stored.vocabulary.decode(tokens) for tokens in beams.tolist()]
        found = [one.generated for one in (answer, *answer.alternatives)]
        # Beams that differ only in spelling are one answer.
        distinct = {"".join(text.lower().split()): text for text in reversed(expected)}
        assert found == [text for text in dict.fromkeys(expected) if text in distinct.values()]


def test_option_likelihoods_equal_theirs(pair, ours):
    stored, theirs = pair
    for example, scores in zip(EXAMPLES, ours.score_options(EXAMPLES), strict=True):
        [inputs] = stored.vocabulary.encode([input_text(example)])
        options = stored.vocabulary.encode([target_text(option) for option in example.options])
        expected = [-run_alone(theirs, inputs, o).loss.item() * len(o) for o in options]
        assert scores == pytest.approx(expected, rel=1e-4, abs=1e-4)
