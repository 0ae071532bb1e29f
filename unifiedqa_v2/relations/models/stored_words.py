"""The words of a reader's run, as its folder holds them."""

import io
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.vocabulary import VOCABULARY_FILE, Vocabulary
from unifiedqa_v2.relations.models.pieces import PiecedWords
from unifiedqa_v2.relations.models.words import VECTORS_FILE, WORDS_FILE, Words, files_fingerprint
from unifiedqa_v2.storage.run_folder import RunFolder


def stored_words(run: RunFolder, manifest: Mapping[str, Any]) -> Words:
    listing = VOCABULARY_FILE if manifest.get("vectors_from") else WORDS_FILE
    files = {name: run.read(name) for name in (listing, VECTORS_FILE)}
    if files_fingerprint(files) != manifest["vocabulary"]:
        raise UserError(f"{run}: {listing} or {VECTORS_FILE} is damaged")
    vectors = np.load(io.BytesIO(files[VECTORS_FILE]))
    if listing == VOCABULARY_FILE:
        return PiecedWords(Vocabulary(files[listing]), vectors)
    return Words(json.loads(files[listing]), vectors)
