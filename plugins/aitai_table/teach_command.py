"""`aitai teach`."""

from pathlib import Path

import attrs
import click

from aitai import ConfigError, Limits, cli
from aitai_table import display, suite
from aitai_table.base_model import choose_model
from aitai_table.command import choose_setup, run_training
from aitai_table.options import PATH, agent_option, jobs_option
from aitai_table.plan import JOB_SECONDS, make_plan
from aitai_table.task_file import FEWEST, read_task
from aitai_table.training import Training, is_in_process

MINUTES, JOB_STEPS, EXPERIMENTS = 20, 120, 3
RESEARCHERS = ("endpoint", "command")
"""The policies whose agents can read an experiment's result."""


@click.command()
@click.argument("task", metavar="TASK.toml", type=PATH)
@agent_option
@jobs_option
@click.option("--out", type=PATH, help="Folder to write the model to.  [default: runs/tables/TIME]")
@click.option("--model", metavar="NAME", help="The model to train.  [default: by the examples]")
@click.option("--config", type=PATH, help="Run config to take the plugins from.")
@cli.set_option
@cli.json_option
def teach(
    task: Path,
    agent: str | None,
    jobs: int,
    out: Path | None,
    model: str | None,
    config: Path | None,
    settings: tuple[str, ...],
    as_json: bool,
) -> None:
    """Train a small model for a task that is described in words, with a few examples."""
    setup, named, count = choose_setup(config, settings, agent, model, jobs)
    if setup.settings["policy.name"] in RESEARCHERS:
        research = {"episode.experiments": EXPERIMENTS}
        setup, named, count = choose_setup(config, settings, agent, model, jobs, research)
    if str(task).startswith(suite.PREFIX):
        task = suite.task_file(str(task))
    file = read_task(task, setup.settings["seed"])
    if not (data := file.data):
        raise ConfigError(
            f"{task} names no examples, and candidates are chosen on them. Add at least {FEWEST}."
        )
    in_process = is_in_process(setup)
    model = choose_model(named, data.split.train, data.wording, in_process)
    plan = make_plan(data.split, data.wording, model, MINUTES, None, in_process)
    steps = max(plan.timely_steps, JOB_STEPS)
    limits = Limits(
        models=tuple(setup.settings["tasks.models"]), max_steps=steps, seconds=JOB_SECONDS
    )
    family, saved = attrs.evolve(file.family, limits=limits), data.saved(model)
    for line in display.describe(data.table, data.split, saved, plan, is_few=family.is_few):
        cli.echo(line, err=True)
    run_training(Training(family, saved, plan, setup, count), out, {}, as_json)
