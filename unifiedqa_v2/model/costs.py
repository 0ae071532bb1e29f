"""Estimates what a layout costs on one device: time, bytes sent and memory. Nothing is compiled.

The counts follow the programs that XLA compiles for an H100, which `make compile-h100` sets beside
them. Nothing is taken to overlap, so a time is the sum of its parts.
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax.numpy as jnp

from unifiedqa_v2.model import links
from unifiedqa_v2.model.activations import Tokens, activation_bytes
from unifiedqa_v2.model.chips import stand_in
from unifiedqa_v2.model.config import T5Config
from unifiedqa_v2.model.devices import Machine
from unifiedqa_v2.model.packing import CHUNK_LENGTH, LONG_CHUNK_LENGTH, LONG_TARGETS
from unifiedqa_v2.model.sharding import Layout
from unifiedqa_v2.model.weights import count_parameters, forward_operations

# As in the UnifiedQA mixtures, with their padding.
TARGET_TOKENS_IN_A_ROW = 24

# Shares of a chip's peak rate and bandwidth that its kernels reach.
_PRODUCT_EFFICIENCY, _MEMORY_EFFICIENCY = 0.7, 1.0
# Products at full precision: a GPU does without its tensor cores, and a TPU makes six passes.
_FLOAT32_SLOWDOWN = {"gpu": 15, "tpu": 6}
# Even the smallest kernel takes this long, and a layer has this many, forward and backward.
_KERNEL_SECONDS, _KERNELS_IN_A_LAYER = 2e-6, 170

# Bytes read and written for each parameter: by a microbatch, and by Adafactor's passes.
_WEIGHT_TRAFFIC, _OPTIMIZER_TRAFFIC = 28, 38
# Of the work of a step.
_FORWARD_SHARE = 1 / 3

# A shard of the batch answers about this many inputs at once, of these lengths.
_ANSWERED, _INPUT_TOKENS, _ANSWER_TOKENS = 256, 256, 8
# The rest of a device's memory is for the encoded inputs, caches and activations.
_ANSWERING_WEIGHTS_SHARE = 0.7


class Trained(NamedTuple):
    """What a run changes, and what its optimiser keeps for that."""

    # Their parameters. 0: the model's own weights are trained.
    adapters: int = 0
    # For each trained parameter. Adafactor's round to 0.
    optimizer_bytes: int = 0

    @property
    def passes(self) -> int:
        """Products for each of the forward pass. A frozen weight needs no gradient."""
        return 2 if self.adapters else 3


EVERY_WEIGHT = Trained()


class Transfer(NamedTuple):
    """Collectives of one kind along one axis, and the bytes of all their arrays together."""

    kind: str
    axis: str
    times: float
    array_bytes: float


@dataclasses.dataclass(frozen=True)
class Cost:
    # Seconds on the device: in "products", in "memory traffic" and in "kernel launches".
    computing: dict[str, float]
    # Seconds in collectives: for the bytes' "sending", and in "latency".
    communicating: dict[str, float]
    sent_bytes: int
    traffic_bytes: int
    memory_bytes: int

    @property
    def parts(self) -> dict[str, float]:
        return self.computing | self.communicating

    @property
    def seconds(self) -> float:
        return sum(self.parts.values())

    @property
    def bound(self) -> str:
        """The part that takes longest."""
        return max(self.parts, key=self.parts.__getitem__)


def step_operations(
    config: T5Config,
    trained: Trained = EVERY_WEIGHT,
    *,
    rows: int,
    length: int,
    targets: int = TARGET_TOKENS_IN_A_ROW,
) -> float:
    """Floating-point operations in a step's products, forward and backward, without remat."""
    return trained.passes * rows * _row_operations(config, length, targets)


def training_cost(
    config: T5Config,
    machine: Machine,
    layout: Layout,
    trained: Trained = EVERY_WEIGHT,
    *,
    rows: int,
    length: int,
    targets: int = TARGET_TOKENS_IN_A_ROW,
) -> Cost:
    """Of a step, with `targets` tokens for each row. Rows of padding cost as much as others."""
    mesh, execution, microbatches = layout.mesh, layout.execution, layout.microbatches
    own_rows = math.ceil(rows / (microbatches * mesh.batch_shards))
    chunk = CHUNK_LENGTH if targets <= LONG_TARGETS else max(LONG_CHUNK_LENGTH, targets)
    # A batch has one chunk to spare.
    tokens = Tokens(own_rows, length, math.ceil(own_rows * targets / chunk) + 1, chunk)
    traffic, kept = activation_bytes(config, layout, tokens)
    gathered = _parameters(config) / mesh.model
    own = (trained.adapters or _parameters(config)) / mesh.model / mesh.fsdp
    frozen = execution.kernel_bytes * gathered if trained.adapters else 0

    forward = 1 + execution.remat / trained.passes
    batch = {"rows": own_rows, "length": length, "targets": targets}
    operations = step_operations(config, trained, **batch) / mesh.model
    # Float32 weights, a rounded copy and its gradient, and a sum over microbatches.
    state = own * (8 + 6 * (microbatches > 1) + trained.optimizer_bytes) + frozen / mesh.fsdp
    # One layer's weights, and their gradient before it is scattered.
    layer = 8 * gathered / _layers(config)
    logits = 12 * tokens.targets * config.vocab_size / mesh.model
    traffic += 2 * logits + _WEIGHT_TRAFFIC * own * mesh.fsdp + (2 + execution.remat) * frozen

    return _cost(
        machine,
        layout,
        operations=microbatches * forward * operations,
        traffic=microbatches * traffic + (_OPTIMIZER_TRAFFIC + 2 * trained.optimizer_bytes) * own,
        kernels=microbatches * forward * _KERNELS_IN_A_LAYER * _layers(config),
        transfers=microbatches * _microbatch_transfers(config, layout, trained, tokens),
        memory=state + kept + logits + layer,
    )


