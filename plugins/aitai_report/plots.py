"""The report's figures."""

import collections
import html
import itertools
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import plotly.graph_objects as go

from aitai import Episode, Run
from aitai.run.results import analysis
from aitai.run.results.analysis import MEASURES, Measure

# Okabe and Ito's colours, which people with colour blindness can tell apart.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#8A8A8A"]
PARTS = {"validation": 1, "quality": 1, "speed": 1, "compute": -1}


def _figure(title: str, traces: Sequence[Any], **layout: Any) -> Any:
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
        yaxis={"gridcolor": "#e8ecf0", "zerolinecolor": "#c5ced6"},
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


def learning(run: Run) -> list[Any]:
    """Reward, valid rate, gain and the reward's parts, by step."""
    steps = analysis.by_step(analysis.training(run))
    held = analysis.by_step(each for each in run.episodes if each.held_out and each.reward)
    figures = [
        _figure(
            name.capitalize(),
            [_line("training", steps, measure), _line("held out", held, measure, line_dash="dot")],
            yaxis_tickformat=".0%" if name == "valid rate" else None,
        )
        for name, measure in MEASURES.items()
    ]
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
    return [*figures, _figure("Parts of the reward", parts, barmode="relative")]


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
        axes = {"xaxis_type": "category", "yaxis_tickformat": ".0%"}
        figures.append(_figure(title, bars, barmode="stack", **axes))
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
