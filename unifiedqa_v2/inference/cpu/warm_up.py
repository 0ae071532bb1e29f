"""Compiles every shape that a server's batches can take, so that no request waits for one."""

import copy

import numpy as np

from unifiedqa_v2.inference.backend import BatchLimits, power_of_two
from unifiedqa_v2.inference.cpu import batching, scoring
from unifiedqa_v2.inference.cpu.decoder import CACHE_LENGTHS, Decoder
from unifiedqa_v2.inference.cpu.greedy import OPENINGS
from unifiedqa_v2.inference.cpu.programs import Programs
from unifiedqa_v2.model.config import Lengths
from unifiedqa_v2.model.packing import CHUNK_LENGTH, Inputs
from unifiedqa_v2.model.vocabulary import EOS_ID

# A second or two of a small model's work on two cores.
LIMITS = BatchLimits(tokens=16_384, inputs=128)


def warm_up(programs: Programs, lengths: Lengths) -> None:
    """With one pool for all batches, the decoder's shapes do not depend on the inputs' lengths."""
    programs.reserve_pool(power_of_two(2 * max(LIMITS.tokens, 8 * lengths.inputs)))
    for count, length in batching.encoder_shapes(lengths.inputs, programs.shards):
        tokens = np.ones((count, length), np.int32)
        pool = programs.encode_into(programs.take_pool(0), 0, Inputs(tokens, tokens))
        programs.put_back(pool)

    counts = {batching.padded_rows(n + 1, programs.shards) for n in range(LIMITS.inputs)}
    for count in counts:
        for _, encoded in batching.encode_in_groups(programs, [[EOS_ID]] * count, lengths):
            _decode(encoded, lengths.targets, sorted(x for x in counts if x < count))
    [(_, encoded)] = batching.encode_in_groups(programs, [[EOS_ID]], lengths)
    for chunks in range(scoring.MOST_CHUNKS.bit_length()):
        scoring.log_likelihoods(encoded, [[[EOS_ID]] * (CHUNK_LENGTH << chunks)])
    scoring.log_likelihoods(encoded, [[[EOS_ID] * lengths.targets]])


def _decode(encoded: batching.Encoded, longest: int, fewer_rows: list[int]) -> None:
    """At each length of the caches, steps of both widths, and a move to each smaller batch."""
    decoder = Decoder(encoded, longest)
    decoder.step(np.zeros((1, 1), np.int32), np.array([0]), OPENINGS)
    for position in (0, *(length for length in CACHE_LENGTHS if length < longest)):
        for width in {1, decoder.width}:
            decoder.step(np.zeros((1, width), np.int32), np.array([position]))
        for rows in fewer_rows:
            smaller = copy.copy(decoder)
            smaller.keep(np.arange(rows))
            smaller.step(np.zeros((1, 1), np.int32), np.array([position]))
