"""Whether the sampler follows the trainer. If it does not, every job scores as noise."""

import json
import math
import statistics
from collections.abc import Sequence
from pathlib import Path

from .protocol import MOST_MISMATCH, Fault
from .sampler import SampledTokens

STEPS_IN_A_ROW = 2
"""One rare token can carry the mean of a single step past the limit."""
WILD_LR = 5e-3
"""Above this a job can blow up its own weights, and rounding then parts the two programs."""


def read_mismatch(metrics: Path, step: int) -> float | None:
    """From the trainer's file of metrics. None until it has written those of this step."""
    found: dict[str, float] = {}
    for row in map(json.loads, metrics.read_bytes().split(b"\n")[:-1]):
        if row["step"] == step:
            found |= row
    # The times come after the mismatch, and a number that is not finite is left out.
    return found.get("mismatch_kl/all/mean", math.inf) if "time/step" in found else None


def require_agreement(mismatches: Sequence[float], temperature: float, highest_lr: float) -> None:
    # A low temperature magnifies the rounding of logits, and the mismatch goes with its square.
    most, latest = MOST_MISMATCH / min(1, temperature) ** 2, mismatches[-STEPS_IN_A_ROW:]
    if len(latest) < STEPS_IN_A_ROW or min(latest) <= most:
        return
    seen = f"the mismatch KL is {latest[-1]:.3g}, and should be under {most:.3g}"
    if highest_lr > WILD_LR:
        raise Fault("job", f"Training diverged: {seen}. Lower the learning rate.", "job.toml")
    raise Fault(
        "machine",
        f"vLLM does not sample from the weights that are being trained: {seen}. It may be "
        "ignoring the adapter. If this happens on every machine, check their prime-rl.",
    )


def shift(base: Sequence[SampledTokens], adapted: Sequence[SampledTokens]) -> float:
    """The least by which an adapter moved the log-probability of a likeliest first token.

    It is a mean over prompts, each with the greedy reply of the base model and of the adapter.
    """

    def moved(one: SampledTokens, other: SampledTokens) -> float:
        before, after = one.logprobs[0], other.logprobs[0]
        if one.tokens[0] == other.tokens[0]:
            return abs(after - before)
        return max(after - _runner_up(before), before - _runner_up(after))

    return statistics.fmean(map(moved, base, adapted))


def _runner_up(best: float) -> float:
    """The highest log-probability that any token but the likeliest can have."""
    return min(best, math.log(max(-math.expm1(best), 1e-6)))
