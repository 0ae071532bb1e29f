"""Each side loads what the other saves, and has the same logits."""

import jax
import numpy as np
import pytest

from tests import support
from tests.under_t5x.common import ORIGINAL, export_random, mesh, repacked
from unifiedqa_v2.model.config import Execution
from unifiedqa_v2.model.loading import open_model
from unifiedqa_v2.model.t5 import T5


class TheirModel:
    """t5x's model and checkpointers, without gin, on one packed row."""

    def __init__(self, config, batches):
        import seqio
        from t5x import adafactor, models, partitioning, utils
        from t5x.examples.t5 import network

        fields = network.T5Config.__dataclass_fields__
        sizes = {name: value for name, value in vars(config).items() if name in fields}
        vocabulary = seqio.PassThroughVocabulary(config.vocab_size)
        self.model = models.EncoderDecoderModel(
            network.Transformer(network.T5Config(**sizes)),
            vocabulary,
            vocabulary,
            adafactor.Adafactor(),
        )
        self.batch = {name: rows[:1] for name, rows in batches[0].items()}
        self.partitioner = partitioning.PjitPartitioner(num_partitions=1)
        self.initializer = utils.TrainStateInitializer(
            self.model.optimizer_def,
            self.model.get_initial_variables,
            {name: rows.shape for name, rows in self.batch.items()},
            self.partitioner,
        )

    def checkpointer(self, folder, layout="orbax"):
        from t5x import checkpoints

        state = self.initializer.global_train_state_shape
        if layout == "msgpack":
            return checkpoints.Checkpointer(state, self.partitioner, str(folder))
        return checkpoints.OrbaxCheckpointManagerInterface(str(folder), state, self.partitioner)

    def assert_same_logits(self, state, stored):
        theirs = jax.jit(self.model._compute_logits)(state.params, self.batch)
        theirs = theirs[self.batch["decoder_segment_ids"] > 0]
        batch = jax.tree.map(lambda array: array[0], repacked([self.batch])[0])
        forward = jax.jit(lambda w: T5(stored.config, w, Execution())(batch.inputs, batch.targets))
        ours = forward(stored.load(mesh()))[batch.targets.decoder_segment_ids > 0]
        print(f"logits within {np.abs(ours - theirs).max():.1e}")
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4)


@pytest.fixture(
    scope="module", params=[ORIGINAL, support.gated(ORIGINAL)], ids=["original", "gated"]
)
def pair(request, batches):
    return request.param, TheirModel(request.param, batches)


def test_t5x_restores_an_export_with_its_optimiser_and_has_our_logits(pair, tmp_path):
    config, theirs = pair
    folder = export_random(config, tmp_path / "export")
    state = theirs.checkpointer(folder).restore(path=str(folder / "checkpoint_0"))
    expected = theirs.initializer.global_train_state_shape
    assert jax.tree.map(np.shape, state.state_dict()) == jax.tree.map(
        np.shape, expected.state_dict()
    )
    theirs.assert_same_logits(state, open_model(folder))


@pytest.mark.parametrize("layout", ["msgpack", "orbax"])
def test_we_load_what_t5x_saves_and_have_its_logits(pair, layout, tmp_path):
    config, theirs = pair
    state = theirs.initializer.from_scratch(jax.random.PRNGKey(1))
    checkpointer = theirs.checkpointer(tmp_path, layout)
    checkpointer.save(state)
    if layout == "orbax":
        checkpointer.close()
    (tmp_path / "spiece.model").write_bytes(support.toy_vocabulary())
    stored = open_model(tmp_path)
    assert stored.config == config
    theirs.assert_same_logits(state, stored)