def answering_cost(config: T5Config, machine: Machine, layout: Layout) -> Cost:
    """Of a fixed number of inputs for each device, so that meshes compare by throughput."""
    mesh, width = layout.mesh, jnp.dtype(layout.execution.dtype).itemsize
    # A shard of the batch has `model` devices, so that many turns.
    turns, calls = mesh.model, 1 + _ANSWER_TOKENS
    tokens = Tokens(_ANSWERED, _INPUT_TOKENS, _ANSWERED, _ANSWER_TOKENS)
    traffic, _ = activation_bytes(config, layout, tokens)
    weights = layout.execution.kernel_bytes * _parameters(config) / mesh.model
    sums = 2 * config.num_encoder_layers, 3 * config.num_decoder_layers
    summed = width * config.emb_dim * (sums[0] * tokens.inputs + sums[1] * tokens.targets)
    return _cost(
        machine,
        layout,
        operations=_ANSWERED * _row_operations(config, _INPUT_TOKENS, _ANSWER_TOKENS),
        traffic=turns * (_FORWARD_SHARE * traffic + calls * weights),
        kernels=turns * calls * _FORWARD_SHARE * _KERNELS_IN_A_LAYER * _layers(config),
        transfers=[
            Transfer("all-reduce", "model", turns * calls * sum(sums), turns * summed),
            Transfer(
                "all-gather", "fsdp", turns * calls * _layers(config), turns * calls * weights
            ),
        ],
        memory=weights / mesh.fsdp / _ANSWERING_WEIGHTS_SHARE,
    )


def _microbatch_transfers(
    config: T5Config, layout: Layout, trained: Trained, tokens: Tokens
) -> list[Transfer]:
    mesh, width = layout.mesh, jnp.dtype(layout.execution.dtype).itemsize
    remat, layers = layout.execution.remat, _layers(config)
    # Each block sums its output, and its input's gradient. Remat repeats all but a layer's last.
    encoder_sums = config.num_encoder_layers * (4 + remat) + 1
    decoder_sums = config.num_decoder_layers * (6 + 2 * remat) + 2
    # Each chunk of targets has a copy of its row, whose gradient is summed once.
    vectors = encoder_sums * tokens.inputs + decoder_sums * tokens.targets + tokens.copies
    weights = _parameters(config) / mesh.model
    # Gradients cross in float32. A tied embedding has two, and the position bias is not yet binned.
    tied = config.logits_via_embedding * config.vocab_size * config.emb_dim / mesh.model
    bias = config.num_heads * tokens.length**2 / mesh.model
    gradients = weights
    if trained.adapters:
        gradients, tied, bias = trained.adapters / mesh.model, 0, 0
    # Once for each pass. Remat's two backward passes share about half of their gathers.
    gathers = 2 + remat / 2
    collectives = layers * (6 if layout.execution.scan_layers else 1)
    return [
        Transfer(
            "all-reduce", "model", encoder_sums + decoder_sums, width * config.emb_dim * vectors
        ),
        Transfer("all-gather", "fsdp", gathers * collectives, gathers * width * weights),
        Transfer("reduce-scatter", "fsdp", collectives, 4 * gradients),
        Transfer("all-reduce", "data", collectives, 4 * ((gradients + tied) / mesh.fsdp + bias)),
    ]


def _cost(
    machine: Machine,
    layout: Layout,
    *,
    operations: float,
    traffic: float,
    kernels: float,
    transfers: list[Transfer],
    memory: float,
) -> Cost:
    chip = machine.chip or stand_in(machine.platform)
    slowdown = _FLOAT32_SLOWDOWN[chip.platform] if layout.execution.dtype == "float32" else 1
    computing = {
        "products": slowdown * operations / (_PRODUCT_EFFICIENCY * chip.peak_flops),
        "memory traffic": traffic / (_MEMORY_EFFICIENCY * chip.memory_bandwidth),
        "kernel launches": kernels * _KERNEL_SECONDS,
    }
    sent = sending = latency = 0.0
    spans = layout.mesh.across(machine.slices)
    for kind, axis, times, array_bytes in transfers:
        devices, slices = getattr(layout.mesh, axis), getattr(spans, axis)
        sent += links.sent_bytes(kind, array_bytes, devices)
        sending += links.transfer_seconds(chip, kind, array_bytes, devices, slices)
        latency += times * links.latency_seconds(chip, kind, devices, slices)
    communicating = {"sending": sending, "latency": latency}
    return Cost(computing, communicating, round(sent), round(traffic), round(memory))


def _layers(config: T5Config) -> int:
    return config.num_encoder_layers + config.num_decoder_layers


# Thousands of layouts are priced for one model.
_parameters = functools.cache(count_parameters)
_row_operations = functools.cache(forward_operations)
