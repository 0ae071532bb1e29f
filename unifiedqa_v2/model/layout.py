"""Chooses how to spread a model over a machine, so that a user need not.

On accelerators it is the layout with the least estimated time among those that fit. A CPU has no
figures to estimate from, and follows fixed rules, so that a run resumes bit for bit.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator

import jax.numpy as jnp

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.attention import KERNELS
from unifiedqa_v2.model.config import MIXED, Execution, T5Config
from unifiedqa_v2.model.costs import (
    EVERY_WEIGHT,
    TARGET_TOKENS_IN_A_ROW,
    Cost,
    Trained,
    answering_cost,
    training_cost,
)
from unifiedqa_v2.model.devices import Machine
from unifiedqa_v2.model.sharding import Layout, MeshShape
from unifiedqa_v2.model.weights import count_parameters

# From this depth, compiling each layer separately takes minutes.
_SCANNED_LAYERS = 24
# The rest of a device's memory allows for the error of the estimate, and for fragmentation.
_FILLED_SHARE = 0.9

# For a CPU: float32 weights and gradients, and a bfloat16 copy of each.
_TRAINING_BYTES_PER_PARAMETER = 12
# Shares of its memory. The rest is for activations, and for what XLA adds.
_REPLICATED_STATE_SHARE = 0.2
_SHARDED_STATE_SHARE = 0.7
_ACTIVATIONS_SHARE = 0.6
# Enough tokens at a time to keep it busy. More would only leave the cache.
_EFFICIENT_TOKENS = 4096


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
    quantize: str | None = None

    def __post_init__(self) -> None:
        if self.dtype not in (None, "float32", MIXED, "bfloat16"):
            raise UserError(f"ACTIVATION_DTYPE is {self.dtype!r}, not float32, {MIXED} or bfloat16")
        if self.quantize not in (None, "int8"):
            raise UserError(f"--quantize takes int8, not {self.quantize!r}")
        if self.microbatches is not None and self.microbatches < 1:
            raise UserError(f"NUM_MICROBATCHES must be at least 1, not {self.microbatches}")
        if self.attention not in (None, *KERNELS):
            raise UserError(f"ATTENTION is {self.attention!r}, not one of {', '.join(KERNELS)}")

    def or_else(self, defaults: Overrides) -> Overrides:
        given = {name: value for name, value in vars(self).items() if value is not None}
        return dataclasses.replace(defaults, **given)


def inference_layout(config: T5Config, machine: Machine, overrides: Overrides) -> Layout:
    execution = _execution(machine, overrides)
    cost = functools.partial(answering_cost, config, machine)
    if machine.platform == "cpu":
        # Just enough model parallelism for the weights to fit, and then FSDP.
        whole = cost(Layout(mesh=MeshShape(), execution=execution)).memory_bytes
        shards = whole / machine.device_bytes
        mesh = _cpu_mesh(config, machine, overrides, shards, lambda model: shards / model)
        return Layout(mesh=mesh, execution=execution)
    layouts = (Layout(mesh=m, execution=execution) for m in meshes(config, machine, overrides))
    return _fastest(layouts, cost, machine.device_bytes)


def training_layout(
    config: T5Config,
    machine: Machine,
    overrides: Overrides,
    trained: Trained = EVERY_WEIGHT,
    *,
    rows: int,
    length: int,
    targets: int = TARGET_TOKENS_IN_A_ROW,
) -> Layout:
    """`targets` counts the target tokens of a typical row."""
    if machine.platform == "cpu":
        return _cpu_training_layout(config, machine, overrides, trained, rows, length)
    cost = functools.partial(
        training_cost, config, machine, trained=trained, rows=rows, length=length, targets=targets
    )
    layouts = _training_layouts(config, machine, overrides, rows)
    return _fastest(layouts, cost, _FILLED_SHARE * machine.device_bytes)


def meshes(config: T5Config, machine: Machine, overrides: Overrides) -> list[MeshShape]:
    """Every mesh that divides the model evenly, and agrees with the overrides."""
    splits = _model_splits(config, machine)
    models = _allowed("MODEL_PARALLELISM", overrides.model_parallelism, splits)
    pairs = [(fsdp, model) for model in models for fsdp in _fsdp_splits(config, machine, model)]
    fsdps = _allowed("FSDP_PARALLELISM", overrides.fsdp_parallelism, [fsdp for fsdp, _ in pairs])
    return [MeshShape(machine.devices // (f * m), f, m) for f, m in pairs if f in fsdps]


def _fastest(layouts: Iterable[Layout], cost: Callable[[Layout], Cost], room: float) -> Layout:
    """If none fits, one of those that come closest."""
    costs = {layout: cost(layout) for layout in layouts}
    room = max(room, 1.02 * min(one.memory_bytes for one in costs.values()))
    fitting = (layout for layout, one in costs.items() if one.memory_bytes <= room)
    return min(fitting, key=lambda layout: costs[layout].seconds)


def _training_layouts(
    config: T5Config, machine: Machine, overrides: Overrides, rows: int
) -> Iterator[Layout]:
    for mesh in meshes(config, machine, overrides):
        shard_rows = math.ceil(rows / mesh.batch_shards)
        counts = sorted({math.ceil(shard_rows / size) for size in range(1, shard_rows + 1)})
        for remat in (False, True) if overrides.remat is None else (overrides.remat,):
            # Adafactor sums over the shards of each array, and a stack of layers is one array.
            scan_layers = _scans(config, overrides, remat or mesh.weight_shards > 1)
            execution = _execution(machine, overrides, remat=remat, scan_layers=scan_layers)
            for count in [overrides.microbatches] if overrides.microbatches else counts:
                yield Layout(mesh=mesh, execution=execution, microbatches=count)


def _cpu_training_layout(
    config: T5Config,
    machine: Machine,
    overrides: Overrides,
    trained: Trained,
    rows: int,
    length: int,
) -> Layout:
    """Data parallelism first, and model parallelism only where devices outnumber rows."""
    parameters, each = count_parameters(config), _TRAINING_BYTES_PER_PARAMETER
    state = (trained.adapters or parameters) * (each + trained.optimizer_bytes)
    if trained.adapters:
        state += parameters * _execution(machine, overrides).kernel_bytes

    def wanted_fsdp(model: int) -> float:
        share = state / model / machine.device_bytes
        in_slice = machine.devices // machine.slices // model
        return 1 if share < _REPLICATED_STATE_SHARE else max(in_slice, share / _SHARDED_STATE_SHARE)

    mesh = _cpu_mesh(config, machine, overrides, machine.devices / rows, wanted_fsdp)
    model = mesh.model
    room = _ACTIVATIONS_SHARE * (machine.device_bytes - state / mesh.weight_shards)
    shard_rows = math.ceil(rows / mesh.batch_shards)
    efficient_rows = min(shard_rows, math.ceil(_EFFICIENT_TOKENS * model / length))
    kept, recomputed = _activation_bytes(config, _execution(machine, overrides), length, model)
    remat = efficient_rows * kept > room if overrides.remat is None else overrides.remat
    # Summing over microbatches needs float32 gradients, which may cost more than it saves.
    most_rows = max(room / (recomputed if remat else kept), efficient_rows if room <= 0 else 1)
    count = overrides.microbatches or math.ceil(shard_rows / int(min(most_rows, efficient_rows)))
    scan_layers = _scans(config, overrides, remat)
    execution = _execution(machine, overrides, remat=remat, scan_layers=scan_layers)
    return Layout(mesh=mesh, execution=execution, microbatches=count)


def _cpu_mesh(
    config: T5Config,
    machine: Machine,
    overrides: Overrides,
    wanted_model: float,
    wanted_fsdp: Callable[[int], float],
) -> MeshShape:
    """The least of each that is as much as is wanted. The model axis stays inside a slice."""
    one_slice = dataclasses.replace(machine, devices=machine.devices // machine.slices)
    model = overrides.model_parallelism or _at_least(wanted_model, _model_splits(config, one_slice))
    splits = _fsdp_splits(config, machine, model)
    fsdp = overrides.fsdp_parallelism or _at_least(wanted_fsdp(model), splits)
    [mesh] = meshes(config, machine, Overrides(model_parallelism=model, fsdp_parallelism=fsdp))
    return mesh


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


def _execution(machine: Machine, overrides: Overrides, **training: bool) -> Execution:
    dtype, attention = overrides.dtype or machine.dtype, overrides.attention or machine.attention
    if dtype == MIXED and machine.platform != "cpu":
        raise UserError(f"ACTIVATION_DTYPE={MIXED} is for a CPU; here use bfloat16 or float32")
    return Execution(
        dtype="float32" if dtype == MIXED else dtype,
        mixed=dtype == MIXED,
        quantize=overrides.quantize,
        attention=attention,
        **training,
    )


def _scans(config: T5Config, overrides: Overrides, helps: bool) -> bool:
    if overrides.scan_layers is None:
        return helps or config.num_encoder_layers >= _SCANNED_LAYERS
    return overrides.scan_layers


def _model_splits(config: T5Config, machine: Machine) -> list[int]:
    return _divisors(math.gcd(machine.devices, config.num_heads, config.mlp_dim, config.vocab_size))


def _fsdp_splits(config: T5Config, machine: Machine, model: int) -> list[int]:
    return _divisors(math.gcd(machine.devices // model, config.emb_dim))


def _divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]


def _at_least(wanted: float, choices: list[int]) -> int:
    return next((choice for choice in choices if choice >= wanted), choices[-1])


def _allowed(setting: str, fixed: int | None, splits: list[int]) -> list[int]:
    if fixed and fixed not in splits:
        raise UserError(f"{setting} is {fixed}; this model and machine allow {sorted(set(splits))}")
    return [fixed] if fixed else splits
