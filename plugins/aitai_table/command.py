"""`aitai train`."""

import collections
import functools
import json
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

import attrs
import click

from aitai import ConfigError, block_on, cli, load_setup
from aitai_table.doubts import doubts
from aitai_table.reading.columns import Columns
from aitai_table.reading.read import Table, read_table
from aitai_table.selection import Candidate, JobSelection, Result
from aitai_table.split import split
from aitai_table.task import MODEL, TableFamily, default_steps
from aitai_table.wording import MOST_LISTED, choose_wording

PATH = click.Path(path_type=Path)
SHOWN_LABELS = 12
KINDS = {
    "labels": "The model learns a word of each label, and predict.py gives the label.",
    "numbers": "The model learns a number for each label, and predict.py gives the label.",
    "text": "Targets rarely repeat, so they count as free text, to be written exactly.",
}


@click.command()
@click.argument("data", type=PATH)
@click.option("--input", "source", required=True, metavar="COL", help="The column of texts.")
@click.option("--target", required=True, metavar="COL", help="The column to predict.")
@click.option("--out", type=PATH, help="Folder to write the model to.  [default: runs/tables/TIME]")
@click.option("--model", metavar="NAME", help=f"The model to train.  [default: {MODEL}]")
@click.option("--agent", metavar="AGENT", help="A run, checkpoint, adapter or chat server's URL.")
@click.option("--jobs", type=click.IntRange(0), default=2, help="Jobs for the agent.  [default: 2]")
@click.option(
    "--steps", type=click.IntRange(1), help="Most steps in a job.  [default: by the data]"
)
@click.option(
    "--cut",
    type=click.IntRange(1, 20_000),
    default=500,
    help="The characters kept of each input.  [default: 500]",
)
@click.option("--encoding", metavar="NAME", help="Encoding of a text file.  [default: detected]")
@click.option(
    "--sheet", metavar="NAME", help="Sheet of a workbook.  [default: the one with the columns]"
)
@click.option("--config", type=PATH, help="Run config to take the plugins from.")
@cli.set_option
@click.option("--dry-run", is_flag=True, help="Show how the table was read, and train nothing.")
@cli.json_option
def train(
    data: Path,
    source: str,
    target: str,
    out: Path | None,
    model: str | None,
    agent: str | None,
    jobs: int,
    steps: int | None,
    cut: int,
    encoding: str | None,
    sheet: str | None,
    config: Path | None,
    settings: tuple[str, ...],
    dry_run: bool,
    as_json: bool,
) -> None:
    """Train a small model on a table: CSV, TSV, JSON, JSON Lines or xlsx."""
    load = functools.partial(load_setup, config, agent=agent, inherit=("policy", "episode"))
    model = model or load(settings).settings.get("tasks.models", [MODEL])[0]
    model = str(Path(model).resolve()) if Path(model).is_dir() else model
    setup = load([*settings, f"tasks.models={json.dumps([model], ensure_ascii=False)}"])

    table = read_table(data, Columns((source,), target), encoding=encoding, sheet=sheet)
    parts, wording = split(table.rows, cut, setup.settings["seed"]), choose_wording(table)
    family = TableFamily(parts, wording, model, steps or default_steps(parts, wording))
    for line in _describe(table, family):
        cli.echo(line, err=as_json or not dry_run)
    facts = {
        "rows": len(table.rows),
        "labels": table.labels,
        "skipped": table.skipped,
        "duplicates": parts.duplicates,
        "split": {name: len(getattr(parts, name)) for name in ("train", "validation", "hidden")},
        "steps": family.steps,
    }
    if dry_run:
        try:
            parts.require_enough()
        except ConfigError as error:
            click.echo(f"warning: {error}", err=True)
        # The embedded plugins cost nothing, and asking them would load PyTorch.
        embedded = setup.settings["policy.name"] == setup.settings["backend.name"] == "local"
        plan = None if embedded else JobSelection(family, setup, jobs).orchestrator
        if as_json:
            cli.print_json(facts | {"expected_usd": plan.expected_usd if plan else 0})
        elif plan:
            click.echo(plan.cost)
        return
    selection = JobSelection(family, setup, jobs)
    click.echo(f"Trying the built-in job, and {jobs} by the agent. This takes minutes.", err=True)
    result = block_on(selection.run(out or cli.new_folder(Path("runs/tables")), _progress))
    if as_json:
        cli.print_json(facts | attrs.asdict(result))
    else:
        _show(result)
    click.echo(result.verdict, err=as_json)


def _describe(table: Table, family: TableFamily) -> Iterator[str]:
    parts, counts = family.split, collections.Counter(row.target for row in table.rows)
    shown = [f"{label[:40]!r} ({n:,})" for label, n in counts.most_common(SHOWN_LABELS)]
    more = ", ..." if len(counts) > SHOWN_LABELS else ""
    size = f"{_count(len(table.rows), 'row')}, {_count(len(counts), 'target')}"
    yield f"{size}: {', '.join(shown)}{more}"
    if table.skipped:
        reasons = ", ".join(f"{n:,} {reason}" for reason, n in table.skipped.items())
        yield f"Skipped {_count(sum(table.skipped.values()), 'row')}: {reasons}."
    if parts.duplicates:
        yield f"Dropped {_count(parts.duplicates, 'repeated input')}."
    if parts.conflicts:
        yield f"Kept the most common target of {_count(parts.conflicts, 'input')} with several."
    if parts.cut:
        yield f"Cut {_count(parts.cut, 'input')} to {parts.characters} characters. See --cut."
    if family.wording.answers:
        yield from (f"warning: {each}" for each in doubts(counts))
    used = len(family.public())
    yield (
        f"{len(parts.train):,} rows are for training, "
        f"{len(parts.validation):,} pick the job, and {len(parts.hidden):,} stay hidden."
    )
    if used < len(parts.train):
        yield f"{family.steps} steps have time for {used:,} training rows. More --steps use more."
    yield KINDS[family.wording.kind]
    if len(family.wording.answers) > MOST_LISTED:
        yield "warning: this many labels may need many more --steps, and a GPU."


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _progress(candidate: Candidate) -> None:
    detail = (candidate.error or "").split("\n")[0][:160]
    if candidate.validation is not None:
        detail = f"{candidate.validation:.3f} on validation, after {candidate.seconds:.0f} s"
    cli.echo(f"  {candidate.name:<9} {candidate.status}  {detail}", err=True)


def _show(result: Result) -> None:
    cli.print_table(
        ["job", "status", "validation", ""],
        (
            [
                each.name,
                each.status,
                "-" if each.validation is None else f"{each.validation:.3f}",
                "chosen" * (each.name == result.chosen),
            ]
            for each in result.candidates
        ),
    )
    click.echo()
    cli.print_table(
        [f"on {result.after.n} hidden rows", "accuracy (95% interval)"],
        [
            ("most common target", f"{result.most_common:.3f}"),
            ("before", f"{result.before:.3f}"),
            ("after", f"{result.after:.3f}"),
            ("gain", f"{result.gain:+.3f}"),
        ],
    )
    spent = f"${result.spent_usd:,.2f} spent. " if result.spent_usd else ""
    click.echo(
        f"\n{spent}The adapter, its job and the scores are in {result.snippet.parent}. Use it:\n"
        f"  {shlex.join([sys.executable, str(result.snippet), 'some text'])}\n"
    )
