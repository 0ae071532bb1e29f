"""Chooses an option, or yes or no, by how likely the model finds each."""

import math
import re
from collections.abc import Sequence

import numpy as np

from unifiedqa_v2.answering.answers import Answer
from unifiedqa_v2.qa.encoding import option_label
from unifiedqa_v2.qa.example import Example, Format
from unifiedqa_v2.qa.matching import is_abstention
from unifiedqa_v2.qa.templates import Template

_YES_NO = ("yes", "no")
_LABEL = re.compile(r"([(\[]?)([a-z]{1,2})([)\].]{0,2})((?<=[)\]]) .+)?", re.IGNORECASE)


def candidates(
    example: Example, template: Template, generated: str, log_probability: float
) -> Sequence[str]:
    """The texts whose likelihoods decide the answer. None for an open question."""
    if not example.options:
        if not _is_yes_no(example, generated, log_probability):
            return ()
        return [word.title() for word in _YES_NO] if generated in ("Yes", "No") else _YES_NO
    labels = [option_label(index) for index in range(len(example.options))]
    by_letter = template.answers_by_letter(example)
    target = template.target_text
    texts = example.options if by_letter else [target(example, x) for x in example.options]
    is_text = generated.lower() in map(str.lower, texts)
    label = _LABEL.fullmatch(generated)
    if label and label[2].lower() in labels and (by_letter or not is_text):
        # A model that answers "(d)" or "D." spends its probability on labels, in that style.
        styled = [label[1] + (x.upper() if label[2].isupper() else x) + label[3] for x in labels]
        return [" ".join(pair) for pair in zip(styled, texts, strict=True)] if label[4] else styled
    return [label.upper() for label in labels] if by_letter and not is_text else texts


def without_ends(texts: Sequence[str], encoded: list[list[int]]) -> list[list[int]]:
    """A bare letter is judged by its one token, which the first step of generating has scored."""
    are_letters = [*texts] == [option_label(index).upper() for index in range(len(texts))]
    return [x[:1] for x in encoded] if are_letters and {*map(len, encoded)} == {2} else encoded


def _is_yes_no(example: Example, generated: str, log_probability: float) -> bool:
    if not example.format_is_guessed:
        return example.format == Format.YES_NO
    said = generated.lower().rstrip(".")
    if said in _YES_NO or example.format != Format.YES_NO:
        return said in _YES_NO
    # A model that was taught to answer "Only with a receipt" is sure of words of its own.
    is_own = not is_abstention(generated) and said not in example.context.lower()
    return not (is_own and log_probability > -math.log(2))


def choose(
    example: Example, generated: str, log_likelihoods: np.ndarray, lengths: Sequence[int]
) -> list[Answer]:
    """An answer for each option, or for yes and no, likeliest for each of its tokens first."""
    # A sum would favour short options. This is the sum that each would have at the mean length.
    scores = log_likelihoods / lengths * np.mean(lengths) if example.options else log_likelihoods
    probabilities = np.exp(scores - np.logaddexp.reduce(scores)).tolist()
    return [
        Answer(
            id=example.id,
            answer=(example.options or _YES_NO)[index],
            generated=generated,
            score=probabilities[index],
            choice=index if example.options else None,
            probabilities=probabilities,
        )
        for index in np.argsort(-scores, kind="stable").tolist()
    ]
