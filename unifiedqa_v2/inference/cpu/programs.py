"""T5 as a few small compiled programs.

All layers of a stack share one program, so a new shape compiles in a fraction of a second
however deep the model is, and no weight is ever copied out of a stack of layers.

Dimensions: b examples, q tokens read in a step, t input length, d model size, n tokens in the pool.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from unifiedqa_v2.inference import stages
from unifiedqa_v2.inference.backend import power_of_two
from unifiedqa_v2.inference.stages import bind
from unifiedqa_v2.model.dropout import LayerMasks
from unifiedqa_v2.model.layers import DecoderLayer, Embeddings, RMSNorm
from unifiedqa_v2.model.memory import Memory
from unifiedqa_v2.model.packing import Inputs, Targets
from unifiedqa_v2.model.positions import RelativeBias
from unifiedqa_v2.model.sharding import constrain
from unifiedqa_v2.model.t5 import T5, causal_context

_POOL_SIZES = (2**10, 2**14, 2**17)


class Programs:
    def __init__(self, model: T5, mesh: Mesh) -> None:
        self.config = model.config
        self.execution, self.dtype = model.execution, model.execution.dtype
        self.shards = mesh.shape["data"] * mesh.shape["fsdp"]
        self.on_one_device = mesh.size == 1
        self._reserved_size = 0
        self._reserved: jax.Array | None = None

        self._embed = bind(Embeddings.__call__, model.embeddings)
        self._encoder_bias = functools.cache(
            bind(stages.encoder_bias, model.encoder_bias, static=(1,))
        )
        self.encoder_layers = [
            bind(stages.encode, layer, donate=(1,)) for layer in model.encoder_layers
        ]
        self._store = bind(_store, model.encoder_norm, donate=(1,))

        entrance = (model.embeddings, model.decoder_bias)
        self._begin_step = bind(stages.begin_step, entrance, static=(3,))
        self.decoder_steps = [
            bind(DecoderLayer.step, layer, donate=(1, 2)) for layer in model.decoder_layers
        ]
        self._best_tokens = bind(stages.best_tokens, model.embeddings, static=(2,))

        self._begin_reading = bind(_begin_reading, entrance)
        self._reads = [bind(_read, layer, donate=(1,)) for layer in model.decoder_layers]
        self._likelihoods = bind(_likelihoods, model.embeddings)

    def reserve_pool(self, tokens: int) -> None:
        """From now on, every round that fits gets the same pool, which is not cleared again."""
        self._reserved_size = tokens

    @property
    def has_reserved_pool(self) -> bool:
        return bool(self._reserved_size)

    def take_pool(self, tokens: int) -> jax.Array:
        sizes = (size for size in (self._reserved_size, *_POOL_SIZES) if size >= max(tokens, 1))
        size, pool = next(sizes, power_of_two(tokens)), self._reserved
        if pool is not None and len(pool) == size:
            self._reserved = None
            return pool
        return _empty_pool(size, self.config.emb_dim, self.execution.operands)

    def put_back(self, pool_nd: jax.Array) -> None:
        """It may still be read until the next is taken."""
        if len(pool_nd) == self._reserved_size:
            self._reserved = pool_nd

    def encode_into(self, pool_nd: jax.Array, start: int, inputs: Inputs) -> jax.Array:
        """Encodes packed rows, and writes them end to end into the pool from `start`."""
        tokens, segments = inputs
        x, bias = self._embed(tokens), self._encoder_bias(tokens.shape[1])
        for layer in self.encoder_layers:
            x = layer(x, bias, segments)
        return self._store(pool_nd, x, start)

    def step(
        self, tokens_bq: Any, positions_b: Any, caches: list[jax.Array], memory: Memory, best: int
    ) -> tuple[jax.Array, jax.Array]:
        """Reads each row's tokens from its position on, and updates `caches`.

        Gives the `best` tokens that may follow each, and their log-probabilities.
        """
        y, context = self._begin_step(tokens_bq, positions_b, caches[0].shape[1])
        for index, layer in enumerate(self.decoder_steps):
            y, caches[index] = layer(y, caches[index], *context, memory)
        return self._best_tokens(y, best)

    def likelihoods(self, targets: Targets, memory: Memory) -> jax.Array:
        """The log-probability of each target token. The memory has a row for each chunk."""
        y, context = self._begin_reading(targets)
        for layer in self._reads:
            y = layer(y, *context, memory)
        return self._likelihoods(y, targets.decoder_target_tokens)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _empty_pool(tokens: int, features: int, dtype: str) -> jax.Array:
    return constrain(jnp.zeros((tokens, features), dtype))


def _store(norm: RMSNorm, pool_nd: jax.Array, x_btd: jax.Array, start: jax.Array) -> jax.Array:
    flat = jax.lax.collapse(norm(x_btd), 0, 2).astype(pool_nd.dtype)
    return constrain(jax.lax.dynamic_update_slice_in_dim(pool_nd, flat, start, 0))


def _begin_reading(entrance: tuple[Embeddings, RelativeBias], targets: Targets) -> Any:
    embeddings, bias = entrance
    tokens = jax.lax.collapse(targets.decoder_input_tokens, 0, 2)
    return embeddings(tokens), causal_context(bias, targets)


def _read(layer: DecoderLayer, y: jax.Array, *context: Any) -> jax.Array:
    return layer(y, LayerMasks(), *context)


def _likelihoods(embeddings: Embeddings, y: jax.Array, tokens: jax.Array) -> jax.Array:
    logits = embeddings.logits(y).reshape(*tokens.shape, -1)
    gold = jnp.take_along_axis(logits, tokens[..., None], -1)[..., 0]
    return constrain(gold - jax.nn.logsumexp(logits, -1))
