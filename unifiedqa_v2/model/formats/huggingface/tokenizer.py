"""A tokenizer's files, in and out, with the tokens that were added to it."""

import base64
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.formats import hub
from unifiedqa_v2.model.formats.huggingface.files import Fetch, read_json
from unifiedqa_v2.model.formats.stored import StoredModel
from unifiedqa_v2.model.vocabulary import EOS_ID, SENTINEL, VOCABULARY_FILE, Vocabulary
from unifiedqa_v2.storage.damage import reading

TOKENIZER_CONFIG = "tokenizer_config.json"
_TOKENIZER = "tokenizer.json"
_ADDED_TOKENS = "added_tokens.json"
_CLASSES = ("T5Tokenizer", "MT5Tokenizer", "PreTrainedTokenizer", "TokenizersBackend")
_SENTINELS = 100
_STANDARD_PIECES = 32_000
_ROWS_AT_A_TIME = 128
_UNKNOWN_ID = 2

# By id, as transformers describes each: its `content`, and whether it is `special` and so on.
_Added = dict[int, Mapping[str, Any]]


def read_vocabulary(
    source: str, settings: Mapping[str, Any], at_hand: Fetch, fetch: Fetch
) -> Vocabulary:
    """`settings` are those of config.json."""
    _check_class(source, settings)
    vocabulary = _pieces(source, at_hand, fetch) if has_vocabulary(at_hand) else None
    # A cache with the pieces needs no network, unless it cannot say why the embedding grew.
    is_enough = vocabulary and (at_hand(TOKENIZER_CONFIG) or not _has_grown(settings, vocabulary))
    find = at_hand if is_enough or at_hand(_TOKENIZER) else fetch
    added: _Added = {}
    if path := find(_ADDED_TOKENS):
        added |= read_json(path, lambda found: {int(n): {"content": x} for x, n in found.items()})
    if path := find(TOKENIZER_CONFIG):
        _check_class(source, read_json(path, dict))
        added |= read_json(path, _added_in_config)
    vocabulary = vocabulary or _pieces(source, at_hand, fetch)
    if path := at_hand(_TOKENIZER):
        added |= reading(path, lambda: _added_in_tokenizer(path))
    return _with_added(source, vocabulary, added)


def has_vocabulary(find: Fetch) -> bool:
    return bool(find(VOCABULARY_FILE) or find(_TOKENIZER))


def tokenizer_config(model: StoredModel) -> dict[str, Any]:
    processor, added = model.vocabulary.processor, model.vocabulary.added
    room = model.config.vocab_size - len(processor)
    has_sentinels = not processor.is_unknown(processor.piece_to_id("<extra_id_0>"))
    described = {
        str(id): {"content": text, "special": processor.is_control(id), "normalized": False}
        for text, id in added.items()
    }
    return {
        "tokenizer_class": "T5Tokenizer",
        "extra_ids": 0 if has_sentinels else min(_SENTINELS, room),
        "model_max_length": model.lengths.inputs,
    } | ({"added_tokens_decoder": described} if added else {})


def _has_grown(settings: Mapping[str, Any], vocabulary: Vocabulary) -> bool:
    """Beyond the sentinels, and the padding that T5's own embedding has after them."""
    usual, rows = len(vocabulary.processor) + _SENTINELS, settings.get("vocab_size") or 0
    return rows > usual and rows != usual + -usual % _ROWS_AT_A_TIME


def _check_class(source: str, settings: Mapping[str, Any]) -> None:
    name = str(settings.get("tokenizer_class") or _CLASSES[0])
    if name.startswith("ByT5"):
        raise UserError(f"{source} is a ByT5, which reads bytes; we read T5's SentencePiece pieces")
    if name.removesuffix("Fast") not in _CLASSES:
        raise UserError(f"{source} has a {name:.60}, and we read only T5's SentencePiece pieces")


def _added_in_config(settings: Mapping[str, Any]) -> _Added:
    return {int(id): dict(x) for id, x in settings.get("added_tokens_decoder", {}).items()}


def _added_in_tokenizer(path: Path) -> _Added:
    """They come before the pieces, which take a tenth of a second to parse."""
    import ijson

    with path.open("rb") as file:
        try:
            return {int(x["id"]): x for x in next(ijson.items(file, "added_tokens"), ())}
        except ijson.JSONError as error:
            raise ValueError(error) from None


