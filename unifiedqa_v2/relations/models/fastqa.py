"""FastQA (Weissenborn et al., 2017). See `layers` for the key to shapes."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from unifiedqa_v2.relations.models.config import ReaderConfig
from unifiedqa_v2.relations.models.features import Inputs
from unifiedqa_v2.relations.models.layers import BiLSTM, Embedding, Highway, dense, masked, score
from unifiedqa_v2.relations.models.spans import Pointers


class FastQA(nn.Module):
    config: ReaderConfig
    learnt_rows: int
    mixed: bool = False

    @nn.compact
    def __call__(
        self, inputs: Inputs, frozen: jax.Array, gold_starts: jax.Array | None = None
    ) -> Pointers:
        """Considers the likeliest starts, or in training, with dropout, the gold one."""
        mask_BT = inputs.context.mask
        question_BQD, context_BTD = self._encode(inputs, frozen, training=gold_starts is not None)
        weights_BQ = nn.softmax(masked(score(question_BQD, "summary"), inputs.question.mask))
        asked_B1D = weights_BQ[:, None] @ question_BQD

        shared = [context_BTD, asked_B1D, context_BTD * asked_B1D]
        start_BT = nn.log_softmax(masked(self._point(shared, "start"), mask_BT))
        if gold_starts is None:
            _, starts_BK = jax.lax.top_k(start_BT, min(self.config.start_beams, mask_BT.shape[1]))
        else:
            starts_BK = gold_starts[:, None]

        first_BK1D = jnp.take_along_axis(context_BTD, starts_BK[..., None], 1)[:, :, None]
        given = [*(x[:, None] for x in shared), first_BK1D, context_BTD[:, None] * first_BK1D]
        end_BKT = nn.log_softmax(masked(self._point(given, "end"), mask_BT[:, None]))
        return Pointers(starts_BK, jnp.take_along_axis(start_BT, starts_BK, 1)[..., None] + end_BKT)

    def _encode(self, inputs: Inputs, frozen: jax.Array, training: bool) -> list[jax.Array]:
        config, size, mixed = self.config, self.config.hidden_size, self.mixed
        embed, project = Embedding(config, self.learnt_rows, mixed), dense(size, mixed)
        highway, encode = Highway(config.highway_layers, mixed), BiLSTM(size, mixed)
        # One mask for all the words of a question and its context.
        ones = jnp.ones((len(inputs.in_question), 1, size))
        kept = nn.Dropout(config.dropout_rate, deterministic=not training)(ones)
        texts = inputs.question, inputs.context
        question_BQD, context_BTD = (kept * highway(project(embed(t, frozen))) for t in texts)

        likeness = self.param("likeness", nn.initializers.ones, (size,))
        features = (
            jnp.ones((*inputs.question.mask.shape, 2)),
            word_in_question(inputs, question_BQD * likeness, context_BTD),
        )
        return [
            jnp.tanh(
                dense(size, mixed, use_bias=False, kernel_init=_two_identities)(
                    encode(jnp.concatenate([words, feature], -1), text.mask)
                )
            )
            for words, feature, text in zip(
                (question_BQD, context_BTD), features, texts, strict=True
            )
        ]

    def _point(self, parts: Sequence[jax.Array], name: str) -> jax.Array:
        """One hidden layer over the parts, summed so that none is copied for every word."""
        first, *others = (
            dense(self.config.hidden_size, self.mixed, use_bias=index == 0, name=f"{name}_{index}")(
                part
            )
            for index, part in enumerate(parts)
        )
        return score(nn.relu(sum(others, first)), name)


def word_in_question(inputs: Inputs, question_BQD: jax.Array, context_BTD: jax.Array) -> jax.Array:
    """The binary feature, and the weighted one: each question word shares 1 out over the text."""
    similarity_BQT = jnp.einsum("bqd,btd->bqt", question_BQD, context_BTD)
    shares_BQT = nn.softmax(masked(similarity_BQT, inputs.context.mask[:, None]))
    weighted_BT = shares_BQT.sum(1, where=inputs.question.mask[..., None])
    return jnp.stack([inputs.in_question, weighted_BT], -1)


def _two_identities(_key: jax.Array, shape: Sequence[int], dtype: jnp.dtype) -> jax.Array:
    """Starts as the sum of the two directions."""
    return jnp.tile(jnp.eye(shape[1], dtype=dtype), (2, 1))
