"""A row's context: one passage or several, and the turns of a chat."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.datasets.user_files.values import as_text, key_among, native, parse_cell
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import PASSAGE_SEPARATOR

_PASSAGE_KEYS = (
    *("text", "paragraphtext", "passagetext", "evidencetext", "sentences", "content", "contents"),
    *("pagecontent", "passage", "paragraph", "context", "contexts", "body"),
)
_ASKS, _REPLY = "user", "assistant"
_ROLES = {"system": "system", "developer": "system", _ASKS: _ASKS, "human": _ASKS}
_ROLES |= dict.fromkeys([_REPLY, "gpt", "bot", "model"], _REPLY)


def read_context(cell: object) -> tuple[str, tuple[int, ...]]:
    """The text, and for a list where each passage starts.

    Not stripped, so that an answer's offsets hold in the user's own copy.
    """
    starts: tuple[int, ...] = ()
    if isinstance(cell, str) and cell.startswith(('["', "['", '[{"', '[["')) and cell.endswith("]"):
        with contextlib.suppress(UserError):
            cell = parse_cell(cell, "the context")
    if type(cell) is not str and isinstance(cell := native(cell), Mapping):
        cell = _from_object(cell)
    if isinstance(cell, (list, tuple)):
        limits.check("the context", len(cell), limits.PASSAGES, "passages")
        passages = [*map(_passage, cell)]
        lengths = (len(passage) + len(PASSAGE_SEPARATOR) for passage in passages[:-1])
        cell, starts = PASSAGE_SEPARATOR.join(passages), (0, *itertools.accumulate(lengths))
    context = as_text(cell, "the context", limits.CONTEXT_CHARACTERS)
    return (context, starts) if context.strip() else ("", ())


def read_chat(cell: object) -> dict[str, object]:
    """The user's last message as the question, a reply to it as the answer, and all before it as
    the context."""
    turns = _turns(cell)
    answer = turns.pop()[1] if turns and turns[-1][0] == _REPLY else None
    if not turns or turns[-1][0] != _ASKS:
        raise UserError("the chat does not end in a message of the user's, or in a reply to one")
    *earlier, (_, question) = turns
    context = [text for _, text in earlier]
    return {
        "question": question,
        "answer": answer,
        "context": context[0] if len(context) == 1 else context,
    }


def exchanges(cell: object) -> list[object]:
    """A chat up to each of its replies. Empty for anything else."""
    with contextlib.suppress(UserError):
        if isinstance(cell, list) and len(cell) > 2:
            return [cell[:end] for end, (role, _) in enumerate(_turns(cell), 1) if role == _REPLY]
    return []


def _turns(cell: object) -> list[tuple[str, object]]:
    messages = native(parse_cell(cell, "the chat"))
    turns = []
    for message in messages if isinstance(messages, list | tuple) else [None]:
        role, text = (_under(message, keys) for keys in [("role", "from"), ("content", "value")])
        if str(role).lower() not in _ROLES:
            raise UserError("a chat is a list of messages, each with a role such as user")
        turns.append((_ROLES[str(role).lower()], text))
    limits.check("the chat", len(turns), limits.LIST_ITEMS, "messages")
    return turns


def _under(value: object, keys: Sequence[str]) -> object:
    return native(value.get(key_among(value, keys))) if isinstance(value, Mapping) else None


def _from_object(cell: Mapping) -> object:
    """Hugging Face stores a list of objects as an object of lists."""
    texts, titles = _under(cell, _PASSAGE_KEYS), _under(cell, ["title"])
    if not isinstance(texts, list):
        return [cell]
    if isinstance(titles, list) and len(titles) == len(texts):
        return [{"title": title, "text": text} for title, text in zip(titles, texts, strict=True)]
    return [cell] if titles else texts


def _passage(item: object) -> str:
    title, item = None, native(item)
    if isinstance(item, Mapping) and key_among(item, _PASSAGE_KEYS):
        title, item = _under(item, ["title"]), _under(item, _PASSAGE_KEYS)
    elif isinstance(item, list | tuple) and len(item) == 2 and isinstance(native(item[1]), list):
        title, item = item[0], native(item[1])
    if isinstance(item, list | tuple):
        item = " ".join(as_text(x, "a sentence", limits.CONTEXT_CHARACTERS).strip() for x in item)
    text = as_text(item, "a passage", limits.CONTEXT_CHARACTERS)
    return f"({title}) {text}" if (title := as_text(title, "a title").strip()) else text
