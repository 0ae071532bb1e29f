"""The likelihood of given answers. All candidates for an input read its one encoding."""

import itertools
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from unifiedqa_v2.inference.batching import power_of_two, sizes_for
from unifiedqa_v2.inference.programs import Memory, Programs
from unifiedqa_v2.model.packing import CHUNK_LENGTH, Tokens, pack_targets

# For each row of a pack, the candidates that one call reads.
_Pack = list[list[Tokens]]
_FEWEST_CHUNKS = 2


def log_likelihoods(
    programs: Programs, memory: Memory, candidates: Sequence[Sequence[Tokens]]
) -> list[np.ndarray]:
    """For each of the first rows of the memory, the log-probability of each of its candidates."""
    if not any(candidates):
        return [np.zeros(0) for _ in candidates]
    rows = len(memory.encoded_btd) // programs.shards
    longest = max(len(tokens) for row in candidates for tokens in row)
    most = max(sizes_for(programs).scored_chunks, _chunks(longest))
    # One pack a shard, so that no candidate needs another device's rows.
    shards = [
        _split(candidates[first : first + rows], most)
        for first in range(0, rows * programs.shards, rows)
    ]

    calls = []
    for packs in itertools.zip_longest(*shards, fillvalue=[]):
        needed = max(sum(_chunks(sum(map(len, row))) for row in pack) for pack in packs)
        chunks = power_of_two(max(needed, _FEWEST_CHUNKS))
        laid_out = [
            pack_targets([[(1, tokens) for tokens in row] for row in pack], chunks, CHUNK_LENGTH)
            for pack in packs
        ]
        targets = jax.tree.map(lambda *fields: np.stack(fields), *laid_out)
        calls.append((targets, programs.likelihoods(targets, memory)))

    by_shard: list[list[float]] = [[] for _ in shards]
    for targets, by_token in jax.device_get(calls):
        for shard, totals in enumerate(by_shard):
            real = targets.decoder_segment_ids[shard] > 0
            candidate = np.cumsum(targets.decoder_positions[shard][real] == 0) - 1
            totals += np.bincount(candidate, by_token[shard][real]).tolist()
    return np.split(np.concatenate(by_shard), np.cumsum([len(row) for row in candidates])[:-1])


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
