"""The learning curves of several arms with their bands, as SVG files and as one page."""

import base64
import collections
import io
import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from aitai import Episode, Interval, Run
from aitai.cli import arms as words
from aitai.cli.output import open_output, require_free
from aitai.run.results import analysis
from aitai.run.results.arms import compare, over_seeds
from aitai_report.baselines import Baseline
from aitai_report.style import COLOURS, TEMPLATES

PAGE = "curves.html"
Curve = Mapping[int, Interval]


def write(
    arms: Mapping[str, Sequence[Run]], folder: Path, baselines: Sequence[Baseline] = ()
) -> list[Path]:
    """Gives the files that it wrote, the page first."""
    files: dict[Path, bytes] = {}
    images = {}
    for held_out, measure in itertools.product((False, True), ("reward", "gain")):
        curves = {name: curve(runs, measure, held_out) for name, runs in arms.items()}
        if any(curves.values()):
            title = f"{'held-out' if held_out else 'training'} {measure}"
            levels = [(b.agent, b.levels[measure]) for b in baselines if b.held_out == held_out]
            svg = files[folder / f"{title.replace(' ', '-')}.svg"] = _svg(title, curves, levels)
            images[title] = base64.b64encode(svg).decode()
    found = compare(arms)
    page = TEMPLATES.get_template(PAGE).render(
        header=words.HEADER, tables=words.tables(found), notes=words.notes(found), images=images
    )
    files = {folder / PAGE: page.encode(errors="replace"), **files}
    require_free(*files)
    for path, data in files.items():
        with open_output(path) as file:
            file.write(data)
    return list(files)


def curve(runs: Sequence[Run], measure: str, held_out: bool) -> Curve:
    """By step, where every run has episodes. Training steps are pooled into ten windows at most."""
    last = min(len(run.steps) for run in runs)
    size = 1 if held_out else math.ceil(last / analysis.WINDOWS)
    seeds = []
    for run in runs:
        windows = collections.defaultdict[int, list[Episode]](list)
        for episode in run.episodes:
            if episode.reward and episode.held_out == held_out and episode.step <= last:
                windows[min(math.ceil(episode.step / size) * size, last)].append(episode)
        seeds.append(windows)
    return {
        step: over_seeds([each[step] for each in seeds], analysis.MEASURES[measure])
        for step in sorted(set.intersection(*map(set, seeds)))
    }


def _svg(title: str, curves: Mapping[str, Curve], levels: Sequence[tuple[str, float]]) -> bytes:
    # Text stays text, a dollar sign is no formula, and the same runs give the same file.
    with matplotlib.rc_context(
        {"svg.fonttype": "none", "text.parse_math": False, "svg.hashsalt": "aitai"}
    ):
        figure = Figure(figsize=(5.5, 3.6), layout="constrained")
        axes, lines = figure.subplots(), []
        styles = itertools.cycle(itertools.product(("-", "-.", ":"), COLOURS))
        for (name, points), (dashes, colour) in zip(curves.items(), styles, strict=False):
            means = [each.mean for each in points.values()]
            [line] = axes.plot(list(points), means, dashes, marker="o", markersize=3, color=colour)
            lines.append((line, name))
            ends = [(s, p.low, p.high) for s, p in points.items() if p.low is not None]
            if ends:
                steps, low, high = zip(*ends, strict=True)
                axes.fill_between(steps, low, high, color=colour, alpha=0.15, lw=0, gid="band")
        for place, (agent, level) in enumerate(levels):
            pattern = (0, (2 + 3 * place, 2))
            lines.append((axes.axhline(level, color="#444", lw=1, linestyle=pattern), agent))
        axes.set(xlabel="step", ylabel=title)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
        handles, names = zip(*lines, strict=True)
        columns = max(1, 60 // (max(map(len, names)) + 8))
        figure.legend(handles, names, loc="outside lower center", ncols=columns, frameon=False)
        figure.savefig(out := io.BytesIO(), format="svg", metadata={"Date": None})
    return out.getvalue()