def _pieces(source: str, at_hand: Fetch, fetch: Fetch) -> Vocabulary:
    standard_at_hand = hub.cached(hub.STANDARD_VOCABULARY, VOCABULARY_FILE)
    for find in (at_hand, fetch) if standard_at_hand else (fetch,):
        if path := find(VOCABULARY_FILE):
            return Vocabulary.read(path)
        # transformers 5 saves only this.
        if path := find(_TOKENIZER):
            return read_json(path, lambda found: _from_tokenizer(source, found))
    raise UserError(f"{source} has no {VOCABULARY_FILE}: copy it from the model it was made from")


def _from_tokenizer(source: str, tokenizer: Mapping[str, Any]) -> Vocabulary:
    model = tokenizer["model"]
    if (kind := model.get("type", "Unigram")) != "Unigram" or model.get("byte_fallback"):
        raise UserError(f"{source} has a {kind} tokenizer unlike T5's, which we cannot read")
    is_sentinel = SENTINEL.fullmatch
    pieces = [*itertools.dropwhile(lambda x: is_sentinel(x[0]), model["vocab"][::-1])][::-1]
    if len(pieces) == _STANDARD_PIECES or hub.cached(hub.STANDARD_VOCABULARY, VOCABULARY_FILE):
        standard = hub.standard_vocabulary()
        if standard.processor.id_to_piece([*range(len(standard.processor))]) == [
            x for x, _ in pieces
        ]:
            return standard

    proto = _proto()
    kinds = proto.SentencePiece
    for id, (piece, score) in enumerate(pieces):
        kind = kinds.CONTROL if id <= EOS_ID or is_sentinel(piece) else kinds.NORMAL
        proto.pieces.add(
            piece=piece, score=score, type=kinds.UNKNOWN if id == _UNKNOWN_ID else kind
        )
    normaliser = tokenizer.get("normalizer") or {"normalizers": []}
    for step in normaliser.get("normalizers", [normaliser]):
        if step["type"] == "Precompiled":
            proto.normalizer_spec.precompiled_charsmap = base64.b64decode(
                step["precompiled_charsmap"] or ""
            )
        elif step["type"] != "Strip" and step.get("pattern") != {"Regex": " {2,}"}:
            raise UserError(f"{source}: its tokenizer's normaliser {step['type']} is not T5's")
    return _built(source, proto)


def _with_added(source: str, vocabulary: Vocabulary, added: _Added) -> Vocabulary:
    """As pieces that SentencePiece never gives, so that one file holds the whole vocabulary."""
    processor = vocabulary.processor
    texts = {id: str(token.get("content")) for id, token in added.items() if id > _UNKNOWN_ID}
    new = {
        id: x
        for id, x in texts.items()
        if not SENTINEL.fullmatch(x) and vocabulary.added.get(x) != id
    }
    if not new:
        return vocabulary
    if max(new) >= len(processor) + len(added) + _SENTINELS:
        raise UserError(f"{source}: the ids of its added tokens do not follow its pieces")
    proto = _proto()
    proto.ParseFromString(vocabulary.serialized)
    kinds, last_sentinel = proto.SentencePiece, len(processor) + _SENTINELS - 1
    for id in range(len(processor), max(new) + 1):
        proto.pieces.add(
            piece=texts.get(id, f"<extra_id_{last_sentinel - id}>"), type=kinds.CONTROL
        )
    for id, text in new.items():
        # transformers would match it in normalised text, where a line break is any space.
        is_rewritten = processor.normalize(f"|{text}|") != "▁|" + text.replace(" ", "▁") + "|"
        if (
            proto.pieces[id].piece != text
            or added[id].get("single_word")
            or (added[id].get("normalized") and is_rewritten)
        ):
            raise UserError(
                f"{source}: we cannot match its added token {text!r:.40} as transformers does"
            )
        proto.pieces[id].type = kinds.CONTROL if added[id].get("special") else kinds.UNUSED
    return _built(source, proto)


def _proto() -> Any:
    from sentencepiece import sentencepiece_model_pb2

    return sentencepiece_model_pb2.ModelProto()  # type: ignore[attr-defined]


def _built(source: str, proto: Any) -> Vocabulary:
    try:
        vocabulary = Vocabulary(proto.SerializeToString())
    except RuntimeError as error:
        raise UserError(f"{source}: its tokenizer cannot be read: {error}") from None
    if vocabulary.processor.eos_id() != EOS_ID:
        raise UserError(f"{source} has no vocabulary for T5, whose end token is {EOS_ID}")
    return vocabulary
