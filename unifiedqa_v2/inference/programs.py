"""T5 as a few small compiled programs.

All layers of a stack share one program, so a new shape compiles in a fraction of a second
however deep the model is, and no weight is ever copied out of a stack of layers.

Dimensions: b examples, q tokens read in a step, t input length, d model size, n tokens in the pool.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from unifiedqa_v2.model.dropout import LayerMasks
from unifiedqa_v2.model.layers import DecoderLayer, Embeddings, EncoderLayer, RMSNorm
from unifiedqa_v2.model.memory import Memory
from unifiedqa_v2.model.packing import Inputs, Targets
from unifiedqa_v2.model.positions import RelativeBias
from unifiedqa_v2.model.sharding import constrain
from unifiedqa_v2.model.t5 import T5, causal_context

_SLICE_TOKENS = 128


class Programs:
    """Call its methods inside `jax.set_mesh(programs.mesh)`."""

    def __init__(self, model: T5, mesh: Mesh) -> None:
        self.config = model.config
        self.dtype = model.execution.dtype
        self.mesh = mesh
        self.shards = mesh.shape["data"] * mesh.shape["fsdp"]
        self.on_cpu = mesh.devices.flat[0].platform == "cpu"
        self.pooled = self.on_cpu and mesh.size == 1

        self._embed = _bind(Embeddings.__call__, model.embeddings)
        self._encoder_bias = functools.cache(_bind(_bias, model.encoder_bias, static=(1,)))
        self.encoder_layers = [_bind(_encode, layer, donate=(1,)) for layer in model.encoder_layers]
        self._store = _bind(_store, model.encoder_norm, donate=(1,))

        entrance = (model.embeddings, model.decoder_bias)
        self._begin_step = _bind(_begin_step, entrance, static=(3,))
        self.decoder_steps = [
            _bind(DecoderLayer.step, layer, donate=(1, 2)) for layer in model.decoder_layers
        ]
        self._best_tokens = _bind(_best_tokens, model.embeddings, static=(2,))

        self._begin_reading = _bind(_begin_reading, entrance)
        self._reads = [_bind(_read, layer, donate=(1,)) for layer in model.decoder_layers]
        self._likelihoods = _bind(_likelihoods, model.embeddings)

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


def _bind(
    function: Callable, module: Any, *, donate: tuple[int, ...] = (), static: tuple[int, ...] = ()
) -> functools.partial:
    """Flattens the module once: Flax would take longer over each call than a small layer does."""
    leaves, structure = jax.tree.flatten(module)
    return functools.partial(_compile(function, structure, donate, static), leaves)


@functools.cache
def _compile(
    function: Callable, structure: Any, donate: tuple[int, ...], static: tuple[int, ...]
) -> Callable:
    def program(leaves: list[jax.Array], *arguments: Any) -> Any:
        return function(structure.unflatten(leaves), *arguments)

    program.__name__ = function.__name__
    return jax.jit(program, donate_argnums=donate, static_argnums=static)


def _bias(bias: RelativeBias, length: int) -> jax.Array:
    return constrain(bias(length), "heads")


def _encode(layer: EncoderLayer, x: jax.Array, bias: jax.Array, segments: jax.Array) -> jax.Array:
    return layer(x, LayerMasks(), bias, segments)


def _store(norm: RMSNorm, pool_nd: jax.Array, x_btd: jax.Array, start: jax.Array) -> jax.Array:
    flat = jax.lax.collapse(norm(x_btd), 0, 2)
    return constrain(jax.lax.dynamic_update_slice_in_dim(pool_nd, flat, start, 0))


def _begin_step(
    entrance: tuple[Embeddings, RelativeBias],
    tokens_bq: jax.Array,
    positions_b: jax.Array,
    length: int,
) -> Any:
    embeddings, bias = entrance
    positions_bq = positions_b[:, None] + jnp.arange(tokens_bq.shape[1])
    distances = constrain(positions_bq[..., None] - jnp.arange(length), "batch")
    return embeddings(tokens_bq), (positions_b, bias.behind(distances), distances[:, None] >= 0)


def _best_tokens(embeddings: Embeddings, y: jax.Array, best: int) -> tuple[jax.Array, jax.Array]:
    logits = jax.lax.collapse(embeddings.logits(y), 0, 2)
    # A top-k in two stages: the best tokens lie in the slices of the vocabulary with the highest
    # maxima, and a maximum is far quicker than a top-k.
    size = math.gcd(logits.shape[1], _SLICE_TOKENS)
    slices = logits.reshape(len(logits), -1, size)
    peaks, chosen = jax.lax.top_k(slices.max(-1), min(best, slices.shape[1]))
    finalists = jnp.take_along_axis(slices, chosen[..., None], 1)
    top, places = jax.lax.top_k(jax.lax.collapse(finalists, 1), best)
    tokens = jnp.take_along_axis(chosen, places // size, 1) * size + places % size
    peak = peaks[:, :1]
    scores = top - peak - jnp.log(jnp.exp(logits - peak).sum(-1, keepdims=True))
    return constrain(tokens.reshape(*y.shape[:2], best)), constrain(
        scores.reshape(*y.shape[:2], best)
    )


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
