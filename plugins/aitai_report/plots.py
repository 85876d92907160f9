"""The report's figures."""

import collections
import html
import itertools
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import plotly.graph_objects as go

from aitai import Episode, Run
from aitai.run.results import analysis
from aitai.run.results.analysis import MEASURES, Measure
from aitai_report.baselines import Baseline
from aitai_report.style import COLOURS

PARTS = {"validation": 1, "quality": 1, "speed": 1, "compute": -1}
SCORES = {
    "trained model": Measure(lambda e: e.job.post or 0, lambda _: (0, 1)),
    "base model": Measure(lambda e: e.job.pre or 0, lambda _: (0, 1)),
}
DASHES = ("dash", "longdash", "dashdot", "solid")
SHARE = (0.0, 1.0)


def _range(traces: Sequence[Any], within: tuple[float, float] | None) -> list[float] | None:
    """That of the lines. Left alone, Plotly puts a level line between 1 below and 1 above it."""
    if not (values := [y for trace in traces if trace.type == "scatter" for y in trace.y]):
        return None
    margin = (max(values) - min(values)) / 8 or 0.05
    least, most = within or (-math.inf, math.inf)
    # A point at a bound needs room for its marker, but not for another tick.
    low = max(min(values) - margin, min(least, *values) - margin / 5)
    return [low, min(max(values) + margin, max(most, *values) + margin / 5)]


def _figure(
    title: str, traces: Sequence[Any], within: tuple[float, float] | None = None, **layout: Any
) -> Any:
    steps = [step for trace in traces for step in trace.x]
    figure = go.Figure(traces)
    figure.update_layout(
        template="none",
        title={"text": title, "x": 0.02, "y": 0.96, "font": {"size": 15}},
        font={"family": "system-ui, sans-serif", "color": "#33404d"},
        colorway=COLOURS,
        margin={"l": 52, "r": 14, "t": 40, "b": 30},
        legend={"orientation": "h", "y": -0.22, "yanchor": "top", "traceorder": "normal"},
        showlegend=True,
        xaxis={"title": {"text": "step", "standoff": 4}, "showgrid": False, "zeroline": False},
        yaxis={"gridcolor": "#e8ecf0", "zerolinecolor": "#c5ced6", "range": _range(traces, within)},
    )
    return figure.update_layout(xaxis_dtick=1 if max(steps, default=0) <= 12 else None, **layout)


def _line(
    name: str, groups: Mapping[int, Sequence[Episode]], measure: Measure, **style: Any
) -> Any:
    found = [analysis.interval(each, measure) for each in groups.values()]
    return go.Scatter(
        # Plotly reads tags in a name.
        name=html.escape(name, quote=False),
        x=list(groups),
        y=[each.mean for each in found],
        mode="lines+markers",
        marker={"size": 5},
        error_y={
            "array": [None if each.high is None else each.high - each.mean for each in found],
            "arrayminus": [None if each.low is None else each.mean - each.low for each in found],
            "thickness": 0.7,
            "width": 0,
        },
        **style,
    )


def mark(figures: Sequence[Any], steps: Iterable[int]) -> None:
    """Draws a line before each step at which the tasks changed."""
    for figure, step in itertools.product(figures, steps):
        line = {"dash": "dash", "color": COLOURS[-1], "width": 1}
        figure.add_vline(step - 0.5, line=line, annotation_text="tasks changed")


def _level(name: str, level: float, last: int, dashes: str) -> Any:
    line = {"color": "#33404d", "width": 1, "dash": dashes}
    label = html.escape(name[:60], quote=False)
    return go.Scatter(name=label, x=[0, last], y=[level] * 2, mode="lines", line=line)


def learning(run: Run, baselines: Sequence[Baseline]) -> list[Any]:
    """Reward, valid rate, gain, hidden scores and the reward's parts, by step."""
    training = analysis.training(run)
    steps = analysis.by_step(training)
    held = analysis.by_step(each for each in run.episodes if each.held_out and each.reward)
    levels = collections.defaultdict(list)
    ok = [each for each in training if each.job.status == "ok"]
    if idle := [each for each in ok if each.job.gain == 0]:
        levels["reward"].append(("a job with no gain", analysis.mean(idle, MEASURES["reward"])))
    for each in baselines:
        for name, level in each.levels.items():
            levels[name].append(
                (f"{each.agent}, {'held out' if each.held_out else 'training'}", level)
            )
    figures = []
    for name, measure in MEASURES.items():
        lines = [
            _line("training", steps, measure),
            _line("held out", held, measure, line_dash="dot"),
        ]
        for (label, level), dashes in zip(levels[name], itertools.cycle(DASHES)):
            lines.append(_level(label, level, len(run.steps), dashes))
        within = measure.within(training[0]) if training else None
        form = ".0%" if name == "valid rate" else None
        figures.append(_figure(name.capitalize(), lines, within, yaxis_tickformat=form))
    scores = [_line(name, analysis.by_step(ok), measure) for name, measure in SCORES.items()]
    figures.append(_figure("Hidden score of the jobs that trained", scores, SHARE))
    return figures + _parts(run, steps)


