"""`aitai train`."""

import functools
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from aitai import ConfigError, Setup, cli, load_setup
from aitai_table import dataset, display, folder
from aitai_table.base_model import MODEL, choose_model, is_encoder
from aitai_table.options import (
    PATH,
    agent_option,
    encoding_option,
    jobs_option,
    only_one,
    sheet_option,
)
from aitai_table.plan import make_plan
from aitai_table.reading.columns import Columns
from aitai_table.reading.read import read_chats, read_table
from aitai_table.task import TableFamily
from aitai_table.training import Training, is_in_process
from aitai_table.wording import Answers


@click.command()
@click.argument("data", type=PATH)
@click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="COL",
    help="The column of texts. Repeat it for several. Chats need none.",
)
@click.option(
    "--target", multiple=True, callback=only_one, metavar="COL", help="The column to predict."
)
@click.option(
    "--test",
    type=PATH,
    multiple=True,
    callback=only_one,
    help="Table to score on.  [default: a fifth of DATA]",
)
@click.option("--out", type=PATH, help="Folder to write the model to.  [default: runs/tables/TIME]")
@click.option(
    "--minutes",
    type=click.FloatRange(0, 100_000, min_open=True),
    default=20,
    help="Time budget. Small tables need less.  [default: 20]",
)
@click.option(
    "--answers",
    type=click.Choice(["labels", "text"]),
    help="Whether the targets are labels or free text.  [default: by the data]",
)
@click.option(
    "--model",
    metavar="NAME",
    help="A chat model, or an encoder for labels.  [default: by the data]",
)
@agent_option
@jobs_option
@click.option("--steps", type=click.IntRange(1), help="Most steps.  [default: by the data]")
@click.option(
    "--cut",
    type=click.IntRange(1, dataset.LONGEST),
    help="Keep only this many characters of each input.  [default: a long one's start and end]",
)
@encoding_option
@sheet_option
@click.option("--config", type=PATH, help="Run config to take the plugins from.")
@cli.set_option
@click.option("--dry-run", is_flag=True, help="Show how the table was read, and train nothing.")
@cli.json_option
def train(
    data: Path,
    inputs: tuple[str, ...],
    target: str | None,
    test: Path | None,
    out: Path | None,
    minutes: float,
    answers: Answers | None,
    model: str | None,
    agent: str | None,
    jobs: int,
    steps: int | None,
    cut: int | None,
    encoding: str | None,
    sheet: str | None,
    config: Path | None,
    settings: tuple[str, ...],
    dry_run: bool,
    as_json: bool,
) -> None:
    """Train a small model on a table: CSV, TSV, JSON, JSON Lines, Parquet or xlsx."""
    if math.isnan(minutes):
        raise ConfigError("--minutes must be a number.")
    if bool(inputs) != (target is not None):
        raise ConfigError("Give both --input and --target, or for a file of chats neither.")
    setup, model, jobs = choose_setup(config, settings, agent, model, jobs)
    [job_model] = setup.settings["tasks.models"]

    say = functools.partial(cli.echo, err=as_json or not dry_run)
    if inputs:
        table = read_table(data, Columns(inputs, target), encoding=encoding, sheet=sheet)
    else:
        table = read_chats(data, encoding=encoding, sheet=sheet)
    tested = read_table(test, table.columns, encoding=encoding) if test else None
    prepared = dataset.prepare(table, tested, setup.settings["seed"], answers, cut)
    table, parts, wording = prepared.table, prepared.split, prepared.wording
    model = choose_model(model, parts.train, wording, is_in_process(setup))
    plan = make_plan(parts, wording, model, minutes, steps, is_in_process(setup))
    job_plan = make_plan(parts, wording, job_model, minutes, steps, in_process=False)
    family = TableFamily(parts, wording, job_plan.limits(job_model, steps))
    saved = prepared.saved(model)
    for line in display.describe(table, parts, saved, plan):
        say(line)
    if tested and tested.skipped:
        say(f"Skipped {display.skipped(tested, 'test row')}.")
    facts = {
        "rows": len(table.rows),
        "labels": table.labels,
        "skipped": table.skipped,
        "duplicates": parts.duplicates + parts.tested,
        "split": {name: len(getattr(parts, name)) for name in ("train", "validation", "hidden")},
        "steps": plan.steps,
    }
    training = Training(family, saved, plan, setup, jobs)
    if dry_run:
        try:
            parts.require_enough()
        except ConfigError as error:
            click.echo(f"warning: {error}", err=True)
        # The embedded plugins cost nothing, and asking them would load PyTorch.
        is_free = is_in_process(setup) and (not jobs or setup.settings["policy.name"] == "local")
        price = None if is_free else training.orchestrator.price
        if as_json:
            expected = {"expected_seconds": round(plan.expected_seconds), "rows_seen": plan.rows}
            cli.print_json(facts | expected | {"expected_usd": price.expected_usd if price else 0})
        elif price:
            click.echo(price)
        return
    run_training(training, out, facts, as_json)


def choose_setup(
    config: Path | None,
    settings: Sequence[str],
    agent: str | None,
    model: str | None,
    jobs: int,
    defaults: Mapping[str, object] | None = None,
) -> tuple[Setup, str | None, int]:
    """The setup for jobs, the model that the user named, and how many jobs the agent writes."""
    load = functools.partial(load_setup, config, agent=agent, inherit=("policy", "episode"))
    model = model or load(settings).settings.get("tasks.models", [None])[0]
    model = str(Path(model).resolve()) if model and Path(model).is_dir() else model
    models = json.dumps([model if model and not is_encoder(model) else MODEL], ensure_ascii=False)
    setup = load(
        [*settings, f"tasks.models={models}", 'tasks.kinds=["examples"]'], defaults=defaults
    )
    source = click.get_current_context().get_parameter_source("jobs")
    if source is click.core.ParameterSource.DEFAULT and not (agent or _names_an_agent(setup)):
        jobs = 0
    return setup, model, jobs


def run_training(
    training: Training, out: Path | None, facts: Mapping[str, object], as_json: bool
) -> None:
    out = out or folder.default_folder(Path("runs/tables"), training.fingerprint)
    with display.Progress() as progress:
        result = training.run(out, progress)
    if as_json:
        cli.print_json({**facts, **result.to_json()})
    else:
        display.show(result)
    for line in display.cautions(result):
        click.echo(line, err=as_json)
    click.echo(result.scores.verdict, err=as_json)


def _names_an_agent(setup: Setup) -> bool:
    default = load_setup().settings
    return any(v != default.get(k) for k, v in setup.settings.items() if k.startswith("policy."))
