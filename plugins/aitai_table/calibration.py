"""Makes a written answer's probability say how often such answers are right."""

import math
from collections.abc import Sequence

import attrs

BINS = 10


@attrs.frozen
class Calibration:
    """Platt's scaling: a line in log-odds."""

    slope: float = 1.0
    shift: float = 0.0

    def __call__(self, probability: float) -> float:
        inside = min(max(probability, 1e-9), 1 - 1e-6)
        logit = self.slope * math.log(inside / (1 - inside)) + self.shift
        return (1 + math.tanh(logit / 2)) / 2


def calibrate(probabilities: Sequence[float], right: Sequence[bool]) -> Calibration:
    """The most likely line. A prior holds it near no change where the rows are few."""
    from scipy.optimize import minimize

    def loss(line: Sequence[float]) -> float:
        scaled = zip(map(Calibration(*line), probabilities), right, strict=True)
        surprise = -sum(math.log(max(p if won else 1 - p, 1e-12)) for p, won in scaled)
        return surprise + (line[0] - 1) ** 2 / 2 + line[1] ** 2 / 8

    return Calibration(*map(float, minimize(loss, [1, 0], bounds=[(0.01, 10), (-10, 10)]).x))


def calibration_error(confidences: Sequence[float], right: Sequence[bool]) -> float:
    """The mean gap between confidence and accuracy, over bins of confidence of equal width."""
    gaps = [0.0] * BINS
    for confidence, won in zip(confidences, right, strict=True):
        gaps[min(int(confidence * BINS), BINS - 1)] += confidence - won
    return sum(map(abs, gaps)) / len(right)
