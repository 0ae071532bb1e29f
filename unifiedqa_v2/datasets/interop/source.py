"""A task's prepared data as a seqio source of encoded text."""

import functools
from collections.abc import Sequence
from typing import Any

import seqio
import tensorflow as tf
from etils import epath

from unifiedqa_v2 import locations
from unifiedqa_v2.datasets import prepared
from unifiedqa_v2.datasets.cards import Card, training_answers
from unifiedqa_v2.datasets.interop import tensors
from unifiedqa_v2.qa.encoding import input_text, target_text

# Stands for each card's own eval_split, so that one split name serves a whole mixture.
EVAL_SPLIT = "eval"

_SPECS = {
    **dict.fromkeys(["id", "inputs", "targets"], tensors.TEXT),
    **dict.fromkeys(["answers", "options"], tensors.TEXTS),
}


class PreparedSource(seqio.DataSource):
    """`train` has the recipe's training rows. Other splits have one row for each question.

    The text is encoded here, by the Python functions that training and answering use.
    """

    def __init__(self, card: Card, data_dir: epath.PathLike | None = None) -> None:
        evaluated = [EVAL_SPLIT] if card.eval_split in card.splits else []
        super().__init__(splits=[*card.splits, *evaluated])
        self.card = card
        self._chosen_data_dir = data_dir

    def __repr__(self) -> str:
        return f"PreparedSource({self.card.name!r})"

    @property
    def supports_arbitrary_sharding(self) -> bool:
        return True

    def list_shards(self, split: str) -> Sequence[str]:
        return [str(prepared.path(*self._address(split)))]

    def num_input_examples(self, split: str) -> int:
        address = self._address(split)
        if split != "train":
            return prepared.count(*address)
        every_answer = self.card.train_on_every_answer
        return _count_training_rows(address, every_answer, prepared.fingerprint(*address))

    def get_dataset(
        self,
        split: str = "train",
        shuffle: bool = True,
        seed: int | None = None,
        shard_info: seqio.ShardInfo | None = None,
        **unused: Any,
    ) -> tf.data.Dataset:
        address = self._address(split)
        shard = shard_info or seqio.ShardInfo(index=0, num_shards=1)

        def rows_of(block: int) -> list[dict[str, Any]]:
            first = (shard.index - block * prepared.BLOCK_SIZE) % shard.num_shards
            rows = []
            for example in prepared.block(*address, block)[first :: shard.num_shards]:
                if split == "train":
                    answers = training_answers(example, self.card.train_on_every_answer)
                else:
                    answers = example.answers[:1] or ("",)
                row = {"id": example.id, "answers": example.answers, "options": example.options}
                row["inputs"] = input_text(example)
                rows += [row | {"targets": target_text(answer)} for answer in answers]
            return rows

        blocks = range(-(-prepared.count(*address) // prepared.BLOCK_SIZE))
        return tensors.dataset(rows_of, blocks, _SPECS, shuffle, seed)

    def _address(self, split: str) -> tuple[str, str, epath.Path]:
        stored = self.card.eval_split if split == EVAL_SPLIT else str(split)
        return self.card.name, stored, locations.data_dir(self._chosen_data_dir)


@functools.cache
def _count_training_rows(
    address: tuple[str, str, epath.Path], every_answer: bool, fingerprint: str
) -> int:
    """The fingerprint is here only to key the cache."""
    examples = prepared.examples(*address)
    return sum(len(training_answers(example, every_answer)) for example in examples)
