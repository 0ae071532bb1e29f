"""Training rows in a temporary file, so that millions can be shuffled in little memory."""

import array
import hashlib
import json
import logging
import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from unifiedqa_v2.datasets.sources import Source
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.relations.data.no_answer_found import without_token
from unifiedqa_v2.relations.models.features import gold_offsets
from unifiedqa_v2.training.shuffling import ShuffledPasses

# This many batches are drawn together and sorted by length, so that little is padding.
_BLOCK_STEPS = 16

_log = logging.getLogger(__name__)


class SpanRow(NamedTuple):
    question: str
    context: str
    # The answer's offsets, which are equal for a negative.
    start: int
    end: int


class SpanRows:
    """The rows of all the sources as one dataset, in which each counts alike."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._ends = array.array("q", [0])
        self.fingerprints = {source.name: self._add(source) for source in sources}
        self._file.flush()

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int) -> SpanRow:
        start, end = self._ends[index], self._ends[index + 1]
        return SpanRow(*json.loads(os.pread(self._file.fileno(), end - start, start)))

    def texts(self) -> Iterator[str]:
        return (text for index in range(len(self)) for text in self[index][:2])

    def batches(self, size: int, seed: int, first_step: int) -> Iterator[list[SpanRow]]:
        """Endless. A step's rows depend only on the seed and the step."""
        shuffled = ShuffledPasses(len(self), seed)
        # No longer than the data, so that a batch does not fill with copies of a few rows.
        steps = max(1, min(_BLOCK_STEPS, len(self) // size))
        block, taken = divmod(first_step, steps)
        while True:
            drawn = range(block * steps * size, (block + 1) * steps * size)
            rows = sorted((self[shuffled[n]] for n in drawn), key=lambda row: len(row.context))
            for place in np.random.default_rng([seed, block]).permutation(steps)[taken:]:
                yield rows[place * size : (place + 1) * size]
            block, taken = block + 1, 0

    def _add(self, source: Source) -> str:
        digest, before, left_out = hashlib.sha256(), len(self), 0
        for example in map(without_token, source.examples()):
            if not (gold := gold_offsets(example) if example.answers else None):
                left_out += 1
                continue
            line = json.dumps([example.question, example.context, *gold]).encode()
            digest.update(line)
            self._ends.append(self._ends[-1] + self._file.write(line))
        if len(self) == before:
            raise UserError(f"{source.name} has no answer that is a span of its context")
        if left_out:
            message = "%s: %d questions have no answer in their context, and are not trained on"
            _log.warning(message, source.name, left_out)
        return digest.hexdigest()
