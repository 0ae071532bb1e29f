"""The engine's backend for accelerators. Each batch shard decodes the inputs that it encoded."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from unifiedqa_v2.inference.accelerator.pool import Encoder, Pool, inputs_in, place
from unifiedqa_v2.inference.accelerator.sizes import Limits, Sizer, Sizes
from unifiedqa_v2.inference.accelerator.slots import OPEN, Queue, SlotPrograms, narrow, take_caches
from unifiedqa_v2.inference.backend import BatchLimits, Generation, Group, by_input, power_of_two
from unifiedqa_v2.inference.beams import beam_search
from unifiedqa_v2.model.config import Lengths
from unifiedqa_v2.model.packing import Tokens
from unifiedqa_v2.model.sharding import distribute, partition
from unifiedqa_v2.model.t5 import T5
from unifiedqa_v2.model.vocabulary import EOS_ID

# Packing leaves gaps, and a round that overflows the pool takes two.
_POOL_SHARE = 0.9
# A queue that fills the few slots up to this many times is not worth compiling the many for.
_REFILLS_OF_FEW = 4


class AcceleratorBackend:
    def __init__(self, model: T5, mesh: Mesh, lengths: Lengths, limits: Limits) -> None:
        self.mesh = mesh
        self.shards = mesh.shape["data"] * mesh.shape["fsdp"]
        self.sizer = Sizer(model.config, model.execution, mesh.shape["model"], lengths, limits)
        self.encoder, self.decoder = Encoder(model, mesh), SlotPrograms(model)
        sizes = self.sizer.sizes(lengths.inputs)
        self.round_tokens = int(_POOL_SHARE * self.shards * sizes.pool_rows * sizes.row_length)
        self.round_inputs = int(_POOL_SHARE * self.shards * sizes.queue)

    def encode(self, inputs: Sequence[Tokens], beams: int) -> Iterator[tuple[list[int], Group]]:
        lengths = np.array([len(tokens) for tokens in inputs])
        sizes = self.sizer.sizes(int(lengths.max()))
        for placement in place(lengths, sizes, self.shards):
            pool = self.encoder(inputs, placement, sizes)
            yield inputs_in(placement), PooledGroup(self, sizes, pool)
            # The caller still holds the group, which would keep two pools alive at once.
            pool.vectors_srtd.delete()

    def warm_up(self) -> BatchLimits:
        lengths = self.sizer.lengths
        sizes = self.sizer.sizes(lengths.inputs)
        # A few questions and many, at each length of row.
        many = self.shards * max(2 * sizes.encoder_rows, (_REFILLS_OF_FEW + 1) * sizes.few_slots)
        rows = {self.sizer.sizes(length + 1).row_length for length in range(lengths.inputs)}
        for count, length in itertools.product([1, many], rows):
            for own, group in self.encode([[EOS_ID] * min(length, lengths.inputs)] * count, 1):
                group.greedy(np.ones(len(own), int))
        return BatchLimits(min(self.round_tokens, many * sizes.row_length), self.round_inputs)

    def by_shard(self, values: np.ndarray, shards: np.ndarray, size: int) -> np.ndarray:
        """Puts each value on its shard, in order, and pads each shard's to `size`."""
        padded = np.zeros((self.shards, size, *values.shape[1:]), np.int32)
        padded[shards, _ranks(shards)] = values
        return padded

    def upload(self, arrays: Any) -> Any:
        return jax.tree.map(lambda array: distribute(array, self.mesh, "batch"), arrays)


