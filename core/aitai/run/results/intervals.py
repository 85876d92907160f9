"""95% intervals. Each function takes one value for each independent unit: a task, or an item."""

import math
import statistics
from collections.abc import Iterable, Sequence

import attrs

TAIL = 0.025
RESAMPLES = 10_000
FEWEST_TO_RESAMPLE = 6
GAIN = (-1.0, 1.0)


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


def bootstrap(values: Sequence[float], within: tuple[float, float] | None = None) -> Interval:
    """The mean, with an interval that stays `within` the least and the most that a value can be."""
    found = _unbounded(values)
    if found.low is None or found.high is None or not within:
        return found
    least, most = within
    if min(values) < least or max(values) > most:
        return found
    if found.low == found.high:
        # By Clopper and Pearson, this share of all units could differ from every one that was seen.
        unseen, mean = 1 - TAIL ** (1 / found.n), found.mean
        return Interval(
            mean, mean - unseen * (mean - least), mean + unseen * (most - mean), found.n
        )
    return Interval(found.mean, max(found.low, least), min(found.high, most), found.n)


def difference(
    pairs: Iterable[tuple[float, float]], within: tuple[float, float] | None
) -> Interval:
    """The mean of each first value less its second. `within` is the range of those values."""
    span = within and within[1] - within[0]
    return bootstrap([one - other for one, other in pairs], (-span, span) if span else None)


def _unbounded(values: Sequence[float]) -> Interval:
    """Hesterberg's expanded percentile bootstrap. Equal values give equal results.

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
