"""Which questions share a batch."""

import signal
import threading
import types

from hypothesis import given
from hypothesis import strategies as st

from unifiedqa_v2.inference.backend import BatchLimits
from unifiedqa_v2.serving.batcher import Batcher


def questions(name, count, tokens=10):
    return [[types.SimpleNamespace(name=f"{name}{n}", tokens=[0] * tokens)] for n in range(count)]


def run(*requests, meanwhile=lambda batcher: None):
    batches = []

    def answer(planned):
        batches.append([reading.name for [reading] in planned])
        if len(batches) == 1:
            meanwhile(batcher)
        if "bad0" in batches[-1]:
            raise ValueError
        return batches[-1]

    batcher = Batcher(answer, BatchLimits(tokens=1000, inputs=16))
    results = [*map(batcher.submit, requests)]
    batcher.close()
    return batcher, batches, results


def test_requests_that_wait_together_share_a_batch():
    batcher, batches, results = run(questions("a", 1), questions("b", 2))
    batcher.run()
    assert batches == [["a0", "b0", "b1"]]
    assert [result.result() for result in results] == [["a0"], ["b0", "b1"]]


def test_a_long_request_holds_up_a_short_one_for_one_small_batch():
    batcher, batches, _ = run(questions("a", 100), meanwhile=lambda x: x.submit(questions("b", 1)))
    batcher.run()
    assert len(batches[0]) == 4 and batches[1] == ["b0"]


def test_a_failure_is_one_requests_own_and_a_cancelled_one_costs_nothing():
    requests = questions("a", 1), questions("bad", 1), questions("c", 1), questions("d", 50)
    batcher, batches, (first, bad, *gone) = run(*requests)
    assert all(result.cancel() for result in gone)
    batcher.run()
    assert first.result() == ["a0"] and isinstance(bad.exception(), ValueError)
    assert batches == [["a0", "bad0"], ["a0"], ["bad0"]]


def test_a_signal_that_another_thread_receives_is_handled_while_it_is_idle():
    batcher, gave_up = Batcher(list, BatchLimits(tokens=1000, inputs=16)), threading.Event()
    before = signal.signal(signal.SIGUSR1, lambda *_: batcher.close())
    timers = [
        threading.Timer(0.05, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)),
        threading.Timer(10, lambda: (gave_up.set(), batcher.close())),
    ]
    for timer in timers:
        timer.start()
    try:
        batcher.run()
    finally:
        timers[1].cancel()
        signal.signal(signal.SIGUSR1, before)
    assert not gave_up.is_set()


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(1, 600)), max_size=12))
def test_every_request_gets_its_own_answers_in_order(sizes):
    batcher, batches, results = run(*(questions(f"{n}-", *size) for n, size in enumerate(sizes)))
    batcher.run()
    for n, ((count, _), result) in enumerate(zip(sizes, results, strict=True)):
        assert result.result(0) == [f"{n}-{index}" for index in range(count)]
    assert all(len(batch) <= 16 for batch in batches)
