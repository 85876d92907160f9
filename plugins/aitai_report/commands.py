"""`aitai report`, `retro` and `compare`."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs
import click

from aitai import ConfigError, Interval, Run, cli, read_run
from aitai.cli.arms import show_arms
from aitai.cli.output import open_output, require_free
from aitai.run.results import analysis, arms
from aitai_report import notes, ranking
from aitai_report.baselines import read_baselines

PATH = click.Path(path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)
baseline_option = click.option(
    "--baseline",
    "baselines",
    type=PATH,
    multiple=True,
    metavar="EVAL",
    help="Draw the agent of this `aitai eval` folder as a level. You can repeat it.",
)


@click.command()
@click.argument("run", type=PATH)
@click.option("--out", type=FILE, help="File to write the page to.  [default: RUN/report.html]")
@click.option("--csv", type=FILE, help="Also write the episodes to this CSV file.")
@baseline_option
@cli.json_option
def report(
    run: Path, out: Path | None, csv: Path | None, baselines: tuple[Path, ...], as_json: bool
) -> None:
    """Write a run's plots, failures and episodes as one HTML file that works offline."""
    from aitai_report import page

    found, out = read_run(run), out or run / "report.html"
    require_free(out, csv)
    _save(out, page.render(found, read_baselines(baselines, found)))
    if csv:
        # Excel reads UTF-8 only after a byte-order mark.
        _save(csv, page.spreadsheet(found), "utf-8-sig")
    click.echo(json.dumps({"report": out, "csv": csv}, default=str) if as_json else out)


@click.command()
@click.argument("run", type=PATH)
@click.option("--out", type=FILE, help="File to write the notes to.  [default: RUN/retro.md]")
@cli.json_option
def retro(run: Path, out: Path | None, as_json: bool) -> None:
    """Write notes on a run: what happened, the likely cause, and what to change.

    What stands under "Your notes" is kept when they are written again.
    """
    found, out, yours = read_run(run), out or run / "retro.md", ""
    require_free(out, notes=True)
    if out.is_file() and out.stat().st_size:
        try:
            _, heading, yours = out.read_text("utf-8").partition(notes.YOURS)
        except UnicodeDecodeError:
            heading = ""
        if not heading:
            raise ConfigError(
                f'{out} is not UTF-8 text with a "## Your notes" line, so writing it would lose '
                "something. Give another --out."
            )
    _save(out, text := notes.write(found, yours))
    click.echo(json.dumps({"retro": str(out), "text": text}) if as_json else text)
    click.echo(f"Saved in {out}", err=True)


@click.command()
@click.argument("runs", metavar="RUN...", type=PATH, nargs=-1, required=True)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write the runs' learning curves here, as HTML and SVG.",
)
@baseline_option
@cli.json_option
def compare(
    runs: tuple[Path, ...], out: Path | None, baselines: tuple[Path, ...], as_json: bool
) -> None:
    """Show runs side by side, or rank the agents of several evaluations.

    Give the folders of runs, or those that `aitai eval` wrote. Runs that differ only in their
    seed are one arm, and arms are compared as in a sweep.
    """
    if baselines and not out:
        raise ConfigError("A baseline is drawn on the curves: add --out DIR.")
    if any((each / ranking.REPORT).exists() for each in runs):
        if out:
            raise ConfigError("An evaluation has no curve. Give it as --baseline, beside runs.")
        _show_ranking(ranking.rank(runs), as_json)
        return
    found = [read_run(each) for each in runs]
    results = [_results(each) for each in found]
    settings = {key: [run.config.get(key) for run in found] for r in found for key in r.config}
    made_by = [
        {each for e in run.episodes for each in analysis.versions(e).items()} for run in found
    ]
    for maker in sorted({maker for pairs in made_by for maker, _ in pairs}):
        used = [{version for each, version in pairs if each == maker} for pairs in made_by]
        if len(set.union(*used)) > 1:
            label = maker[1] if maker[0] == "family" else f"the kind {maker[1]}"
            settings[f"version of {label}"] = [", ".join(sorted(each)) or None for each in used]
    differences = {key: each for key, each in settings.items() if each.count(each[0]) < len(each)}
    grouped = _named(arms.group([run for run in found if analysis.late(run)]))
    compared, figures = arms.compare(grouped) if grouped else [], []
    if out:
        from aitai_report import curves

        if not grouped:
            raise ConfigError("No run has finished a step, so there is no curve. Resume one.")
        figures = curves.write(grouped, out, read_baselines(baselines, found[0]))
    if as_json:
        rows = [{"run": str(path)} | each for path, each in zip(runs, results, strict=True)]
        document = {"runs": rows, "differences": differences, "arms": compared, "figures": figures}
        click.echo(json.dumps(document, default=_plain))
        return
    lines = {key.replace("_", " "): [each[key] for each in results] for key in results[0]}
    cli.print_table(
        ["", *map(str, runs)],
        ([label, *map(_cell, values)] for label, values in (lines | differences).items()),
    )
    click.echo("Late is the last third of the steps. Brackets are 95% intervals over tasks.")
    if any(len(each.seeds) > 1 for each in compared):
        click.echo()
        show_arms(compared)
    for path in figures:
        cli.echo(str(path))


def _named(groups: Sequence[Sequence[Run]]) -> dict[str, Sequence[Run]]:
    """An arm is named by what its runs' folders begin with, as in runs/grpo-*."""
    named: dict[str, Sequence[Run]] = {}
    for number, runs in enumerate(groups, 1):
        start = os.path.commonprefix([str(run.folder) for run in runs])  # noqa: RUF071
        name = start + "*" * (len(runs) > 1)
        named[f"{name} ({number})" if name in named else name] = runs
    return named


def _plain(value: Any) -> object:
    return str(value) if isinstance(value, Path) else attrs.asdict(value)


def _save(path: Path, text: str, encoding: str = "utf-8") -> None:
    with open_output(path) as file:
        file.write(text.encode(encoding, "replace"))


def _show_ranking(standings: list[ranking.Standing], as_json: bool) -> None:
    if as_json:
        cli.print_json({"evaluations": [attrs.asdict(each) for each in standings]})
        return
    cli.print_table(
        ["evaluation", "reward", "behind the best", "gain", "valid", "tokens", "cost"],
        (
            [
                each.evaluation,
                *map(_cell, (each.reward, each.behind_best, each.gain)),
                f"{each.valid_rate:.0%}",
                f"{each.tokens_per_episode:,.0f}",
                f"${each.usd_per_episode:,.2f}",
            ]
            for each in standings
        ),
    )
    click.echo(
        f"Means on the {standings[0].reward.n} tasks that all of them played, with 95% intervals. "
        "Tokens and cost are for one episode."
    )


def _results(run: Run) -> dict[str, Any]:
    late, changes = analysis.late(run), analysis.held_out_change(run)
    results: dict[str, Any] = {"state": run.state, "steps_done": len(run.steps)}
    results["spent_usd"] = round(run.spent_usd, 2)
    for name, measure in analysis.MEASURES.items():
        key = name.replace(" ", "_")
        results[f"late_{key}"] = analysis.interval(late, measure) if late else None
        results[f"held_out_{key}_change"] = changes[name].difference if changes else None
    return results


def _cell(value: object) -> str:
    return "-" if value is None else format(value, ".3f" if isinstance(value, Interval) else "")
