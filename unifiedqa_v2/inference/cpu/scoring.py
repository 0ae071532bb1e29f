"""The likelihood of given answers. All candidates for an input read its one encoding."""

import itertools
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from unifiedqa_v2.inference.backend import by_input, power_of_two
from unifiedqa_v2.inference.cpu.batching import Encoded
from unifiedqa_v2.model.packing import CHUNK_LENGTH, Tokens, pack_targets

# For each input, those of its candidates that one shard reads in one call.
_Pack = list[list[Tokens]]
_FEWEST_CHUNKS = 2
MOST_CHUNKS = 32


def log_likelihoods(encoded: Encoded, candidates: Sequence[Sequence[Tokens]]) -> list[np.ndarray]:
    """For each input, the log-probability of each of its candidates."""
    programs = encoded.programs
    longest = max((len(tokens) for row in candidates for tokens in row), default=0)
    waiting = _split(candidates, max(MOST_CHUNKS, _chunks(longest)))
    calls = []
    while packs := list(itertools.islice(waiting, programs.shards)):
        packs += [[]] * (programs.shards - len(packs))
        needed = max(sum(_chunks(sum(map(len, row))) for row in pack) for pack in packs)
        chunks = power_of_two(max(needed, _FEWEST_CHUNKS))
        laid_out = [
            pack_targets([[(1, tokens) for tokens in row] for row in pack], chunks, CHUNK_LENGTH)
            for pack in packs
        ]
        targets = jax.tree.map(lambda *fields: np.stack(fields), *laid_out)
        inputs = np.where(targets.decoder_segment_ids.any(-1), targets.rows, -1)
        calls.append((targets, programs.likelihoods(targets, encoded.memory(inputs.ravel()))))

    totals: list[float] = []
    for targets, by_token in jax.device_get(calls):
        real = targets.decoder_segment_ids > 0
        candidate = np.cumsum(targets.decoder_positions[real] == 0) - 1
        totals += np.bincount(candidate, by_token[real]).tolist()
    return by_input(np.array(totals), candidates)


def _chunks(tokens: int) -> int:
    return -(-tokens // CHUNK_LENGTH)


def _split(candidates: Sequence[Sequence[Tokens]], chunks: int) -> Iterator[_Pack]:
    """Fills packs in order. A row's candidates may run on into the next pack."""
    pack: _Pack = [[] for _ in candidates]
    used = 0
    for row, sequences in enumerate(candidates):
        used += -used % CHUNK_LENGTH
        for tokens in sequences:
            if used + len(tokens) > chunks * CHUNK_LENGTH:
                yield pack
                pack, used = [[] for _ in candidates], 0
            pack[row].append(tokens)
            used += len(tokens)
    if used:
        yield pack
