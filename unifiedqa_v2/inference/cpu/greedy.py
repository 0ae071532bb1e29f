"""Greedy decoding, with speculative decoding that drafts tokens from the input.

Most answers copy from the input. So a step also reads a guess at the next tokens, and keeps as
much of it as the model would have written itself. A wrong guess changes nothing. For the input
"it was built by ana ray in 1999", once the model has written "ana":

    read by the step       ana  ray  in    1999    the last token, then what follows it there
    the model's next ones  ray  END  1999  END
    kept                   ray  END                up to the first that differs from the guess
"""

import numpy as np

from unifiedqa_v2.inference.backend import Generation
from unifiedqa_v2.inference.cpu.batching import Encoded, padded_rows
from unifiedqa_v2.inference.cpu.decoder import Decoder
from unifiedqa_v2.model.packing import pack_inputs
from unifiedqa_v2.model.vocabulary import EOS_ID, PAD_ID

_MATCHED_TOKENS = 3
# With fewer rows copying, reading the guesses would cost more than it saves.
_SHARE_COPYING = 0.4
# Enough to hold the letters of all the options, nearly always.
OPENINGS = 16


def greedy(encoded: Encoded, max_length: int, limits: np.ndarray) -> list[Generation]:
    decoder, count = Decoder(encoded, max_length), len(encoded)
    sources, _ = pack_inputs([[tokens] for tokens in encoded.tokens], count, encoded.longest)
    # Each row starts with the token that the decoder reads first.
    written = np.full((count, 1 + max_length), PAD_ID)
    lengths, totals = np.zeros(count, int), np.zeros(count)
    # The input that each of the decoder's rows answers, and whether it is still writing.
    inputs, live = np.arange(count), np.ones(count, bool)
    openings: list[list] = []
    while live.any():
        if padded_rows(int(live.sum()), encoded.programs.shards) < decoder.rows:
            decoder.keep(np.flatnonzero(live))
            inputs, live = inputs[live], live[live]
        else:
            decoder.finish(np.flatnonzero(~live))

        positions = lengths[inputs] * live
        recent = written[inputs[:, None], (positions[:, None] - range(_MATCHED_TOKENS)).clip(0)]
        guesses, copying = guess(sources[inputs], recent, decoder.width - 1)
        if copying[live].mean() < _SHARE_COPYING:
            guesses = guesses[:, :0]
        read = np.column_stack([recent[:, 0], guesses])
        likeliest = decoder.step(read, positions, 1 if openings else OPENINGS)
        openings = openings or [x[:, 0].tolist() for x in likeliest]
        following, scores = (best[..., 0] for best in likeliest)

        right = (guesses == following[:, :-1]) & (guesses != EOS_ID)
        places = positions[:, None] + 1 + np.arange(read.shape[1])
        kept = np.column_stack([live, right]).cumprod(1, bool) & (places <= limits[inputs, None])
        written[inputs[kept.nonzero()[0]], places[kept]] = following[kept]
        lengths[inputs] += kept.sum(1)
        totals[inputs] += scores.sum(1, where=kept)
        live &= (written[inputs, lengths[inputs]] != EOS_ID) & (lengths < limits)[inputs]
    rows = zip(
        written.tolist(),
        lengths,
        totals.tolist(),
        map(dict, map(zip, *openings, strict=True)),
        strict=True,
    )
    return [
        Generation([token for token in row[1 : 1 + length] if token != EOS_ID], total, firsts)
        for row, length, total, firsts in rows
    ]


def guess(sources: np.ndarray, recent: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """What follows in each source where it best matches its recent tokens, given newest first.

    Also says which rows seem to be copying: their only token matches, or their last two do.
    """
    matched = np.zeros(sources.shape, np.int8)
    for tokens in recent.T[::-1, :, None]:
        matched = ((sources == tokens) & (tokens != PAD_ID)) * (1 + np.roll(matched, 1, 1))
    following = (matched.argmax(1)[:, None] + 1 + np.arange(count)) % sources.shape[1]
    copying = matched.max(1) > (recent[:, 1] != PAD_ID)
    return np.take_along_axis(sources, following, 1), copying
