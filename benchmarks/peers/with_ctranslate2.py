"""CTranslate2, in float32 or int8."""

import os
import statistics
from pathlib import Path

import ctranslate2
import transformers

from benchmarks.workload import TARGET_LENGTH, Pair, timed
from unifiedqa_v2.model.formats import hub

_GREEDY = {"beam_size": 1, "max_decoding_length": TARGET_LENGTH, "min_decoding_length": 0}
_CORES = len(os.sched_getaffinity(0))


def convert(model: str, folder: Path) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    ctranslate2.converters.TransformersConverter(model).convert(str(folder), force=True)


def answer(
    folder: Path, pairs: list[Pair], *, tokens: int, compute_type: str
) -> tuple[float, list[list[int]]]:
    """A batch on each core is faster than all cores on each batch. It sorts by length itself."""
    translator = ctranslate2.Translator(
        str(folder), compute_type=compute_type, inter_threads=_CORES, intra_threads=1
    )
    pieces = hub.standard_vocabulary().processor
    inputs = [pieces.id_to_piece(inputs) for inputs, _ in pairs]
    translator.translate_batch(inputs[:2], **_GREEDY)
    seconds, results = timed(
        lambda: translator.translate_batch(
            inputs, max_batch_size=tokens, batch_type="tokens", **_GREEDY
        )
    )
    return seconds, [pieces.piece_to_id(result.hypotheses[0]) for result in results]


def answer_singly(folder: Path, pairs: list[Pair]) -> float:
    translator = ctranslate2.Translator(str(folder), intra_threads=_CORES)
    pieces = hub.standard_vocabulary().processor
    inputs = [pieces.id_to_piece(inputs) for inputs, _ in pairs]
    for _ in range(2):
        times = [timed(lambda x=x: translator.translate_batch([x], **_GREEDY))[0] for x in inputs]
    return statistics.fmean(times)
