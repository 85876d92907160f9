"""`aitai report`, `aitai retro` and `aitai compare`."""

import json
from pathlib import Path
from typing import Any

import attrs
import click
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from aitai import ConfigError, Interval, Run, read_run
from aitai_report import analysis, notes

PATH = click.Path(path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _save(path: Path, text: str, encoding: str = "utf-8") -> None:
    """A failed write leaves the old file whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    partial.write_bytes(text.encode(encoding, "replace"))
    partial.replace(path)


@click.command()
@click.argument("run", type=PATH)
@click.option("--out", type=FILE, help="The page.  [default: RUN/report.html]")
@click.option("--csv", type=FILE, help="Also write the episodes as a table.")
@json_option
def report(run: Path, out: Path | None, csv: Path | None, as_json: bool) -> None:
    """Write a run's plots, failures and episodes as one HTML file that works offline."""
    from aitai_report import page

    found, out = read_run(run), out or run / "report.html"
    _save(out, page.render(found))
    if csv:
        # Excel reads UTF-8 only after a byte-order mark.
        _save(csv, page.spreadsheet(found), "utf-8-sig")
    click.echo(json.dumps({"report": str(out), "csv": csv and str(csv)}) if as_json else out)


@click.command()
@click.argument("run", type=PATH)
@click.option("--out", type=FILE, help="The notes.  [default: RUN/retro.md]")
@json_option
def retro(run: Path, out: Path | None, as_json: bool) -> None:
    """Write notes on a run: what happened, the likely cause, and what to change.

    What stands under "Your notes" is kept when they are written again.
    """
    found, out, yours = read_run(run), out or run / "retro.md", ""
    if out.exists():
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
@json_option
def compare(runs: tuple[Path, ...], as_json: bool) -> None:
    """Show runs side by side, with the config keys in which they differ."""
    found = [read_run(each) for each in runs]
    results = [_results(each) for each in found]
    settings = {key: [run.config.get(key) for run in found] for r in found for key in r.config}
    differences = {key: each for key, each in settings.items() if each.count(each[0]) < len(each)}
    if as_json:
        rows = [{"run": str(path)} | each for path, each in zip(runs, results, strict=True)]
        click.echo(json.dumps({"runs": rows, "differences": differences}, default=attrs.asdict))
        return
    table = Table("", *(Column(_cell(each)) for each in runs), box=None, pad_edge=False)
    lines = {key.replace("_", " "): [each[key] for each in results] for key in results[0]}
    for label, values in (lines | differences).items():
        table.add_row(_cell(label), *map(_cell, values))
    console = Console()
    (console if console.is_terminal else Console(width=1000)).print(table)
    click.echo("Late is the last third of the steps. Brackets are 95% intervals over tasks.")


def _results(run: Run) -> dict[str, Any]:
    late, changes = analysis.late(run), analysis.held_out_change(run)
    results: dict[str, Any] = {"state": run.state, "steps_done": len(run.steps)}
    results["spent_usd"] = round(run.spent_usd, 2)
    for name, measure in analysis.MEASURES.items():
        key = name.replace(" ", "_")
        results[f"late_{key}"] = analysis.interval(late, measure) if late else None
        results[f"held_out_{key}_change"] = changes[name].difference if changes else None
    return results


def _cell(value: object) -> Text:
    text = "-" if value is None else format(value, ".3f" if isinstance(value, Interval) else "")
    return Text("".join(each if each.isprintable() else " " for each in text))
