"""The agent before and after a run, on the held-out tasks that it played both times."""

from aitai.cli.shared import echo, print_table
from aitai.run.results import analysis
from aitai.run.results.status import Run
from aitai.types.events import Episode

LINES, WIDTH = 12, 58


def show_outcome(run: Run) -> None:
    """Print the change in each measure, and the settings of one job from each side."""
    if not (changes := analysis.held_out_change(run)):
        return
    pairs = analysis.held_out_pairs(run)
    families = ", ".join(dict.fromkeys(before.family for before, _ in pairs))
    echo(f"\nThe agent before and after, on the same {len(pairs)} held-out tasks ({families}):")
    print_table(
        ["", "before", "after", "change (95% interval)"],
        (
            [name, f"{each.before:.2f}", f"{each.after:.2f}", f"{each.difference:+.2f}"]
            for name, each in changes.items()
        ),
    )
    reward = changes["reward"]
    if reward.clear:
        echo(f"The reward {'rose' if reward.after > reward.before else 'fell'} beyond the noise.")
    elif len(pairs) < analysis.FEWEST_TASKS:
        echo(f"Count this change as within the noise: {len(pairs)} tasks are too few to tell.")
    else:
        echo("The change in reward is within the noise.")
    _show_jobs(run, *analysis.typical(pairs))


def _show_jobs(run: Run, before: Episode, after: Episode) -> None:
    left, right = (_settings(run, each) for each in (before, after))
    echo(f"\nIts job.toml for a typical one of them ({before.family}):")
    print_table(
        [f"before: {_result(before)}", f"after: {_result(after)}"],
        (
            [each[line] if line < len(each) else "" for each in (left, right)]
            for line in range(max(len(left), len(right)))
        ),
    )


def _result(episode: Episode) -> str:
    job = episode.job
    return f"score {job.pre:.2f} -> {job.post:.2f}" if job.status == "ok" else job.status


def _settings(run: Run, episode: Episode) -> list[str]:
    path = run.folder / "episodes" / episode.id / "job" / "job.toml"
    text = path.read_text("utf-8", "replace") if path.is_file() else "(none)"
    lines = [line for line in text.splitlines() if line.strip()]
    lines = [line if len(line) <= WIDTH else f"{line[: WIDTH - 3]}..." for line in lines]
    return lines[:LINES] + ["..."] * (len(lines) > LINES)
