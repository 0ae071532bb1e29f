"""Widens an interval over questions, so that it covers the seed of training too.

A bootstrap over two or three seeds is far too narrow, so seeds get Welch's t interval instead. Its
margin and that of the questions are added in squares. One Satterthwaite quantile for both would
cover less, as seeds that agree by chance would leave it near the normal one.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from unifiedqa_v2.evaluation.bootstrap import Estimate


def widen(estimate: Estimate, samples: Iterable[Sequence[float]]) -> Estimate:
    """For a sum or difference of the samples' means. A sample has a model's score by seed.

    A model with one seed is taken as fixed.
    """
    # The variance of each mean, with its degrees of freedom.
    parts = [(float(np.var(x, ddof=1)) / len(x), len(x) - 1) for x in samples if len(x) > 1]
    variance = sum(part for part, _ in parts)
    if not variance or estimate.low is None or estimate.high is None:
        return estimate
    # It takes half a second to import.
    from scipy.special import stdtrit

    freedom = 1 / sum((part / variance) ** 2 / degrees for part, degrees in parts)
    margin, value = stdtrit(freedom, 0.975) * math.sqrt(variance), estimate.value
    below, above = (math.hypot(end - value, margin) for end in (estimate.low, estimate.high))
    return Estimate(value, value - below, value + above)
