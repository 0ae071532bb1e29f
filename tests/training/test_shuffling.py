"""Small datasets are shuffled as Grain shuffles them, without its cost for each pass."""

from unittest import mock

import grain
import hypothesis
import pytest
from hypothesis import strategies as st

from unifiedqa_v2.datasets.sources import Selection
from unifiedqa_v2.model.config import Lengths
from unifiedqa_v2.relations.training.rows import SpanRows
from unifiedqa_v2.training import shuffling
from unifiedqa_v2.training.stream import RowStream
from unifiedqa_v2.training.token_cache import open_cache


@hypothesis.settings(max_examples=10)
@hypothesis.given(st.integers(1, 300), st.integers(0, 2**32 - 1), st.integers(0, 2**40))
# Passes whose seeds wrap around, the end of a block of passes, and both sides of the size limit.
@hypothesis.example(2, 2**32 - 3, 0)
@hypothesis.example(3, 0, 510)
@hypothesis.example(256, 1, 0)
@hypothesis.example(257, 1, 0)
def test_the_order_is_grains(rows, seed, first_pass):
    ours = shuffling.ShuffledPasses(rows, seed, first=7)
    theirs = grain.MapDataset.range(7, 7 + rows).shuffle(seed).repeat()
    indices = range(first_pass * rows, (first_pass + 6) * rows)
    assert [ours[index] for index in indices] == [theirs[index] for index in indices]
    assert len(ours) == len(theirs)


def read_a_mixture(_folder):
    caches = [
        open_cache("sized", rows, Lengths(), lambda rows=rows: [([[1]] * rows, [[1]] * rows)])
        for rows in (3, 5000)
    ]
    stream = RowStream(caches, [0.99, 0.01], rows=8, length=32, seed=0)
    assert sum(map(len, stream.buffer(0))) == 4096


def read_a_readers_rows(folder):
    path = folder / "three.tsv"
    path.write_text("question\tcontext\tanswer\n" + "".join(f"Who?\t{w} ran\t{w}\n" for w in "ABC"))
    rows = SpanRows(Selection(names=[str(path)]).sources("train"))
    assert len(next(rows.batches(4096, 0, 0))) == 4096


@pytest.mark.parametrize("read", [read_a_mixture, read_a_readers_rows])
def test_4096_examples_of_a_three_row_task_take_few_calls_of_a_cipher(read, tmp_path):
    with (
        mock.patch.object(shuffling, "index_shuffle", wraps=shuffling.index_shuffle) as grains,
        mock.patch.object(shuffling, "_encrypt", wraps=shuffling._encrypt) as ours,
    ):
        read(tmp_path)
    assert all(call.args[1] > 3 for call in grains.call_args_list)
    # Grain would call its own about 67 million times: 49,000 for each pass.
    assert 0 < ours.call_count < 20_000
