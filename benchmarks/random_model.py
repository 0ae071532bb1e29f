"""A model of a real shape, and a vocabulary for it, that need no download."""

import io

import numpy as np
import sentencepiece

from unifiedqa_v2.model.config import T5Config
from unifiedqa_v2.model.formats.stored import StoredModel
from unifiedqa_v2.model.vocabulary import Vocabulary
from unifiedqa_v2.model.weights import weight_specs
from unifiedqa_v2.settings.commands import for_planning
from unifiedqa_v2.settings.gin_files import Flags

# Each is one token.
WORDS = [f"w{number}" for number in range(1000)]


def architecture(gin_file: str) -> T5Config:
    return for_planning(Flags([gin_file])).architecture


def vocabulary() -> Vocabulary:
    model, ids = io.BytesIO(), {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(WORDS),
        model_writer=model,
        model_type="word",
        vocab_size=len(WORDS) + 3,
        minloglevel=2,
        **ids,
    )
    return Vocabulary(model.getvalue())


def random_model(gin_file: str) -> StoredModel:
    specs = weight_specs(config := architecture(gin_file))
    noise = np.random.default_rng(0).standard_normal(100_003, np.float32)

    def read(name: str, index: tuple[slice, ...]) -> np.ndarray:
        shape, _, stddev = specs[name]
        return (np.resize(noise * stddev, shape) if stddev else np.ones(shape))[index]

    return StoredModel(config=config, vocabulary=vocabulary(), read=read)
