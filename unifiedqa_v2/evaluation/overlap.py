"""Finds evaluation examples that are in the training data too.

Training data is reduced to sorted 64-bit hashes, which are kept on disk and mapped, so it is read
once, however many evaluations follow.
"""

import collections
import dataclasses
import hashlib
import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from etils import epath

from unifiedqa_v2 import locations
from unifiedqa_v2.datasets.sources import Source
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.evaluation.bootstrap import MeanScore, passage_key
from unifiedqa_v2.evaluation.history import TrainedOn
from unifiedqa_v2.evaluation.results import Overlap, OverlapCheck, Results, read_predictions
from unifiedqa_v2.evaluation.scorers import Prediction
from unifiedqa_v2.runtime.progress import progress
from unifiedqa_v2.storage.files import drafting

# Part of the name of a cached index. Raise it when `_hashes` changes.
_INDEX_VERSION = 1
_IGNORED = b" \t\r\n.,;:?!'\""
# The hash of a text that is absent, which matches nothing.
_NOTHING = 0
_ROWS_AT_ONCE = 512
_IDS_SHOWN = 5

_log = logging.getLogger(__name__)


def check(folder: epath.Path, results: Results, training: TrainedOn) -> None:
    """Fills in the overlap of every task of the results."""
    indices = dict(_indices(training.sources))
    if not indices and results.overlap_check:
        return  # What an earlier command found still holds.
    results.overlap_check = OverlapCheck(
        against=training.description,
        checked=list(indices),
        unavailable=[name for name in training.sources if name not in indices],
    )
    for name, result in results.tasks.items() if indices else ():
        found = _overlap(name, read_predictions(folder, name), indices)
        if result.metrics:  # A score of a whole set is no mean of its examples' scores.
            found = dataclasses.replace(found, score_without=None)
        results.tasks[name] = dataclasses.replace(result, overlap=found)


def _indices(sources: Mapping[str, Source | None]) -> Iterator[tuple[str, np.ndarray]]:
    with progress("Reading training data", len(sources)) as show:
        for done, (name, source) in enumerate(sources.items()):
            show(done, name)
            try:
                if source:
                    yield name, _index(source)
            except UserError as error:
                _log.warning("Overlap with %s is not checked: %s", name, error)


def _index(source: Source) -> np.ndarray:
    """Three sorted rows of hashes: of whole examples, of questions and of passages."""
    cache = epath.Path(locations.cache_dir()) / "overlap"
    path = cache / f"{_INDEX_VERSION}-{source.fingerprint()}.npy"
    if not path.exists():
        trained = (
            _hashes(x.question, x.options, x.context) for x in source.examples() if x.answers
        )
        hashes = itertools.chain([(_NOTHING,) * 3], trained)  # Never empty.
        index = np.sort(np.fromiter(hashes, np.dtype((np.uint64, 3))).T)
        cache.mkdir(parents=True, exist_ok=True)
        with drafting(path) as draft, open(draft, "wb") as file:
            np.save(file, np.ascontiguousarray(index))
    return np.load(path, mmap_mode="r")


def _overlap(name: str, rows: Iterator[Prediction], indices: Mapping[str, np.ndarray]) -> Overlap:
    counts, unseen = np.zeros(3, int), MeanScore(name)
    sources: collections.Counter[str] = collections.Counter()
    first_ids: list[str] = []
    # Only hashes are held, as passages may be long.
    light = (
        (
            row["id"],
            (row["score"], passage_key(row["context"])),
            _hashes(row["question"], row["options"], row["context"]),
        )
        for row in rows
    )
    while block := list(itertools.islice(light, _ROWS_AT_ONCE)):
        ids, scores, hashes = zip(*block, strict=True)
        wanted = np.array(hashes, np.uint64).T
        found = {source: _contains(index, wanted) for source, index in indices.items()}
        sources.update({source: int(hits[0].sum()) for source, hits in found.items()})
        anywhere = np.any(list(found.values()), axis=0)
        counts += anywhere.sum(axis=1)
        first_ids = [*first_ids, *itertools.compress(ids, anywhere[0])][:_IDS_SHOWN]
        for score, passage in itertools.compress(scores, ~anywhere[0]):
            unseen.add(score, passage)
    examples, questions, passages = counts.tolist()
    return Overlap(
        examples=examples,
        questions=questions,
        passages=passages,
        sources=dict((+sources).most_common()),
        first_ids=first_ids,
        score_without=unseen.estimate(),
    )


def _contains(index: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    nearest = [
        known.take(known.searchsorted(row), mode="clip")
        for known, row in zip(index, wanted, strict=True)
    ]
    return (np.array(nearest) == wanted) & (wanted != _NOTHING)


def _hashes(question: str, options: Sequence[str], context: str) -> tuple[int, int, int]:
    asked, passage = _hash([_folded(question)]), _hash([_folded(context)])
    whole = _hash([b"%d %d" % (asked, passage), *sorted(map(_folded, options))])
    return whole, asked, passage


def _folded(text: str) -> bytes:
    return text.casefold().encode().translate(None, _IGNORED)


def _hash(parts: Iterable[bytes]) -> int:
    text = b"\n".join(parts)
    return int.from_bytes(hashlib.sha256(text).digest()[:8]) if text else _NOTHING
