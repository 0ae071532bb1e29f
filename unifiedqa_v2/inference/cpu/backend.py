"""The engine's backend for CPUs."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
from jax.sharding import Mesh

from unifiedqa_v2.inference.backend import BatchLimits, Generation, Group
from unifiedqa_v2.inference.beams import beam_search
from unifiedqa_v2.inference.cpu import warm_up
from unifiedqa_v2.inference.cpu.batching import Encoded, encode_in_groups
from unifiedqa_v2.inference.cpu.decoder import Decoder
from unifiedqa_v2.inference.cpu.greedy import greedy
from unifiedqa_v2.inference.cpu.programs import Programs
from unifiedqa_v2.inference.cpu.scoring import log_likelihoods
from unifiedqa_v2.model.config import Lengths
from unifiedqa_v2.model.packing import Tokens
from unifiedqa_v2.model.t5 import T5


class CpuBackend:
    round_tokens = 110_000
    round_inputs = 4096

    def __init__(self, model: T5, mesh: Mesh, lengths: Lengths) -> None:
        self.programs = Programs(model, mesh)
        self.lengths = lengths

    def encode(self, inputs: Sequence[Tokens], beams: int) -> Iterator[tuple[list[int], Group]]:
        for indices, encoded in encode_in_groups(self.programs, inputs, self.lengths, beams):
            yield indices, _Group(encoded, self.lengths.targets)

    def warm_up(self) -> BatchLimits:
        warm_up.warm_up(self.programs, self.lengths)
        return warm_up.LIMITS


@dataclasses.dataclass(frozen=True)
class _Group:
    encoded: Encoded
    max_length: int

    def greedy(self, limits: np.ndarray) -> list[Generation]:
        return greedy(self.encoded, self.max_length, limits)

    def beam_search(self, beams: int) -> list[list[Generation]]:
        decoder = Decoder(self.encoded, self.max_length)
        return beam_search(decoder, len(self.encoded), self.max_length, beams)

    def log_likelihoods(self, candidates: Sequence[Sequence[Tokens]]) -> list[np.ndarray]:
        return log_likelihoods(self.encoded, candidates)