def _parts(run: Run, steps: Mapping[int, Sequence[Episode]]) -> list[Any]:
    """A reward that has not these weights has no such figure."""
    if not all(isinstance(run.config.get(f"reward.{part}"), float) for part in PARTS):
        return []
    parts = [
        go.Bar(
            name=part,
            x=list(steps),
            y=[
                sign
                * run.config[f"reward.{part}"]
                * statistics.fmean(getattr(e.reward, part) for e in each)
                for each in steps.values()
            ],
        )
        for part, sign in PARTS.items()
        if sign > 0 or run.config["episode.experiments"] > 1
    ]
    return [_figure("Parts of the reward", parts, barmode="relative")]


def updates(run: Run) -> list[Any]:
    """Entropy and KL, where the trainer measured them."""
    found = {
        "Entropy": {each.step: each.entropy for each in run.steps if each.entropy is not None},
        "KL of each update": {each.step: each.kl for each in run.steps if each.kl is not None},
    }
    style = {"mode": "lines+markers", "marker": {"size": 5}}
    return [
        _figure(title, [go.Scatter(x=[*points], y=[*points.values()], **style)], showlegend=False)
        for title, points in found.items()
        if points
    ]


def research(run: Run) -> list[Any]:
    """Scores against the number of experiments, for a run whose episodes have several."""
    episodes = [each for each in run.episodes if each.series and each.reward]
    counts = range(1, max((each.experiments for each in episodes), default=0) + 1)
    ended = {n: group for n in counts if (group := [e for e in episodes if e.experiments == n])}
    best = [
        statistics.fmean(max(job.gain for job in each.series[:n]) for each in episodes)
        for n in counts
    ]
    traces = {
        "Hidden gain, by experiments run": _line("hidden", ended, MEASURES["gain"]),
        "Best development gain so far": go.Scatter(x=list(counts), y=best),
    }
    return [
        _figure(title, [trace], showlegend=False, xaxis_title_text="experiments")
        for title, trace in traces.items()
        if episodes
    ]


def families(run: Run) -> list[Any]:
    scored = analysis.training(run) + [e for e in run.episodes if e.held_out and e.reward]
    groups = collections.defaultdict(list)
    for episode in scored:
        groups[episode.family + " (held out)" * episode.held_out].append(episode)
    return [
        _figure(
            f"{name.capitalize()} by family",
            [
                _line(
                    family,
                    analysis.by_window(episodes),
                    MEASURES[name],
                    line_dash="dot" if episodes[0].held_out else None,
                )
                for family, episodes in groups.items()
            ],
        )
        for name in ("reward", "gain")
    ]


def shifts(run: Run, chosen: Mapping[str, Mapping[str, str]]) -> list[Any]:
    """The share of valid jobs that made each choice, where it varied. Rare ones are pooled."""
    windows = analysis.by_window([each for each in analysis.training(run) if chosen.get(each.id)])
    figures = []
    for setting in next(filter(None, chosen.values()), {}) if windows else ():
        values = {s: [chosen[e.id][setting] for e in each] for s, each in windows.items()}
        counts = collections.Counter(itertools.chain(*values.values()))
        if len(counts) == 1:
            continue
        common = sorted((value for value, _ in counts.most_common(len(COLOURS) - 1)), key=_order)
        rare = counts.keys() - set(common)
        bars = [
            go.Bar(
                name=html.escape(label if len(label) <= 48 else f"{label[:47]}…", quote=False),
                x=list(values),
                y=[sum(value in members for value in each) / len(each) for each in values.values()],
            )
            for label, members in [*((value, {value}) for value in common), ("other", rare)]
            if members
        ]
        title = setting[0].upper() + setting[1:]
        # The last window may be short, and on a numeric axis would make every bar thin.
        axes = {"xaxis_type": "category", "yaxis_tickformat": ".0%", "yaxis_range": SHARE}
        figures.append(_figure(title, bars, SHARE, barmode="stack", **axes))
    return figures


def _order(value: str) -> tuple[float, str]:
    try:
        return float(value), ""
    except ValueError:
        return float("inf"), value


def cost(run: Run) -> list[Any]:
    steps, spent = analysis.by_step(run.episodes), run.spent_by_step
    minutes = [sum(e.job.seconds or 0 for e in each) / 60 for each in steps.values()]
    figures = [_figure("Minutes of training", [go.Bar(x=list(steps), y=minutes)], showlegend=False)]
    if spent:
        line = go.Scatter(x=list(spent), y=list(itertools.accumulate(spent.values())))
        figures.append(_figure("Dollars spent so far", [line], showlegend=False))
    return figures
