"""The likely causes of what happened in a run, each with what to change."""

import statistics
from collections.abc import Iterator, Sequence

from aitai import Episode, Run
from aitai.run.results import analysis

ENDINGS = {
    "crashed": ("The process was killed.", "Look for a reboot or a lack of memory, then resume."),
    "stopped": ("It was stopped on request.", "Resume it."),
    "paused": ("The infrastructure kept failing.", "Fix the fault shown above, then resume."),
    "out_of_budget": ("The budget ran out.", "Resume with a higher `budget_usd`."),
    "stalled": (
        "Its reward did not rise within `patience` steps.",
        "Change what the other findings name, or resume for as many steps again.",
    ),
    "failed": ("An error ended it.", "Fix the error shown above, then resume."),
}
FEW_UPDATES = 10


def diagnose(run: Run) -> Iterator[tuple[str, str]]:
    if run.state in ENDINGS:
        yield ENDINGS[run.state]
    if (lost := _share(run.episodes, "infra_failed")) > 0.1:
        yield (
            f"{lost:.0%} of episodes were lost to the infrastructure, which shrinks the groups.",
            "Run `aitai doctor` with this config, and read the failures above.",
        )
    for kind, alarm in {each.kind: each for each in run.alarms}.items():
        count = sum(each.kind == kind for each in run.alarms)
        yield f"The alarm `{kind}` was raised in {count} of {len(run.steps)} steps.", alarm.message
    if late := analysis.late(run):
        yield from _learning(run, late)


def _learning(run: Run, late: Sequence[Episode]) -> Iterator[tuple[str, str]]:
    trained = [each.job for each in late if each.job.status == "ok"]
    if (invalid := _share(late, "invalid")) > 0.5:
        yield (
            f"{invalid:.0%} of late episodes had no valid job.",
            "Fix the commonest failure: more `episode.max_turns` or `episode.max_tokens` if it "
            "ran out of them, else guided mode or a more capable `policy.model`.",
        )
    if (failed := _share(late, "job_failed")) > 0.25:
        yield (
            f"{failed:.0%} of late jobs failed in training.",
            "If they ran out of time, raise `tasks.seconds` or use a quicker backend.",
        )
    if trained and (gain := statistics.fmean(job.gain for job in trained)) < 0.02:
        yield (
            f"Late jobs that trained gained {gain:+.3f}: the reward comes from validity alone.",
            "See with `aitai family check F --learn` that the tasks can be learned, then lower "
            "`reward.validation` or raise `group_size`.",
        )
    if trained and (overlap := statistics.fmean(job.overlap or 0 for job in trained)) > 0.05:
        yield (
            f"Late jobs trained on {overlap:.0%} of the hidden prompts, which cannot gain.",
            "Make the family's hidden items harder to guess from its public ones.",
        )
    change = analysis.held_out_change(run).get("reward")
    if run.updates < FEW_UPDATES:
        yield f"{run.updates} updates are too few to show learning.", "Resume with more `steps`."
    elif change and not change.clear:
        yield (
            "The change on the held-out tasks may be noise.",
            "Score the first and the last checkpoint on more tasks with `aitai eval`.",
        )
    elif change and change.after < change.before:
        yield (
            "The agent got worse on the held-out tasks.",
            "Add families to `tasks.train`, or lower `policy.lr`.",
        )


def _share(episodes: Sequence[Episode], status: str) -> float:
    return sum(each.job.status == status for each in episodes) / (len(episodes) or 1)