@dataclasses.dataclass(frozen=True)
class PooledGroup:
    backend: AcceleratorBackend
    sizes: Sizes
    pool: Pool

    def greedy(self, limits: np.ndarray) -> list[Generation]:
        tokens = np.full((len(limits), self.sizes.max_length), OPEN, np.int32)
        return self.complete(np.arange(len(limits)), tokens, limits)

    def log_likelihoods(self, candidates: Sequence[Sequence[Tokens]]) -> list[np.ndarray]:
        inputs = np.repeat(np.arange(len(candidates)), [len(row) for row in candidates])
        flat = [candidate for row in candidates for candidate in row]
        tokens = np.zeros((len(flat), self.sizes.max_length), np.int32)
        for row, candidate in zip(tokens, flat, strict=True):
            row[: len(candidate)] = candidate
        scored = self.complete(inputs, tokens, np.array([*map(len, flat)]))
        return by_input(np.array([one.log_probability for one in scored]), candidates)

    def beam_search(self, beams: int) -> list[list[Generation]]:
        found: dict[int, list[Generation]] = {}
        for inputs in _batches(self.pool.shards, max(1, self.sizes.slots // beams)):
            decoder = _BeamDecoder(self, inputs, beams)
            best = beam_search(decoder, len(inputs), self.sizes.max_length, beams)
            found.update(zip(inputs.tolist(), best, strict=True))
        return [found[index] for index in range(len(found))]

    def complete(
        self, inputs: np.ndarray, tokens: np.ndarray, lengths: np.ndarray
    ) -> list[Generation]:
        """Fills in the open tokens of sequences, each for one of the inputs, and scores them."""
        found: dict[int, Generation] = {}
        for batch in _batches(self.pool.shards[inputs], self.sizes.queue):
            done = self._work_through(inputs[batch], tokens[batch], lengths[batch])
            found.update(zip(batch.tolist(), done, strict=True))
        return [found[index] for index in range(len(found))]

    def _work_through(
        self, inputs: np.ndarray, tokens: np.ndarray, lengths: np.ndarray
    ) -> Iterator[Generation]:
        backend, sizes, shards = self.backend, self.sizes, self.pool.shards[inputs]
        decoder, vectors = backend.decoder, self.pool.vectors_srtd
        counts = np.bincount(shards, minlength=backend.shards).astype(np.int32)
        queue = Queue(
            size_s=counts,
            taken_s=np.zeros_like(counts),
            steps_s=np.zeros_like(counts),
            spans_sn3=backend.by_shard(self.pool.spans[inputs], shards, sizes.queue),
            tokens_snl=backend.by_shard(tokens, shards, sizes.queue),
            lengths_sn=backend.by_shard(lengths, shards, sizes.queue),
            log_probabilities_sn=np.zeros((backend.shards, sizes.queue), np.float32),
        )
        queue = backend.upload(queue)
        many = sizes.slots > sizes.few_slots and counts.max() > _REFILLS_OF_FEW * sizes.few_slots
        count = sizes.slots if many else sizes.few_slots
        slots = decoder.idle_slots(backend.shards, count, sizes.max_length)
        if many:
            queue, slots = decoder.work_through(queue, slots, vectors, sizes.few_slots)
            slots = narrow(slots, sizes.few_slots)
        queue, _ = decoder.work_through(queue, slots, vectors, 0)

        results = _replicate((queue.tokens_snl, queue.lengths_sn, queue.log_probabilities_sn))
        tokens, lengths, totals = (x[shards, _ranks(shards)] for x in jax.device_get(results))
        lengths -= tokens[np.arange(len(tokens)), lengths - 1] == EOS_ID
        for row, length, total in zip(tokens, lengths.tolist(), totals.tolist(), strict=True):
            yield Generation(row[:length].tolist(), total)


class _BeamDecoder:
    """The host ranks beams, so each token is one program. An input's beams stay in its shard."""

    def __init__(self, group: PooledGroup, inputs: np.ndarray, beams: int) -> None:
        self.backend, self.sizes, self.pool = group.backend, group.sizes, group.pool
        self.inputs, self.beams = inputs, beams
        self.slots = self._slots_for(beams * int(np.bincount(self.shards).max()))
        idle = self.backend.decoder.idle_slots(
            self.backend.shards, self.slots, self.sizes.max_length
        )
        self.caches = idle.caches

    @property
    def shards(self) -> np.ndarray:
        return self.pool.shards[self.inputs]

    def step(self, tokens: np.ndarray, positions: np.ndarray, best: int) -> Any:
        decoder, shards = self.backend.decoder, self.shards
        fields = (self.pool.spans[self.inputs], tokens[:, 0], positions)
        by_slot = self.backend.upload(
            [self.backend.by_shard(x, shards, self.slots) for x in fields]
        )
        y, self.caches = decoder.step(self.caches, self.pool.vectors_srtd, *by_slot)
        rows = shards * self.slots + _ranks(shards)
        return tuple(x[rows] for x in jax.device_get(decoder.best_tokens(y, best)))

    def keep(self, rows: np.ndarray) -> None:
        parents, self.inputs = _ranks(self.shards)[rows], self.inputs[rows]
        self.slots = self._slots_for(int(np.bincount(self.shards).max()))
        by_slot = self.backend.by_shard(parents, self.shards, self.slots)
        self.caches = take_caches(self.caches, self.backend.upload(by_slot))

    def _slots_for(self, rows: int) -> int:
        few = rows <= self.sizes.few_slots
        return self.sizes.few_slots if few else max(self.sizes.slots, power_of_two(self.beams))


def _ranks(shards: np.ndarray) -> np.ndarray:
    """How many items of its own shard come before each. `shards` never decreases."""
    return np.arange(len(shards)) - np.searchsorted(shards, shards)


def _batches(shards: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """The indices of up to `size` items of every shard at a time."""
    numbers = _ranks(shards) // size
    return (np.flatnonzero(numbers == number) for number in range(numbers.max(initial=-1) + 1))


@functools.partial(jax.jit, out_shardings=partition([]))
def _replicate(arrays: Any) -> Any:
    return arrays
