"""A comparison of arms in tables and words, for the terminal and for a page."""

from collections.abc import Iterator, Mapping, Sequence

from aitai.cli.shared import echo, print_table
from aitai.run.results.arms import Arm, Scores, Verdict
from aitai.run.results.intervals import Interval

HEADER = ("arm", "seeds", "reward", "gain", "difference in reward", "in gain", "verdict")
VERDICTS: Mapping[Verdict, str] = {
    "first": "",
    "same": "the same",
    "higher": "higher",
    "lower": "lower",
    "noise": "within noise",
    "too_few_seeds": "too few seeds to tell",
}


def tables(arms: Sequence[Arm]) -> dict[str, list[list[str]]]:
    """The rows under `HEADER`, by the title of their table."""
    found = {
        "Training tasks, in the last third of the steps": [_row(arm, arm) for arm in arms],
        "Held-out tasks, after the last step": [_row(a, a.held_out) for a in arms if a.held_out],
    }
    return {title: rows for title, rows in found.items() if rows}


def _row(arm: Arm, scores: Scores) -> list[str]:
    def cell(found: Interval | None) -> str:
        return "-" if not found or scores.verdict == "first" else f"{found:+.3f}"

    means = [f"{scores.reward:.3f}", f"{scores.gain:.3f}"]
    differences = [cell(scores.difference), cell(scores.gain_difference)]
    return [arm.name, str(len(arm.seeds)), *means, *differences, VERDICTS[scores.verdict]]


def notes(arms: Sequence[Arm]) -> Iterator[str]:
    first = arms[0].name
    yield f"Brackets are 95% intervals over seeds. Differences are from {first}, seed by seed."
    for arm in arms:
        if arm.same_as:
            yield f"{arm.name} has the same settings as {arm.same_as}: any difference is noise."
        if not arm.same_reward:
            yield f"{arm.name} has another reward than {first}, so its verdict is on the gain."
        for kind, scores in ("training", arm), ("held-out", arm.held_out):
            if scores and not scores.same_tasks:
                yield f"{arm.name} and {first} were scored on different {kind} tasks."
        if arm.stalled:
            yield f"{arm.name} stalled early on these seeds: {', '.join(map(str, arm.stalled))}."


def show_arms(arms: Sequence[Arm]) -> None:
    for title, rows in tables(arms).items():
        echo(f"{title}:")
        print_table(HEADER, rows)
        echo("")
    for note in notes(arms):
        echo(note)
