"""Shuffles an example's options on its tokens, so that the feed need not tokenise again.

SentencePiece splits text at spaces first, so an option has the same tokens under any label. A
second cache, beside a task's own, holds where each option starts and ends in the input.
"""

import dataclasses
import itertools
import random
import re
from collections.abc import Sequence

import numpy as np

from unifiedqa_v2.model.vocabulary import Vocabulary
from unifiedqa_v2.qa.encoding import SEPARATOR, option_label
from unifiedqa_v2.qa.example import Example
from unifiedqa_v2.qa.templates import Template
from unifiedqa_v2.training.token_cache import TokenCache

# A character for private use, which no template changes.
_MARK = "\ue000"
# Such as "all of the above" and "A and C", which another order would make false.
_POINTS_AT_OTHERS = re.compile(
    r"\b(?i:(of the|all|none) above|the (former|latter))\b"
    r"|\b[A-E]\)? ?(,|&|and|or|nor) ?\(?[A-E]\b|\([a-e]\)|\b[a-e] (and|or|nor) [b-e]\b"
)
_NO_LETTER = -1
_LETTERS = 26


class ShuffledOptions:
    def __init__(self, places: TokenCache, vocabulary: Vocabulary) -> None:
        self.places = places
        letters = vocabulary.encode([option_label(n).upper() for n in range(_LETTERS)])
        self._letters = [np.array(tokens, np.int32) for tokens in letters]

    def count(self) -> int:
        """Of the examples whose options move."""
        return int(np.count_nonzero(np.diff(self.places.offsets)[::2]))

    def shuffle(
        self, index: int, inputs: np.ndarray, targets: np.ndarray, rng: random.Random
    ) -> tuple[np.ndarray, np.ndarray]:
        bounds, gold = self.places[index]
        if not len(bounds):
            return inputs, targets
        # Bytes are cut and joined several times as fast as small arrays.
        content, width = inputs.tobytes(), inputs.itemsize
        cuts = [0, *[width * bound for bound in bounds.tolist()], len(content)]
        parts = [content[start:end] for start, end in itertools.pairwise(cuts)]
        order = sorted(range(len(bounds) // 2), key=lambda _: rng.random())
        parts[1::2] = [parts[2 * option + 1] for option in order]
        if (letter := gold.item()) != _NO_LETTER:
            targets = self._letters[order.index(letter)]
        return np.frombuffer(b"".join(parts), inputs.dtype), targets


def places(
    rows: Sequence[tuple[Example, str]],
    inputs: Sequence[np.ndarray],
    vocabulary: Vocabulary,
    template: Template,
) -> tuple[list[list[int]], list[list[int]]]:
    """For each row, the bounds of its options, and which of them its target is the letter of."""
    listings = [_listing(example, template) for example, _ in rows]
    encoded = iter(vocabulary.encode([part for listing in listings for part in listing]))
    bounds = [
        _find([next(encoded)[:-1] for _ in listing], tokens)
        for listing, tokens in zip(listings, inputs, strict=True)
    ]
    golds = [
        x.options.index(answer)
        if template.answers_by_letter(x) and answer in x.options
        else _NO_LETTER
        for x, answer in rows
    ]
    return bounds, [[gold] for gold in golds]


def _listing(example: Example, template: Template) -> list[str]:
    """The options as the input has them, and the labels between. Empty if they must stay."""
    if len(example.options) < 2 or any(map(_POINTS_AT_OTHERS.search, example.options)):
        return []
    marked = dataclasses.replace(
        example,
        options=tuple(f"{_MARK}{option}{_MARK}" for option in example.options),
        laid_out=example.laid_out and _marked(example.laid_out, example.options),
    )
    parts = template.input_text(marked).split(_MARK)
    # Marks change the prompt for a pair such as yes and no.
    is_same = "".join(parts).split() == template.input_text(example).split()
    return parts[1:-1] if is_same and len(parts) == 2 * len(example.options) + 1 else []


def _marked(laid_out: str, options: Sequence[str]) -> str:
    listed = "".join(rf"(\s*\(\w+\)\s*)({re.escape(option)})" for option in options)
    if not (found := re.search(re.escape(SEPARATOR) + listed, laid_out)):
        return laid_out
    marked = "".join(f"{part}{_MARK}" for part in found.groups())
    return laid_out[: found.start(1)] + marked + laid_out[found.end() :]


def _find(parts: list[list[int]], tokens: np.ndarray) -> list[int]:
    """Empty where the input was cut inside them."""
    wanted = np.array([token for part in parts for token in part], np.int32)
    start, misaligned = divmod(tokens.tobytes().find(wanted.tobytes()), wanted.itemsize)
    if not len(wanted) or misaligned:
        return []
    return [*itertools.accumulate(map(len, parts), initial=start)]
