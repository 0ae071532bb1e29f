"""Where the sentences of an English text are."""

import sentencex


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """The offsets of each sentence, with the space that follows it."""
    return [
        (found["start_index"], found["end_index"])
        for found in sentencex.get_sentence_boundaries("en", text)
        if found["text"].strip()
    ]
