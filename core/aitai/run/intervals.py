"""95% intervals. Each function takes one value for each independent unit: a task, or an item."""

import math
import statistics
from collections.abc import Sequence

import attrs

TAIL = 0.025
RESAMPLES = 10_000
FEWEST_TO_RESAMPLE = 6


@attrs.frozen
class Interval:
    mean: float
    low: float | None
    """None when one unit is all there is."""
    high: float | None
    n: int

    def __format__(self, form: str) -> str:
        ends = "" if self.low is None else f" ({self.low:{form}} to {self.high:{form}})"
        return f"{self.mean:{form}}{ends}"


def bootstrap(values: Sequence[float]) -> Interval:
    """The mean, by Hesterberg's expanded percentile bootstrap. Equal values give equal results.

    Plain percentiles are too narrow for the dozen tasks that an evaluation may have. A bootstrap
    never passes the least and the greatest value, so for fewer than six this is Student's interval.
    """
    import numpy as np
    from scipy import stats

    n, mean = len(values), statistics.fmean(values)
    if n == 1:
        return Interval(mean, None, None, n)
    quantile = float(stats.t.ppf(1 - TAIL, n - 1))
    width = quantile * statistics.stdev(map(float, values)) / math.sqrt(n)
    if n < FEWEST_TO_RESAMPLE or not width:
        return Interval(mean, mean - width, mean + width, n)
    low, high = stats.bootstrap(
        (np.sort(values),),
        np.mean,
        n_resamples=RESAMPLES,
        batch=max(1, 2**20 // n),
        confidence_level=1 - 2 * stats.norm.cdf(-math.sqrt(n / (n - 1)) * quantile),
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return Interval(mean, min(float(low), mean), max(float(high), mean), n)


def proportion(values: Sequence[float]) -> Interval:
    """Wilson's interval for values from 0 to 1, which stays wide when all of them are equal."""
    n, mean = len(values), statistics.fmean(values)
    share = statistics.NormalDist().inv_cdf(1 - TAIL) ** 2 / n
    centre, half = mean + share / 2, math.sqrt(share * mean * (1 - mean) + share**2 / 4)
    low, high = (centre - half) / (1 + share), (centre + half) / (1 + share)
    return Interval(mean, min(max(low, 0.0), mean), max(min(high, 1.0), mean), n)
