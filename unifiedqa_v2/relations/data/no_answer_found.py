"""A token before the text, which a model that must choose a span can choose to abstain."""

import dataclasses

from unifiedqa_v2.qa.example import NO_ANSWER, NO_ANSWER_FOUND, Example

_PREFIX = f"{NO_ANSWER_FOUND} "


def with_token(example: Example) -> Example:
    """Puts the token before the text, and makes it the answer of a negative."""
    context, start = _PREFIX + example.context, example.answer_start
    if example.answers == (NO_ANSWER,):
        return dataclasses.replace(
            example, context=context, answers=(NO_ANSWER_FOUND,), answer_start=0
        )
    moved = start + len(_PREFIX) if start >= 0 else start
    return dataclasses.replace(example, context=context, answer_start=moved)


def without_token(example: Example) -> Example:
    """Undoes `with_token`, and leaves any other example as it is."""
    if not example.context.startswith(_PREFIX):
        return example
    context = example.context.removeprefix(_PREFIX)
    if example.answers == (NO_ANSWER_FOUND,):
        return dataclasses.replace(example, context=context, answers=(NO_ANSWER,), answer_start=-1)
    moved = max(-1, example.answer_start - len(_PREFIX))
    return dataclasses.replace(example, context=context, answer_start=moved)
