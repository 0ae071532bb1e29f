"""From examples to a model's input tokens, and whether it can read them at all."""

import re
from collections.abc import Sequence

from unifiedqa_v2.model.vocabulary import EOS_ID, Vocabulary
from unifiedqa_v2.qa.example import Example
from unifiedqa_v2.qa.templates import Template

_WORD = re.compile(r"[^\W_]+")
# One such letter alone is an accent, or a symbol as in "5 Ω".
_FOREIGN = re.compile(r"[^\da-zA-Z]{2,}")
# T5 has the commonest Cyrillic letters, so many Russian words have no unknown one.
_UNREADABLE_SHARE = 0.4
_SAMPLED_CHARACTERS = 2000


def input_tokens(
    examples: Sequence[Example], vocabulary: Vocabulary, template: Template, length: int
) -> list[list[int]]:
    """One that is too long stays so, but is rearranged so that a cut takes only its context."""
    encoded = vocabulary.encode([template.input_text(example) for example in examples])
    for index, example in enumerate(examples):
        if len(encoded[index]) > length and example.context and (end := template.ending(example)):
            [ending] = vocabulary.encode([end])
            if (room := length - len(ending)) >= 0:
                encoded[index] = [*encoded[index][:room], *ending, EOS_ID]
            else:
                encoded[index] = ending
    return encoded


def is_unreadable(text: str, vocabulary: Vocabulary) -> bool:
    """Whether much of it is in a script that the vocabulary lacks. A foreign name is not."""
    if text.isascii():
        return False
    words, processor = _WORD.findall(text[:_SAMPLED_CHARACTERS]), vocabulary.processor
    foreign = (run for word in words for run in _FOREIGN.findall(word))
    unknown = (run for run in foreign if processor.unk_id() in vocabulary.tokens(run))
    return sum(map(len, unknown)) > _UNREADABLE_SHARE * sum(map(len, words))
