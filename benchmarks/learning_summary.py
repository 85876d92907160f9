"""Prints the tables of docs/learning.md, and writes its data and plot. It needs Chromium.

python benchmarks/learning_summary.py OUT RUN
"""

import csv
import shutil
import statistics
import sys
import urllib.parse
from collections.abc import Sequence
from pathlib import Path

import plotly.graph_objects as go
from learning import ARMS
from playwright.sync_api import sync_playwright
from plotly.subplots import make_subplots

from aitai import Episode, intervals, read_run
from aitai.store.reader import converter
from aitai_report.analysis import MEASURES, by_step, by_task, training

DATA = Path(__file__).parents[1] / "docs" / "learning"
HELD_OUT = "triage"


def write_rows(path: Path, episodes: Sequence[Episode]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["id", "family", "status", "submissions", "reward", "pre", "post"])
        for each in episodes:
            scores = (each.reward.total, each.job.pre, each.job.post)
            cells = ["" if score is None else round(score, 4) for score in scores]
            writer.writerow([each.id, each.family, each.job.status, each.submissions, *cells])


def table(episodes: Sequence[Episode]) -> None:
    print("| agent | tasks | reward | valid | gain |\n|---|---|---|---|---|")
    arms = {arm: [each for each in episodes if each.id.startswith(arm)] for arm in ARMS}
    for arm, played in arms.items():
        if played:
            reward, valid, gain = ([*map(measure, played)] for measure in MEASURES.values())
            cells = f"{intervals.bootstrap(reward):.2f} | {statistics.fmean(valid):.0%}"
            print(f"| {arm} | {len(played)} | {cells} | {intervals.bootstrap(gain):.2f} |")
    changes = []
    for measure in (MEASURES["reward"], MEASURES["gain"]):
        new, old = (by_task(arms[arm], measure) for arm in ("trained", "untrained"))
        changes.append(intervals.bootstrap([new[task] - old[task] for task in new if task in old]))
    print(
        f"| trained less untrained | {changes[0].n} | {changes[0]:+.2f} | | {changes[1]:+.2f} |\n"
    )


def plot(episodes: Sequence[Episode], window: int) -> None:
    """A dot for each step's one task, and a line for the mean over one turn of the families."""
    steps, names = by_step(episodes), ("reward", "gain")
    figure = make_subplots(cols=2, subplot_titles=["Reward", "Gain in hidden score"])
    for column, name in enumerate(names, 1):
        means = [statistics.fmean(map(MEASURES[name], each)) for each in steps.values()]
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
    DATA.mkdir(exist_ok=True)
    run, paths = read_run(folder), sorted(out.glob("*/episode.json"))
    played = [converter.loads(path.read_bytes(), Episode) for path in paths]
    for held_out in (False, True):
        table([each for each in played if (each.family == HELD_OUT) == held_out])
    write_rows(DATA / "comparison.csv", played)
    write_rows(DATA / "training.csv", training(run))
    plot(training(run), len(run.config["tasks.train"]))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
