"""Tokenised training examples on the local disk, mapped into memory.

A cache is a folder named by a hash of all that went into it, so a change of data, vocabulary or
encoding leads to another folder. It appears by one rename, once it is whole.

    tokens.bin    int32: each example's input, then its target
    offsets.bin   int64: where each of those starts, and the end of the last
    summary.json  format version, counts, and a hash of the tokens
"""

import hashlib
import itertools
import json
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import filelock
import numpy as np

from unifiedqa_v2 import locations
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.config import Lengths
from unifiedqa_v2.model.vocabulary import cut

FORMAT_VERSION = 1

# Input and target tokens for some examples, each sequence with its end token.
Tokenised = tuple[list[list[int]], list[list[int]]]


class TokenCache:
    def __init__(self, folder: Path) -> None:
        summary = json.loads((folder / "summary.json").read_bytes())
        self.fingerprint: str = summary["fingerprint"]
        self.cut_inputs: int = summary["cut_inputs"]
        self.cut_targets: int = summary["cut_targets"]
        # Plain views, because slicing a memmap is several times slower.
        self.tokens = np.asarray(np.memmap(folder / "tokens.bin", np.int32, "r"))
        self.offsets = np.asarray(np.memmap(folder / "offsets.bin", np.int64, "r"))

    def __len__(self) -> int:
        return len(self.offsets) // 2

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        start, middle, end = self.offsets[2 * index : 2 * index + 3].tolist()
        return self.tokens[start:middle], self.tokens[middle:end]


def open_cache(
    name: str, origin: object, lengths: Lengths, tokenise: Callable[[], Iterable[Tokenised]]
) -> TokenCache:
    """The cache for `origin`, a JSON description of the data, filled first if there is none."""
    described = json.dumps([FORMAT_VERSION, origin, lengths.inputs, lengths.targets])
    folder = locations.cache_dir() / "tokens" / hashlib.sha256(described.encode()).hexdigest()[:32]
    if not folder.exists():
        # Of several processes on one host, one fills the cache and the others wait for it.
        with filelock.FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                partial = folder.with_suffix(".partial")
                partial.mkdir(exist_ok=True)
                try:
                    _fill(name, partial, lengths, tokenise())
                    partial.rename(folder)
                finally:
                    shutil.rmtree(partial, ignore_errors=True)
    return TokenCache(folder)


def _fill(name: str, folder: Path, lengths: Lengths, blocks: Iterable[Tokenised]) -> None:
    digest = hashlib.sha256()
    written = cut_inputs = cut_targets = 0
    with (folder / "tokens.bin").open("wb") as tokens, (folder / "offsets.bin").open("wb") as ends:
        ends.write(np.zeros(1, np.int64).data)
        for inputs, targets in blocks:
            cut_inputs += sum(len(sequence) > lengths.inputs for sequence in inputs)
            cut_targets += sum(len(sequence) > lengths.targets for sequence in targets)
            sequences = [
                sequence
                for first, second in zip(inputs, targets, strict=True)
                for sequence in (cut(first, lengths.inputs), cut(second, lengths.targets))
            ]
            flat = np.fromiter(itertools.chain.from_iterable(sequences), np.int32)
            tokens.write(flat.data)
            digest.update(flat.data)
            ends.write((written + np.cumsum([*map(len, sequences)], dtype=np.int64)).data)
            written += len(flat)
    if not written:
        raise UserError(f"{name} has no labelled examples to train on")
    summary = {
        "format_version": FORMAT_VERSION,
        "name": name,
        "fingerprint": digest.hexdigest(),
        "cut_inputs": cut_inputs,
        "cut_targets": cut_targets,
    }
    (folder / "summary.json").write_text(json.dumps(summary))
