"""A model on disk, opened but not yet read."""

import dataclasses

from jax.sharding import Mesh
from jax.typing import DTypeLike

from unifiedqa_v2.model.config import Lengths, T5Config
from unifiedqa_v2.model.vocabulary import Vocabulary
from unifiedqa_v2.model.weights import SliceReader, Weights, stream_weights


@dataclasses.dataclass(frozen=True, kw_only=True)
class StoredModel:
    config: T5Config
    vocabulary: Vocabulary
    # Takes the names and shapes of `weight_specs`, whatever the format's own are.
    read: SliceReader
    # What a run was trained with, and how far. Other formats do not say.
    lengths: Lengths = dataclasses.field(default_factory=Lengths)
    step: int | None = None

    def __post_init__(self) -> None:
        self.vocabulary.check_fits(self.config.vocab_size)

    def load(self, mesh: Mesh, dtype: DTypeLike = "float32") -> Weights:
        return stream_weights(self.read, self.config, mesh, dtype)
