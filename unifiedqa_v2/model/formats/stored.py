"""A model on disk, opened but not yet read."""

import dataclasses
import os
from collections.abc import Callable, Mapping

import jax
import numpy as np
from jax.sharding import Mesh
from jax.typing import DTypeLike

from unifiedqa_v2.errors import Damage
from unifiedqa_v2.model.config import Lengths, T5Config
from unifiedqa_v2.model.vocabulary import Vocabulary
from unifiedqa_v2.model.weights import (
    SliceReader,
    Weights,
    count_parameters,
    stream_weights,
    weight_specs,
)
from unifiedqa_v2.runtime import hosts
from unifiedqa_v2.storage.run_folder import checksum

_MOST_PARAMETERS_READ_WHOLE = 100_000_000
# Training moves every entry of a weight that it moves at all, so a corner of each tells it.
_CORNER = 128


@dataclasses.dataclass(frozen=True, kw_only=True)
class StoredModel:
    # What messages call it.
    source: str = "the model"
    config: T5Config
    vocabulary: Vocabulary
    # The name of its `Template`, if it gives one.
    template: str | None = None
    # Takes the names and shapes of `weight_specs`, whatever the format's own are.
    read: SliceReader
    # Only a run has these: each weight's checksum, what it was trained with, and how far.
    checksums: Mapping[str, int] | None = None
    lengths: Lengths = dataclasses.field(default_factory=Lengths)
    step: int | None = None
    # Of weights that were left on the Hub, and that the first `read` fetches.
    bytes_to_download: int = 0
    # If the model is another with a LoRA adapter. `read` gives their sum.
    adapter: Adapter | None = None

    def __post_init__(self) -> None:
        self.vocabulary.check_fits(self.config.vocab_size)

    @property
    def lasting_name(self) -> str:
        """Opens these weights from any folder, even once their run has gone on."""
        return os.path.abspath(self.source) if os.path.exists(self.source) else self.source

    def identifying_checksums(self) -> Mapping[str, int]:
        """They tell one model from another, without reading a large one whole."""
        if self.checksums is not None:
            return self.checksums
        side = None if count_parameters(self.config) <= _MOST_PARAMETERS_READ_WHOLE else _CORNER
        checksums = {}
        for name, spec in weight_specs(self.config).items():
            part = self.read(name, tuple(slice(side and min(side, n)) for n in spec.shape))
            checksums[name] = int(checksum(np.asarray(part, np.float32)))
        return checksums

    def weight(self, name: str, index: tuple[slice, ...] = ()) -> np.ndarray:
        return finite(self.read(name, index), name, self.source)

    def load(self, mesh: Mesh, dtype: DTypeLike = "float32", in_int8: bool = False) -> Weights:
        """Each process reads only its own shards."""
        sums: dict[tuple[str, str], int] = {}

        def read(name: str, index: tuple[slice, ...]) -> np.ndarray:
            part = self.weight(name, index)
            if self.checksums and mesh.size > 1:
                sums[name, _corner(index)] = checksum(part)
            return part

        weights = hosts.together(lambda: stream_weights(read, self.config, mesh, dtype, in_int8))
        if self.checksums and mesh.size > 1:
            own = [_own_sum(name, jax.tree.leaves(x)[0], sums) for name, x in weights.items()]
            totals = hosts.gather(own).sum(0, np.uint32) if mesh.is_multi_process else own
            for name, total in zip(weights, totals, strict=True):
                if total != self.checksums.get(name, total):
                    raise Damage(f"{self.source} is damaged: {name} does not match its checksum")
        return weights


@dataclasses.dataclass(frozen=True, kw_only=True)
class Adapter:
    base: StoredModel
    # The largest of any kernel's.
    rank: int
    # Of each kernel that it adapts.
    scales: Mapping[str, float]
    # A kernel's two factors in float32: [inputs, rank] and [rank, outputs].
    read: Callable[[str], tuple[np.ndarray, np.ndarray]]

    def at_scale(self, kernel: str, scale: float) -> tuple[np.ndarray, np.ndarray]:
        """Factors that add the same to the kernel under another scale."""
        down, up = self.read(kernel)
        return down, up * (self.scales[kernel] / scale)

    def merged(self) -> StoredModel:
        """Each weight is summed as it is read."""

        def read(name: str, index: tuple[slice, ...]) -> np.ndarray:
            if name not in self.scales:
                return self.base.weight(name, index)
            (down, up), (rows, columns) = self.read(name), (*index, slice(None), slice(None))[:2]
            return self.base.weight(name, index) + self.scales[name] * down[rows] @ up[:, columns]

        return dataclasses.replace(self.base, read=read, checksums=None, step=None, adapter=self)


def finite(weight: np.ndarray, name: str, source: object) -> np.ndarray:
    if not np.isfinite(weight).all():
        raise Damage(f"{source} cannot be used: {name} holds values that are not finite")
    return weight


def _own_sum(name: str, weight: jax.Array, sums: Mapping[tuple[str, str], int]) -> np.uint32:
    """Of this process's shards. A shard that several devices hold counts for the first."""
    first_copies = (shard for shard in weight.addressable_shards if shard.replica_id == 0)
    return np.sum([sums[name, _corner(x.index)] for x in first_copies], dtype=np.uint32)


def _corner(index: tuple[slice, ...]) -> str:
    """Names a shard by the axes along which it does not start at 0."""
    return str([(axis, part.start) for axis, part in enumerate(index) if part.start])
