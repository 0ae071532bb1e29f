"""Compiles the real steps from shapes alone, to see if they fit a machine before renting it.

The compiler is the CPU's, so the figures are estimates.
"""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from unifiedqa_v2.inference import batching
from unifiedqa_v2.inference.programs import Programs
from unifiedqa_v2.model.config import Lengths, T5Config
from unifiedqa_v2.model.devices import SAVING_MEMORY, Machine
from unifiedqa_v2.model.layout import Layout, Overrides, inference_layout, training_layout
from unifiedqa_v2.model.memory import PaddedMemory
from unifiedqa_v2.model.packing import Inputs
from unifiedqa_v2.model.sharding import make_mesh, sharding
from unifiedqa_v2.model.t5 import T5
from unifiedqa_v2.model.weights import abstract_weights, forward_operations
from unifiedqa_v2.training.batches import fit_shape, make_batch
from unifiedqa_v2.training.step import Hyperparameters, TrainStep

# As in the UnifiedQA mixtures, with their padding.
_TARGET_TOKENS_IN_A_ROW = 24


@dataclasses.dataclass(frozen=True)
class Plan:
    layout: Layout
    bytes_per_device: int


def compile_training(
    config: T5Config, layout: Layout, hyperparameters: Hyperparameters, *, rows: int, length: int
) -> jax.stages.Compiled:
    """Needs as many devices as the layout has, which may be virtual."""
    mesh = _mesh(layout)
    step = TrainStep(config, layout.execution, hyperparameters, mesh)
    typical = [[(np.ones(length, int), np.ones(_TARGET_TOKENS_IN_A_ROW, int))]] * rows
    shape = fit_shape(
        [typical], length=length, microbatches=layout.microbatches, shards=layout.mesh.batch_shards
    )
    batch = jax.tree.map(
        lambda array: _abstract(mesh, array.shape, array.dtype, None, "batch"),
        make_batch(typical, shape),
    )
    with jax.set_mesh(mesh):
        return step.jitted.lower(step.abstract_state, batch, 0).compile()


def plan_training(
    config: T5Config,
    machine: Machine,
    overrides: Overrides,
    hyperparameters: Hyperparameters,
    *,
    rows: int,
    length: int,
) -> Plan:
    layout = training_layout(config, machine, overrides, rows=rows, length=length)
    compiled = compile_training(config, layout, hyperparameters, rows=rows, length=length)
    return Plan(layout, _peak_bytes(compiled))


def plan_inference(
    config: T5Config, machine: Machine, overrides: Overrides, lengths: Lengths
) -> Plan:
    """For the fullest batch, with the longest inputs and answers."""
    layout = inference_layout(config, machine, overrides)
    mesh, dtype = _mesh(layout), layout.execution.dtype
    sizes = batching.CPU_SIZES if machine.platform == "cpu" else batching.ACCELERATOR_SIZES
    # All layers run one program in turn, so one layer shows how much room that program needs.
    shallow = dataclasses.replace(config, num_encoder_layers=1, num_decoder_layers=1)

    def encode_and_step(weights: Any, pool: Any, inputs: Inputs, caches: Any, memory: Any) -> Any:
        programs = Programs(T5(shallow, weights, layout.execution), mesh)
        zeros = jnp.zeros(len(caches[0]), jnp.int32)
        step = programs.step(zeros[:, None], zeros, caches, memory, 1)
        return programs.encode_into(pool, 0, inputs), step

    shards, features = layout.mesh.batch_shards, config.emb_dim
    rows = sizes.decoder_rows * shards
    encoded = min(
        shards * max(1, sizes.encoder_tokens // lengths.inputs),
        batching.padded_rows(batching.ROUND_TOKENS // lengths.inputs, shards),
    )
    pool = max(batching.LARGEST_POOL, 2 * encoded * lengths.inputs)
    tokens = _abstract(mesh, (encoded, lengths.inputs), "int32", "batch")
    cache = _abstract(mesh, (rows, lengths.targets, features), dtype, "batch")
    arguments = (
        abstract_weights(shallow, mesh, dtype),
        _abstract(mesh, (pool, features), dtype),
        Inputs(tokens, tokens),
        [cache],
        PaddedMemory(
            _abstract(mesh, (rows, lengths.inputs, features), dtype, "batch"),
            _abstract(mesh, (rows, 1, 1, lengths.inputs), "bool", "batch"),
        ),
    )
    with jax.set_mesh(mesh):
        lowered = jax.jit(encode_and_step, donate_argnums=1).lower(*arguments)
        peak = _peak_bytes(lowered.compile(SAVING_MEMORY))
    # Dropping finished rows copies the caches.
    others = _shard_bytes(abstract_weights(config, mesh, dtype)) - _shard_bytes(arguments[0])
    return Plan(layout, peak + others + 2 * config.num_decoder_layers * _shard_bytes(cache))


def step_operations(config: T5Config, *, rows: int, length: int) -> float:
    """Floating-point operations in a step's products, forward and backward, without remat."""
    return 3 * rows * forward_operations(config, length, _TARGET_TOKENS_IN_A_ROW)


def _mesh(layout: Layout) -> Mesh:
    return make_mesh(layout.mesh, jax.devices()[: layout.mesh.batch_shards * layout.mesh.model])


def _abstract(mesh: Mesh, shape: tuple[int, ...], dtype: Any, *axes: str | None) -> Any:
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding(mesh, *axes))


def _shard_bytes(arrays: Any) -> int:
    return sum(
        math.prod(array.sharding.shard_shape(array.shape)) * array.dtype.itemsize
        for array in jax.tree.leaves(arrays)
    )


def _peak_bytes(compiled: jax.stages.Compiled) -> int:
    usage: Any = compiled.memory_analysis()
    kept = usage.argument_size_in_bytes + usage.output_size_in_bytes - usage.alias_size_in_bytes
    return kept + usage.temp_size_in_bytes
