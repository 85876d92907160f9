"""Prints the tables of docs/learning.md from the data beside it.

    python benchmarks/learning_summary.py [OUT RUN]

With OUT and RUN, it first writes that data and its plot, which needs Chromium.
"""

import collections
import csv
import re
import shutil
import statistics
import sys
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import plotly.graph_objects as go
from learning import ARMS, row
from playwright.sync_api import sync_playwright
from plotly.subplots import make_subplots
from results import Row, read

from aitai import bootstrap, read_run
from aitai_report.analysis import by_step, training
from aitai_report.choices import choices

DATA = Path(__file__).parents[1] / "docs" / "learning"
HELD_OUT = "triage"
MEASURES = {
    "Reward": lambda each: float(each["reward"]),
    "Gain in hidden score": lambda each: float(each["post"] or 0) - float(each["pre"] or 0),
}
CHOICES = ("learning rate", "steps", "batch size", "temperature", "reply tokens", "reward design")


def task_of(episode: Row) -> str:
    return episode["id"].partition("-")[2]


def of_arm(rows: Sequence[Row], arm: str) -> dict[str, Row]:
    return {task_of(each): each for each in rows if each["id"].startswith(arm)}


def progress(rows: Sequence[Row]) -> tuple[str, str, str]:
    """The number of tasks, and the trained agent's lead on them in reward and in gain."""
    new, old = of_arm(rows, "trained"), of_arm(rows, "untrained")
    reward, gain = (
        bootstrap([measure(new[task]) - measure(old[task]) for task in new])
        for measure in MEASURES.values()
    )
    return str(reward.n), f"{reward:+.2f}", f"{gain:+.2f}"


def scores(title: str, rows: Sequence[Row]) -> Iterator[list[str]]:
    yield [title, "tasks", "reward", "valid", "gain"]
    for arm in ARMS:
        played = of_arm(rows, arm).values()
        reward, gain = (bootstrap([*map(each, played)]) for each in MEASURES.values())
        valid = statistics.fmean(each["status"] != "invalid" for each in played)
        yield [arm, str(reward.n), f"{reward:.2f}", f"{valid:.0%}", f"{gain:.2f}"]
    tasks, in_reward, in_gain = progress(rows)
    yield ["difference (trained \N{MINUS SIGN} untrained)", tasks, in_reward, "", in_gain]


def retest(first: Sequence[Row], more: Sequence[Row]) -> Iterator[list[str]]:
    yield [f"difference on `{HELD_OUT}`", "tasks", "reward", "gain"]
    yield ["the further tasks alone", *progress(more)]
    yield ["all tasks", *progress([*first, *more])]


def gains(rows: Sequence[Row]) -> Iterator[list[str]]:
    yield ["gain", *ARMS]
    for family in sorted({each["family"] for each in rows}):
        own = [each for each in rows if each["family"] == family]
        played = (map(MEASURES["Gain in hidden score"], of_arm(own, arm).values()) for arm in ARMS)
        yield [f"`{family}`", *(f"{statistics.fmean(each):z.2f}" for each in played)]


def habits(rows: Sequence[Row]) -> Iterator[list[str]]:
    """The commonest choice in each agent's valid jobs."""
    arms = ("untrained", "trained")
    yield ["choice", *arms]
    for name in CHOICES:
        cells = []
        for arm in arms:
            made = [each[name] for each in of_arm(rows, arm).values() if each[name]]
            ((option, count),) = collections.Counter(made).most_common(1)
            cells.append(f"`{option}`, {count / len(made):.0%}")
        yield [name, *cells]


def plot(steps: Mapping[int, Sequence[Row]], window: int) -> None:
    """A dot for each step's one task, and a line for the mean over one turn of the families."""
    figure = make_subplots(cols=2, subplot_titles=list(MEASURES))
    for column, measure in enumerate(MEASURES.values(), 1):
        means = [statistics.fmean(map(measure, each)) for each in steps.values()]
        smooth = [statistics.fmean(means[i - window : i]) for i in range(window, len(means) + 1)]
        dots = go.Scatter(x=list(steps), y=means, mode="markers", marker_color="#9cc7e0")
        line = go.Scatter(x=list(steps)[window - 1 :], y=smooth, mode="lines", line_color="#0072B2")
        figure.add_traces([dots, line], rows=1, cols=column)
    figure.update_xaxes(title_text="step", showgrid=False)
    margin = {"l": 45, "r": 10, "t": 35, "b": 45}
    figure.update_layout(template="plotly_white", showlegend=False, margin=margin)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            offline=True
        )
        page.set_content(figure.to_html(div_id="plot"))
        url = page.evaluate("Plotly.toImage('plot', {format: 'svg', width: 840, height: 300})")
    (DATA / "curve.svg").write_text(urllib.parse.unquote(url.partition(",")[2]), "utf-8")


def write_rows(path: Path, rows: Sequence[Row], episodes: Path) -> None:
    with path.open("w", newline="") as file:
        names = [*rows[0], *CHOICES]
        writer = csv.DictWriter(file, names, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        for each in rows:
            valid = each["status"] != "invalid"
            writer.writerow(each | (choices(episodes / each["id"] / "job") if valid else {}))


def write_data(out: Path, folder: Path) -> None:
    run = read_run(folder)
    steps = {step: [*map(row, each)] for step, each in by_step(training(run)).items()}
    trained_on = [each for rows in steps.values() for each in rows]
    write_rows(DATA / "comparison.csv", read(out), out)
    write_rows(DATA / "training.csv", trained_on, folder / "episodes")
    plot(steps, len(run.config["tasks.train"]))


def print_tables() -> None:
    with (DATA / "comparison.csv").open(newline="") as file:
        every = list(csv.DictReader(file))
    # All four agents played the first tasks, and only two the further ones.
    first = of_arm(every, "reference")
    rows = [each for each in every if task_of(each) in first]
    more = [each for each in every if task_of(each) not in first]
    seen, unseen = ([r for r in rows if (r["family"] == HELD_OUT) == out] for out in (False, True))
    sides = scores("training families", seen), scores(f"`{HELD_OUT}`, held out", unseen)
    tables = [*sides, gains(rows), habits(rows)]
    if more:
        tables.append(retest(unseen, more))
    for head, *body in tables:
        head_line, *lines = (f"| {' | '.join(cells)} |" for cells in (head, *body))
        text = "\n".join([head_line, "|---" * len(head) + "|", *lines])
        print(re.sub(r"-(?=\d\.\d)", "\N{MINUS SIGN}", text), end="\n\n")


if __name__ == "__main__":
    if sys.argv[1:]:
        write_data(*map(Path, sys.argv[1:]))
    print_tables()
