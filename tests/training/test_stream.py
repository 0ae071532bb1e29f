"""The token cache, and the stream of packed rows that is drawn from it."""

import collections
import itertools
import uuid

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from tests import support
from unifiedqa_v2.model.config import Execution, Lengths
from unifiedqa_v2.model.formats import hub
from unifiedqa_v2.model.layout import Layout
from unifiedqa_v2.model.sharding import MeshShape
from unifiedqa_v2.training.batches import fit_shape, make_batch
from unifiedqa_v2.training.feed import feed
from unifiedqa_v2.training.stream import Position, RowStream, Segment
from unifiedqa_v2.training.token_cache import open_cache


def numbered_cache(count, first=10, lengths=None):
    """Example n's tokens are all `first + n`."""
    sizes = np.random.default_rng(count).integers(1, [31, 9], (count, 2))
    block = tuple([[first + n] * size for n, size in enumerate(column)] for column in sizes.T)
    return open_cache("numbered", [count, first], lengths or Lengths(32, 8), lambda: [block])


def numbers(rows):
    return [int(segment.inputs[0]) for row in rows for segment in row]


def take(stream, steps, start=None):
    return list(itertools.islice(stream.steps(start or Position()), steps))


def test_long_sequences_are_cut_and_keep_their_end_token():
    cache = open_cache("cut", "cut", Lengths(4, 2), lambda: [([[5, 6, 7, 8, 1]], [[9, 9, 1]])])
    assert [part.tolist() for part in cache[0]] == [[5, 6, 7, 1], [9, 1]]
    assert (cache.cut_inputs, cache.cut_targets) == (1, 1)


def test_a_cache_is_whole_or_absent_and_is_filled_once():
    origin = uuid.uuid4().hex

    def interrupted():
        yield [[5, 1]], [[6, 1]]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        open_cache("once", origin, Lengths(), interrupted)
    assert len(open_cache("once", origin, Lengths(), lambda: [([[1]] * 3, [[1]] * 3)])) == 3
    assert len(open_cache("once", origin, Lengths(), interrupted)) == 3


def test_every_example_comes_equally_often_in_an_order_that_the_seed_decides():
    def drawn(seed):
        stream = RowStream([numbered_cache(500)], [1], rows=4, length=32, seed=seed)
        return [number for rows, _ in take(stream, 640) for number in numbers(rows)]

    counts = collections.Counter(drawn(0))
    assert len(counts) == 500 and max(counts.values()) - min(counts.values()) <= 2
    assert drawn(0) == drawn(0) != drawn(1)
    assert abs(np.corrcoef(drawn(0)[:400], range(400))[0, 1]) < 0.2


def test_tasks_come_at_their_rates_whatever_their_sizes():
    caches = [numbered_cache(20), numbered_cache(3000, first=1000)]
    stream = RowStream(caches, [0.75, 0.25], rows=8, length=32, seed=0)
    drawn = np.array([number for rows, _ in take(stream, 400) for number in numbers(rows)])
    assert np.mean(drawn < 1000) == pytest.approx(0.75, abs=0.02)


@hypothesis.settings(max_examples=20)
@hypothesis.given(st.integers(1, 90), st.integers(1, 9), st.integers(0, 40))
def test_a_stream_goes_on_from_any_position_as_if_unbroken(examples, rows, stop):
    def stream():
        return RowStream([numbered_cache(examples)], [1], rows=rows, length=32, seed=3)

    whole = take(stream(), stop + 6)
    resumed = take(stream(), 5, whole[stop][1])
    assert [numbers(step) for step, _ in resumed] == [
        numbers(step) for step, _ in whole[stop + 1 :]
    ]
    assert {len(step) for step, _ in whole} == {rows}


def test_resuming_far_into_a_run_reads_no_more_than_starting_does(monkeypatch):
    cache, reads = numbered_cache(5000), []
    read = type(cache).__getitem__
    monkeypatch.setattr(type(cache), "__getitem__", lambda *a: reads.append(1) or read(*a))
    # A batch of 256 rows takes about this many buffers to reach step 300,000.
    take(RowStream([cache], [1], rows=256, length=32, seed=0), 1, Position(buffer=50_000))
    assert len(reads) <= 3 * 4096


def test_a_step_with_unusually_long_targets_gets_more_room_and_is_not_cut():
    def step(target_length):
        return [[Segment(np.ones(8, int), np.ones(target_length, int))]] * 4

    shape = fit_shape([step(2)], length=64, microbatches=1, shards=2)
    assert (make_batch(step(100), shape).targets.decoder_segment_ids > 0).sum() == 400


def test_the_real_workload_is_packed_tightly_and_nearly_always_into_one_shape(samples):
    lines = (samples / "bench/train.tsv").read_text().splitlines()
    columns = zip(*(line.split("\t") for line in lines), strict=True)
    block = tuple(map(hub.standard_vocabulary().encode, columns))
    cache = open_cache("bench", "bench", Lengths(), lambda: [block])
    stream = RowStream([cache], [1], rows=8, length=512, seed=0)
    layout = Layout(mesh=MeshShape(), execution=Execution())
    fed = list(itertools.islice(feed(stream, support.TOY_CONFIG, layout, Position()), 1000))
    assert np.mean([step.facts["encoder_fill"] for step in fed]) > 0.99
    assert np.mean([step.facts["decoder_fill"] for step in fed]) > 0.6
    (_, usual), *larger = collections.Counter(x.batch.targets.rows.shape for x in fed).most_common()
    assert usual >= 995 and len(larger) <= 1
