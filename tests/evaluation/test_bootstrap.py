import math
import statistics

import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from unifiedqa_v2.evaluation.bootstrap import MeanScore, average, resample_whole_set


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
    found = average([tally([0, 1] * 500, name).resampled() for name in "abcd"])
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
    [ours] = resample_whole_set("a", rows.tolist(), lambda x: {"f1": f1(*np.array(x).T)}).values()
    assert ours.value == f1(*rows.T)
    # With 400 and 1,000 resamples, the ends differ by about 4% of the width.
    ends = ours.estimate().low, ours.estimate().high
    assert ends == pytest.approx(theirs, abs=0.12 * (theirs.high - theirs.low))


def test_a_metric_that_refuses_resamples_keeps_its_value():
    def distinct(items):
        assert len(set(items)) == len(items)
        return {"sum": sum(items)}

    found = resample_whole_set("task", range(10), distinct)["sum"].estimate()
    assert (found.value, found.low, found.high) == (45, None, None)
