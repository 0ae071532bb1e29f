"""Chooses how to spread a model over a machine, so that a user need not."""

import dataclasses
import math

import jax.numpy as jnp

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.attention import KERNELS
from unifiedqa_v2.model.config import Execution, T5Config
from unifiedqa_v2.model.devices import Machine
from unifiedqa_v2.model.sharding import MeshShape
from unifiedqa_v2.model.weights import count_parameters

# Float32 weights and gradients, and a bfloat16 copy of each.
_TRAINING_BYTES_PER_PARAMETER = 12
# Shares of a device's memory. The rest is for activations, and for what XLA adds.
_REPLICATED_STATE_SHARE = 0.2
_SHARDED_STATE_SHARE = 0.7
_INFERENCE_WEIGHTS_SHARE = 0.7
_ACTIVATIONS_SHARE = 0.6
# Enough tokens at a time to keep a device busy. On a CPU, more would only leave the cache.
_EFFICIENT_TOKENS = 4096
# From this depth, compiling each layer separately takes minutes.
_SCANNED_LAYERS = 24


@dataclasses.dataclass(frozen=True, kw_only=True)
class Overrides:
    """What a user has fixed in gin. Whatever is None is chosen."""

    model_parallelism: int | None = None
    fsdp_parallelism: int | None = None
    microbatches: int | None = None
    remat: bool | None = None
    scan_layers: bool | None = None
    dtype: str | None = None
    attention: str | None = None

    def __post_init__(self) -> None:
        if self.dtype not in (None, "float32", "bfloat16"):
            raise UserError(f"ACTIVATION_DTYPE is {self.dtype!r}, not 'float32' or 'bfloat16'")
        if self.microbatches is not None and self.microbatches < 1:
            raise UserError(f"NUM_MICROBATCHES must be at least 1, not {self.microbatches}")
        if self.attention not in (None, *KERNELS):
            raise UserError(f"ATTENTION is {self.attention!r}, not one of {', '.join(KERNELS)}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    mesh: MeshShape
    execution: Execution
    microbatches: int = 1

    def describe(self) -> str:
        parts = [f"{axis} {size}" for axis, size in vars(self.mesh).items() if size > 1]
        parts += [f"{self.microbatches} microbatches"] * (self.microbatches > 1)
        parts += [name for name in ("remat", "scan_layers") if getattr(self.execution, name)]
        return ", ".join([self.execution.dtype, *parts])


def inference_layout(config: T5Config, machine: Machine, overrides: Overrides) -> Layout:
    """Just enough model parallelism for the weights to fit. Each replica has its own inputs."""
    execution = _execution(machine, overrides)
    weights = count_parameters(config) * jnp.dtype(execution.dtype).itemsize
    shards = weights / (_INFERENCE_WEIGHTS_SHARE * machine.device_bytes)
    model = overrides.model_parallelism or _at_least(shards, _model_splits(config, machine))
    fsdp = overrides.fsdp_parallelism or _at_least(
        shards / model, _fsdp_splits(config, machine, model)
    )
    return Layout(mesh=_mesh_shape(config, machine, fsdp, model), execution=execution)


def training_layout(
    config: T5Config, machine: Machine, overrides: Overrides, *, rows: int, length: int
) -> Layout:
    """Data parallelism first, and model parallelism only where devices outnumber rows."""
    model = overrides.model_parallelism or _at_least(
        machine.devices / rows, _model_splits(config, machine)
    )
    state = count_parameters(config) * _TRAINING_BYTES_PER_PARAMETER
    share = state / model / machine.device_bytes
    # FSDP spans a whole slice, where links are fast, but more only if the weights need it.
    in_slice = machine.devices // machine.slices // model
    wanted = 1 if share < _REPLICATED_STATE_SHARE else max(in_slice, share / _SHARDED_STATE_SHARE)
    fsdp = overrides.fsdp_parallelism or _at_least(wanted, _fsdp_splits(config, machine, model))
    mesh = _mesh_shape(config, machine, fsdp, model)

    execution = _execution(machine, overrides)
    room = _ACTIVATIONS_SHARE * (machine.device_bytes - state / mesh.weight_shards)
    shard_rows = math.ceil(rows / mesh.batch_shards)
    efficient_rows = min(shard_rows, math.ceil(_EFFICIENT_TOKENS * model / length))
    kept, recomputed = _activation_bytes(config, execution, length, model)
    remat = efficient_rows * kept > room if overrides.remat is None else overrides.remat
    # Summing over microbatches needs float32 gradients, which may cost more than it saves.
    most_rows = max(room / (recomputed if remat else kept), efficient_rows if room <= 0 else 1)
    if machine.platform == "cpu":
        most_rows = min(most_rows, efficient_rows)
    microbatches = overrides.microbatches or math.ceil(shard_rows / int(most_rows))
    scan_layers = overrides.scan_layers
    if scan_layers is None:
        scan_layers = remat or config.num_encoder_layers >= _SCANNED_LAYERS
    execution = dataclasses.replace(execution, remat=remat, scan_layers=scan_layers)
    return Layout(mesh=mesh, execution=execution, microbatches=microbatches)


def _execution(machine: Machine, overrides: Overrides) -> Execution:
    return Execution(
        dtype=overrides.dtype or machine.dtype, attention=overrides.attention or machine.attention
    )


def _activation_bytes(
    config: T5Config, execution: Execution, length: int, model: int
) -> tuple[float, float]:
    """Roughly what one row keeps on a device for the gradient: without remat, and with it."""
    width = jnp.dtype(execution.dtype).itemsize
    hidden = (1 + len(config.mlp_activations)) * config.mlp_dim
    split = width * (hidden + 5 * config.num_heads * config.head_dim)
    if execution.attention == "plain":
        split += (4 + width) * config.num_heads * length
    layer = length * (6 * width * config.emb_dim + split / model)
    inputs = length * width * config.emb_dim
    # The decoder adds about a fifth.
    layers = 1.2 * config.num_encoder_layers
    return layers * layer, layers * inputs + 3 * layer


def _model_splits(config: T5Config, machine: Machine) -> list[int]:
    in_slice = machine.devices // machine.slices
    return _divisors(math.gcd(in_slice, config.num_heads, config.mlp_dim, config.vocab_size))


def _fsdp_splits(config: T5Config, machine: Machine, model: int) -> list[int]:
    return _divisors(math.gcd(machine.devices // model, config.emb_dim))


def _divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]


def _at_least(wanted: float, choices: list[int]) -> int:
    return next((choice for choice in choices if choice >= wanted), choices[-1])


def _mesh_shape(config: T5Config, machine: Machine, fsdp: int, model: int) -> MeshShape:
    if model not in (splits := _model_splits(config, machine)):
        raise UserError(f"MODEL_PARALLELISM is {model}; this model and machine allow {splits}")
    if fsdp not in (splits := _fsdp_splits(config, machine, model)):
        raise UserError(f"FSDP_PARALLELISM is {fsdp}; this model and machine allow {splits}")
    return MeshShape(machine.devices // (fsdp * model), fsdp, model)
