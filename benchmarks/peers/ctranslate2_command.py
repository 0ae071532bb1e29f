"""The least that does `uqa answer`'s job for Flan: ctranslate2_command.py MODEL TYPE PIECES FILE

It has our prompts, and cuts a long input. It scores the letters of a question's options, and
generates for any other question. So it gives no offsets, and does not judge whether to abstain.
"""

import json
import os
import string
import sys

# CTranslate2 would import these for its converters, which takes seconds.
sys.modules.update(torch=None, transformers=None)

import ctranslate2  # noqa: E402
import numpy as np  # noqa: E402
import sentencepiece  # noqa: E402

_BATCHES = {"max_batch_size": 2048, "batch_type": "tokens"}


def prompt(row: dict) -> str:
    options = zip(string.ascii_uppercase, row.get("options") or (), strict=False)
    listed = " ".join(f"{letter}. {text}" for letter, text in options)
    ending = f"Options: {listed} Answer:" if listed else "Answer:"
    return f"{row.get('context', '')} Question: {row['question']} {ending}"


def main(model: str, compute_type: str, pieces_file: str, file: str) -> None:
    cores = len(os.sched_getaffinity(0))
    translator = ctranslate2.Translator(
        model, compute_type=compute_type, inter_threads=cores, intra_threads=1
    )
    pieces = sentencepiece.SentencePieceProcessor(pieces_file)
    with open(file, encoding="utf-8") as lines:
        rows = [*map(json.loads, lines)]
    encoded = [[*x[-511:], "</s>"] for x in pieces.encode([*map(prompt, rows)], out_type=str)]
    kinds = (
        [x for x, row in zip(encoded, rows, strict=True) if bool(row.get("options")) == y]
        for y in (True, False)
    )
    # One step gives the letters' likelihoods. Its own `score_batch` would encode once for each.
    ranked = translator.translate_batch(
        next(kinds), beam_size=1, max_decoding_length=1, return_logits_vocab=True, **_BATCHES
    )
    written = translator.translate_batch(
        next(kinds), beam_size=1, max_decoding_length=100, return_scores=True, **_BATCHES
    )
    ranked, written = iter(ranked), iter(written)
    letters = pieces.piece_to_id([f"▁{letter}" for letter in string.ascii_uppercase])
    for row in rows:
        if options := row.get("options"):
            logits = np.asarray(next(ranked).logits[0][0]).ravel()[letters[: len(options)]]
            print(json.dumps({"answer": options[logits.argmax()]}))
        else:
            print(json.dumps({"answer": pieces.decode(next(written).hypotheses[0])}))


if __name__ == "__main__":
    main(*sys.argv[1:])
