"""Every weight of a T5 model: its name, shape, logical axes and initial scale.

Names and shapes are those of t5x. Weights are stored as one flat dictionary, layer by layer, so
that checkpoints do not depend on how layers are executed.
"""

import concurrent.futures
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, Mesh
from jax.typing import ArrayLike, DTypeLike

from unifiedqa_v2.model.config import T5Config
from unifiedqa_v2.model.quantisation import is_quantised, quantise
from unifiedqa_v2.model.sharding import sharding

# Kernels may instead be `Quantised`, for answering, or `Adapted`.
Weights = dict[str, jax.Array]
# Gives one slice of the named weight without reading the rest of the model.
SliceReader = Callable[[str, tuple[slice, ...]], np.ndarray]

EMBEDDING = "token_embedder/embedding"
OUTPUT = "decoder/logits_dense/kernel"
_READER_THREADS = 4


class Spec(NamedTuple):
    shape: tuple[int, ...]
    axes: tuple[str | None, ...]
    # None for the scales of norms, which start at one.
    stddev: float | None


def mlp_inputs(config: T5Config) -> list[str]:
    count = len(config.mlp_activations)
    return ["wi"] if count == 1 else [f"wi_{index}" for index in range(count)]


def weight_specs(config: T5Config) -> dict[str, Spec]:
    emb, joined, hidden = config.emb_dim, config.num_heads * config.head_dim, config.mlp_dim
    norm = Spec((emb,), (None,), None)
    projection = Spec((emb, joined), ("embed", "heads"), emb**-0.5)
    attention = {
        # T5 does not scale attention scores; the query's initial scale does it instead.
        "query": projection._replace(stddev=(emb * config.head_dim) ** -0.5),
        "key": projection,
        "value": projection,
        "out": Spec((joined, emb), ("heads", "embed"), joined**-0.5),
    }
    mlp = {name: Spec((emb, hidden), ("embed", "mlp"), emb**-0.5) for name in mlp_inputs(config)}
    mlp["wo"] = Spec((hidden, emb), ("mlp", "embed"), hidden**-0.5)
    stacks = {
        "encoder": (config.num_encoder_layers, [("attention", "attention", attention)]),
        "decoder": (
            config.num_decoder_layers,
            [
                ("self_attention", "self_attention", attention),
                ("cross_attention", "encoder_decoder_attention", attention),
            ],
        ),
    }

    specs = {EMBEDDING: Spec((config.vocab_size, emb), ("vocab", "embed"), 1.0)}
    for stack, (layers, blocks) in stacks.items():
        specs[f"{stack}/relpos_bias/rel_embedding"] = Spec(
            (config.num_heads, config.relative_buckets), ("heads", None), emb**-0.5
        )
        for layer in (f"{stack}/layers_{index}" for index in range(layers)):
            for norm_name, block, kernels in [*blocks, ("mlp", "mlp", mlp)]:
                specs[f"{layer}/pre_{norm_name}_layer_norm/scale"] = norm
                specs |= {f"{layer}/{block}/{name}/kernel": spec for name, spec in kernels.items()}
        specs[f"{stack}/{stack}_norm/scale"] = norm
    if not config.logits_via_embedding:
        specs[OUTPUT] = Spec((emb, config.vocab_size), ("embed", "vocab"), emb**-0.5)
    return specs


def count_parameters(config: T5Config, prefix: str = "") -> int:
    specs = weight_specs(config).items()
    return sum(math.prod(spec.shape) for name, spec in specs if name.startswith(prefix))


def forward_operations(config: T5Config, inputs: ArrayLike, targets: ArrayLike) -> float:
    """Floating-point operations in the products for examples of these lengths, with no padding."""
    inputs, targets = np.asarray(inputs, float), np.asarray(targets, float)
    attention = 2 * config.num_heads * inputs
    encoder = count_parameters(config, "encoder/layers")
    encoder_attention = config.num_encoder_layers * attention * config.head_dim
    decoder = count_parameters(config, "decoder/layers") + config.vocab_size * config.emb_dim
    cross_attention = config.num_decoder_layers * attention * config.emb_dim
    products = inputs * (encoder + encoder_attention) + targets * (decoder + cross_attention)
    return 2 * float(products.sum())


def storage_dtype(name: str, dtype: DTypeLike) -> np.dtype:
    """Norms and position biases are small and sensitive, so they stay in float32."""
    return jnp.dtype(dtype if name.endswith(("/kernel", "/embedding")) else "float32")


def abstract_weights(
    config: T5Config, mesh: Mesh | AbstractMesh, dtype: DTypeLike = "float32"
) -> dict[str, jax.ShapeDtypeStruct]:
    return abstract(weight_specs(config), mesh, dtype)


def abstract(
    specs: dict[str, Spec], mesh: Mesh | AbstractMesh, dtype: DTypeLike = "float32"
) -> dict[str, jax.ShapeDtypeStruct]:
    return {
        name: jax.ShapeDtypeStruct(
            spec.shape, storage_dtype(name, dtype), sharding=sharding(mesh, *spec.axes)
        )
        for name, spec in specs.items()
    }


def random_weights(
    config: T5Config, mesh: Mesh, seed: int, dtype: DTypeLike = "float32"
) -> Weights:
    """Fresh weights, made in their shards. They are the same on every mesh."""

    @functools.cache
    def initialiser(stddev: float | None, target: jax.ShapeDtypeStruct) -> Callable:
        def initialise(index: int) -> jax.Array:
            if stddev is None:
                return jnp.ones(target.shape, target.dtype)
            key = jax.random.fold_in(jax.random.key(seed), index)
            return (stddev * jax.random.normal(key, target.shape)).astype(target.dtype)

        return jax.jit(initialise, out_shardings=target.sharding)

    specs = weight_specs(config)
    return {
        name: initialiser(specs[name].stddev, target)(index)
        for index, (name, target) in enumerate(abstract_weights(config, mesh, dtype).items())
    }


def stream_weights(
    read: SliceReader,
    config: T5Config,
    mesh: Mesh,
    dtype: DTypeLike = "float32",
    in_int8: bool = False,
) -> Weights:
    """Reads each weight straight into its shards, so that no host holds the whole model."""

    def load(name: str, target: jax.ShapeDtypeStruct) -> jax.Array:
        def shard(index: tuple[slice, ...] | None) -> np.ndarray:
            return np.array(read(name, index or ()), target.dtype, order="C")

        return jax.make_array_from_callback(
            target.shape, target.sharding, shard
        ).block_until_ready()

    targets = abstract_weights(config, mesh, dtype)
    wide = {x: y for x, y in abstract_weights(config, mesh).items() if in_int8 and is_quantised(x)}
    others = {name: target for name, target in targets.items() if name not in wide}
    with concurrent.futures.ThreadPoolExecutor(_READER_THREADS) as pool:
        weights: dict[str, Any] = dict(
            zip(others, pool.map(load, others, others.values()), strict=True)
        )
    # One at a time, since each is whole in float32 meanwhile, and in one order on every host.
    for name, target in wide.items():
        kernel = quantise(name, load(name, target), dtype, mesh.devices.flat[0].platform)
        weights[name] = jax.block_until_ready(kernel)
    return {name: weights[name] for name in targets}
