import math
import statistics

import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from unifiedqa_v2.evaluation.bootstrap import (
    NO_PASSAGE,
    MeanScore,
    average,
    passage_key,
    resample_whole_set,
)


def tally(scores, name="task"):
    counted = MeanScore(name)
    for score in scores:
        counted.add(score)
    return counted


def test_the_interval_is_that_of_resampling_the_examples_themselves():
    scores = np.random.default_rng(0).beta(0.3, 1, 400)
    theirs = scipy.stats.bootstrap([100 * scores], np.mean, method="percentile", random_state=0)
    ours = tally(scores.tolist()).estimate()
    # The interval is about 6 points wide, and each end has a sampling error of about 0.1.
    assert (ours.low, ours.high) == pytest.approx(theirs.confidence_interval, abs=0.3)


def test_the_errors_of_datasets_are_independent_in_an_average():
    found = average([tally([0, 1] * 500, name).resampled() for name in "abcd"]).estimate()
    assert found.high - found.low == pytest.approx(2 * 1.96 * 50 / math.sqrt(4000), rel=0.1)


def test_a_small_dataset_counts_as_much_as_a_large_one():
    assert average([tally([1] * 1000).resampled(), tally([0, None]).resampled()]).value == 50


@settings(max_examples=30)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=30))
def test_the_mean_is_exact_and_inside_an_interval_that_stays_in_range(scores):
    found = tally(scores).estimate()
    assert found.value == pytest.approx(100 * statistics.fmean(scores), abs=1e-8)
    assert -0.01 <= found.low <= found.value <= found.high <= 100.01


@pytest.mark.parametrize("size", [300, 20_000])
def test_a_whole_sets_interval_is_that_of_the_full_bootstrap(size):
    def f1(hit, said, axis=-1):
        return 200 * (hit * said).sum(axis) / (hit.sum(axis) + said.sum(axis))

    rng = np.random.default_rng(0)
    gold = rng.random(size) < 0.3
    rows = np.column_stack([gold, gold ^ (rng.random(size) < 0.2)]).astype(float)
    theirs = scipy.stats.bootstrap(
        rows.T, f1, paired=True, method="percentile", n_resamples=1000, batch=50, random_state=0
    ).confidence_interval
    [ours] = resample_whole_set(
        "a", rows.tolist(), lambda x: {"f1": f1(*np.array(x).T)}, [NO_PASSAGE] * size
    ).values()
    assert ours.value == f1(*rows.T)
    # With 400 and 1,000 resamples, the ends differ by about 4% of the width.
    ends = ours.estimate().low, ours.estimate().high
    assert ends == pytest.approx(theirs, abs=0.12 * (theirs.high - theirs.low))


def test_a_metric_that_refuses_resamples_keeps_its_value():
    def distinct(items):
        assert len(set(items)) == len(items)
        return {"sum": sum(items)}

    found = resample_whole_set("task", range(10), distinct, [NO_PASSAGE] * 10)["sum"].estimate()
    assert (found.value, found.low, found.high) == (45, None, None)


def on_passages(scores, contexts):
    """The interval of a mean, and that of the same mean as a metric of a whole set."""
    keys, mean = [*map(passage_key, contexts)], MeanScore("task")
    for score, key in zip(scores, keys, strict=True):
        mean.add(score, key)
    whole = resample_whole_set("task", scores, lambda x: {"mean": 100 * sum(x) / len(x)}, keys)
    return mean.estimate(), whole["mean"].estimate()


def test_the_interval_is_that_of_resampling_whole_passages():
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 20, 300)
    passages = rng.permutation(np.repeat(np.arange(300), sizes))
    scores = 1.0 * (rng.random(len(passages)) < rng.beta(0.3, 0.3, 300)[passages])
    theirs = scipy.stats.bootstrap(
        (np.bincount(passages, scores), sizes),
        lambda totals, sizes, axis: 100 * totals.sum(axis) / sizes.sum(axis),
        paired=True,
        method="percentile",
        random_state=0,
    ).confidence_interval
    mean, whole = on_passages(scores.tolist(), map(str, passages))
    assert mean.value == whole.value == pytest.approx(100 * scores.mean())
    # The interval is 10 points wide, and would be under 4 for independent questions. An end has a
    # sampling error of 0.16 with 2,000 resamples, and of 0.35 with 400.
    assert (mean.low, mean.high) == pytest.approx(theirs, abs=0.5)
    assert (whole.low, whole.high) == pytest.approx(theirs, abs=1)


@pytest.mark.parametrize("context", ["", " \n"])
def test_questions_without_a_passage_are_drawn_alone(context):
    scores = [0, 1] * 20
    assert on_passages(scores, [context] * 40) == on_passages(scores, map(str, range(40)))


def test_questions_that_all_share_one_passage_have_no_interval():
    for found in on_passages([0, 1] * 20, ["the same"] * 40):
        assert (found.value, found.low, found.high) == (50, None, None)
