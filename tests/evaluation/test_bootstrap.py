import math
import statistics

import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from unifiedqa_v2.evaluation.bootstrap import Tally, average


def tally(scores, name="task"):
    counted = Tally(name)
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
    found = average([tally([0, 1] * 500, name) for name in "abcd"])
    assert found.high - found.low == pytest.approx(2 * 1.96 * 50 / math.sqrt(4000), rel=0.1)


def test_a_small_dataset_counts_as_much_as_a_large_one():
    assert average([tally([1] * 1000), tally([0, None])]).value == 50


@settings(max_examples=30)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=30))
def test_the_mean_is_exact_and_inside_an_interval_that_stays_in_range(scores):
    found = tally(scores).estimate()
    assert found.value == pytest.approx(100 * statistics.fmean(scores), abs=1e-8)
    assert -0.01 <= found.low <= found.value <= found.high <= 100.01
