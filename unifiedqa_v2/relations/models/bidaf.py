"""BiDAF (Seo et al., 2016), with or without the no-answer bias of Levy et al. (2017).

See `layers` for the key to shapes.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

from unifiedqa_v2.relations.models.config import ReaderConfig
from unifiedqa_v2.relations.models.features import Inputs
from unifiedqa_v2.relations.models.layers import BiLSTM, Dropout, Embedding, Highway, masked, score
from unifiedqa_v2.relations.models.spans import Pointers


class BiDAF(nn.Module):
    config: ReaderConfig
    learnt_rows: int
    mixed: bool = False

    @nn.compact
    def __call__(
        self, inputs: Inputs, frozen: jax.Array, gold_starts: jax.Array | None = None
    ) -> Pointers:
        """Considers every start, or in training, with dropout, the gold one."""
        config, mixed, mask_BT = self.config, self.mixed, inputs.context.mask
        drop = Dropout(config.dropout_rate, deterministic=gold_starts is None, mixed=mixed)
        embed = Embedding(config, self.learnt_rows, mixed)
        highway = Highway(config.highway_layers, mixed)
        encode = BiLSTM(config.hidden_size, mixed, name="contextual")
        question_BQD, context_BTD = (
            encode(drop(highway(embed(text, frozen))), text.mask)
            for text in (inputs.question, inputs.context)
        )
        attended_BTD = self._attend(context_BTD, question_BQD, mask_BT, inputs.question.mask)

        def model(x_BTD: jax.Array, name: str) -> jax.Array:
            return BiLSTM(config.hidden_size, mixed, name=name)(drop(x_BTD), mask_BT)

        def point(x_BTD: jax.Array, name: str) -> jax.Array:
            return masked(score(drop(jnp.concatenate([attended_BTD, x_BTD], -1)), name), mask_BT)

        modelled_BTD = model(model(attended_BTD, "modelling_0"), "modelling_1")
        logits = [point(modelled_BTD, "start"), point(model(modelled_BTD, "ending"), "end")]
        if config.abstention == "bias":
            bias = self.param("no_answer_bias", nn.initializers.zeros, (1,))
            column = jnp.broadcast_to(bias, (len(mask_BT), 1))
            logits = [jnp.concatenate([column, words], -1) for words in logits]
        start_BT, end_BT = map(nn.log_softmax, logits)

        every_start = jnp.broadcast_to(jnp.arange(start_BT.shape[1]), start_BT.shape)
        starts_BK = every_start if gold_starts is None else gold_starts[:, None]
        chosen_BK = jnp.take_along_axis(start_BT, starts_BK, 1)
        return Pointers(starts_BK, chosen_BK[..., None] + end_BT[:, None])

    def _attend(
        self, context: jax.Array, question: jax.Array, mask_BT: jax.Array, mask_BQ: jax.Array
    ) -> jax.Array:
        """Attention from the context to the question, and back."""
        # It starts as a dot product, so a word attends to its like in the question from step one.
        product = self.param("product", nn.initializers.ones, context.shape[-1:])
        # The paper's w . [h; u; h * u], without making that vector for every pair of words.
        similarity_BTQ = masked(
            score(context, "context")[:, :, None]
            + score(question, "question")[:, None]
            + jnp.einsum("btd,bqd->btq", context * product, question),
            mask_BQ[:, None],
        )
        asked_BTD = nn.softmax(similarity_BTQ) @ (question * mask_BQ[..., None])
        salience_BT = nn.softmax(masked(similarity_BTQ.max(-1), mask_BT))
        salient_B1D = salience_BT[:, None] @ context
        return jnp.concatenate([context, asked_BTD, context * asked_BTD, context * salient_B1D], -1)
