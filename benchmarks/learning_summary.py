"""Prints the tables of docs/learning.md, and writes its data and plot. It needs Chromium.

python benchmarks/learning_summary.py OUT RUN
"""

import csv
import shutil
import statistics
import sys
import urllib.parse
from collections.abc import Mapping, Sequence
from pathlib import Path

import plotly.graph_objects as go
from learning import ARMS, row
from playwright.sync_api import sync_playwright
from plotly.subplots import make_subplots
from results import Row, read

from aitai import bootstrap, read_run
from aitai_report.analysis import by_step, training

DATA = Path(__file__).parents[1] / "docs" / "learning"
HELD_OUT = "triage"
MEASURES = {
    "Reward": lambda each: each["reward"],
    "Gain in hidden score": lambda each: (each["post"] or 0) - (each["pre"] or 0),
}


def write_rows(path: Path, rows: Sequence[Row]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def table(rows: Sequence[Row]) -> None:
    print("| agent | n | reward | valid | gain |\n|---|---|---|---|---|")
    arms: dict[str, dict[str, Row]] = {arm: {} for arm in ARMS}
    for each in rows:
        arm, _, task = each["id"].partition("-")
        arms[arm][task] = each
    for arm, played in arms.items():
        if played:
            reward, gain = (bootstrap([*map(each, played.values())]) for each in MEASURES.values())
            valid = statistics.fmean(each["status"] != "invalid" for each in played.values())
            print(f"| {arm} | {len(played)} | {reward:.2f} | {valid:.0%} | {gain:.2f} |")
    new, old = arms["trained"], arms["untrained"]
    reward, gain = (
        bootstrap([measure(new[task]) - measure(old[task]) for task in new if task in old])
        for measure in MEASURES.values()
    )
    print(f"| trained less untrained | {reward.n} | {reward:+.2f} | | {gain:+.2f} |\n")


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


def main(out: Path, folder: Path) -> None:
    run, played = read_run(folder), read(out)
    for held_out in (False, True):
        table([each for each in played if (each["family"] == HELD_OUT) == held_out])
    steps = {step: [*map(row, each)] for step, each in by_step(training(run)).items()}
    write_rows(DATA / "comparison.csv", played)
    write_rows(DATA / "training.csv", [each for rows in steps.values() for each in rows])
    plot(steps, len(run.config["tasks.train"]))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
