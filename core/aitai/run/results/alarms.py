"""Signs, at the end of a step, that a run is not learning."""

from collections.abc import Iterator, Sequence

from aitai.hookspecs import hookimpl
from aitai.types.backend import Job
from aitai.types.events import Alarm, Summary
from aitai.types.policy import Update

FEWEST_EPISODES = 16
MOST_DRIFT = 0.2
ENTROPY_LEFT, LEAST_GAIN, COLLAPSE_STEPS = 0.25, 0.05, 2


@hookimpl
def aitai_alarms(
    recent: Sequence[Summary], groups: Sequence[Sequence[Job | None]], update: Update | None
) -> list[Alarm]:
    found = _find(recent, groups, update)
    return [Alarm(step=recent[-1].step, kind=kind, message=message) for kind, message in found]


def _find(
    recent: Sequence[Summary], groups: Sequence[Sequence[Job | None]], update: Update | None
) -> Iterator[tuple[str, str]]:
    """The kind and the message of each alarm."""
    if update is None:
        yield (
            "flat",
            "Every group had equal rewards, so nothing was learned. See why in `aitai episodes`; "
            "a larger group_size or a more capable agent may help.",
        )
    elif not update.applied:
        yield "not_finite", "The gradient was not finite, and was not applied. Lower policy.lr."
    elif update.drift > MOST_DRIFT:
        yield (
            "drift",
            f"Log importance ratios average {update.drift:.2f} from 0: the samples no longer match "
            "the weights. Lower policy.lr or max_off_policy_steps.",
        )
    if all(each and each == group[0] for group in groups for each in group):
        yield (
            "identical",
            "In each group all jobs were the same: the agent has stopped exploring. "
            "Stop here, or run again with a lower policy.lr.",
        )
    if _has_collapsed(recent):
        yield (
            "collapse",
            f"The agent's entropy fell from {recent[0].entropy:.1f} to {recent[-1].entropy:.1f} "
            "nats, and its jobs gain nothing: it has settled on jobs that do not teach. Run again "
            "with a larger group_size or a lower policy.lr.",
        )
    now, earlier = _valid_rate(recent[-1:]), _valid_rate(recent[:-1])
    seen = sum(each.episodes for each in recent[:-1])
    if seen >= FEWEST_EPISODES and earlier >= 0.5 and now < earlier / 3:
        yield (
            "valid_rate",
            f"The valid rate fell from {earlier:.0%} to {now:.0%}. Read the latest transcripts; "
            "policy.lr may be too high.",
        )


def _has_collapsed(recent: Sequence[Summary]) -> bool:
    """Low entropy alone is no fault: an agent that has found good jobs has it too."""
    return len(recent) > COLLAPSE_STEPS and all(
        each.entropy is not None
        and each.entropy < ENTROPY_LEFT * (recent[0].entropy or 0)
        and (each.gain or 0) < LEAST_GAIN
        for each in recent[-COLLAPSE_STEPS:]
    )


def _valid_rate(summaries: Sequence[Summary]) -> float:
    rates = [each.valid_rate for each in summaries if each.valid_rate is not None]
    return sum(rates) / len(rates) if rates else float("nan")
