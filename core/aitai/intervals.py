"""95% intervals. Each function takes one value for each independent unit: a task, or an item."""

import math
import statistics
from collections.abc import Sequence

import attrs

TAIL = 0.025
RESAMPLES = 10_000
_NORMAL = statistics.NormalDist()
_Z = _NORMAL.inv_cdf(1 - TAIL)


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

    Plain percentiles are too narrow for the dozen tasks that an evaluation may have.
    """
    import numpy as np

    n, mean = len(values), statistics.fmean(values)
    if n == 1:
        return Interval(mean, None, None, n)
    rng, data = np.random.default_rng(0), np.sort(values)
    rows = max(1, 2**20 // n)
    means = [
        rng.choice(data, (min(rows, RESAMPLES - done), n)).mean(1)
        for done in range(0, RESAMPLES, rows)
    ]
    tail = _NORMAL.cdf(-math.sqrt(n / (n - 1)) * _student(n - 1))
    low, high = np.quantile(np.concatenate(means), [tail, 1 - tail])
    return Interval(mean, min(float(low), mean), max(float(high), mean), n)


def paired(new: Sequence[float], old: Sequence[float]) -> Interval:
    """The mean of `new - old`, both measured on the same units in the same order."""
    return bootstrap([a - b for a, b in zip(new, old, strict=True)])


def proportion(values: Sequence[float]) -> Interval:
    """Wilson's interval for values from 0 to 1, which stays wide when all of them are equal."""
    n, mean = len(values), statistics.fmean(values)
    share = _Z**2 / n
    centre, half = mean + share / 2, math.sqrt(share * mean * (1 - mean) + share**2 / 4)
    low, high = (centre - half) / (1 + share), (centre + half) / (1 + share)
    return Interval(mean, min(max(low, 0.0), mean), max(min(high, 1.0), mean), n)


def beats(new: Sequence[float], old: Sequence[float]) -> bool:
    """Whether `new` wins on more units than luck explains, by the exact sign test."""
    signs = [a > b for a, b in zip(new, old, strict=True) if a != b]
    as_extreme = sum(math.comb(len(signs), k) for k in range(sum(signs), len(signs) + 1))
    return as_extreme / (1 << len(signs)) < TAIL


def noise_floor(repeats: Sequence[float]) -> float:
    """How far apart two more repeats may fall, 19 times in 20."""
    return _student(len(repeats) - 1) * math.sqrt(2) * statistics.stdev(repeats)


def _student(freedom: int) -> float:
    """Student's quantile, by its series about the normal one."""
    first, second = (_Z**3 + _Z) / 4, (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96
    return _Z + first / freedom + second / freedom**2
