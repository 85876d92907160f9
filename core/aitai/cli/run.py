"""`aitai run`."""

import shlex
from pathlib import Path

import attrs
import click

from aitai.api import train_agent
from aitai.blocking import block_on
from aitai.cli.outcome import show_outcome
from aitai.cli.shared import json_option, print_json, set_option
from aitai.cli.status import show_status
from aitai.errors import ConfigError
from aitai.run import loop
from aitai.run.orchestrator import Orchestrator
from aitai.run.results.status import read_run
from aitai.run.setup import load_setup, resumed_setup
from aitai.store.folders import new_folder

PATH = click.Path(path_type=Path)


@click.command()
@click.argument("config", type=PATH, required=False)
@click.option("--out", type=PATH, metavar="RUN", help="Folder of the run.  [default: runs/TIME]")
@set_option
@click.option("--resume", is_flag=True, help="Go on with the run in --out.")
@click.option(
    "--from-step",
    type=click.IntRange(0),
    help="With --resume: go back to this step's checkpoint, and set the later steps aside.",
)
@click.option("--dry-run", is_flag=True, help="Show the plan and its cost, and start nothing.")
@json_option
def run(
    config: Path | None,
    out: Path | None,
    settings: tuple[str, ...],
    resume: bool,
    from_step: int | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Train the agent. With no CONFIG, both loops run on this machine."""
    if resume and out is None:
        raise ConfigError("--resume needs the run's folder: add --out RUN.")
    folder = out or new_folder()
    if dry_run:
        setup = resumed_setup(folder, config, settings) if resume else load_setup(config, settings)
        _show_plan(loop.plan(setup), as_json)
        return
    quoted = shlex.quote(str(folder))
    again = f"aitai run --out {quoted} --resume"
    try:
        status = train_agent(
            config, out=folder, settings=settings, resume=resume, from_step=from_step
        )
    except BaseException as error:
        if not isinstance(error, ConfigError) and (folder / "run.sqlite").exists():
            error.add_note(f"Finished work is kept. Resume with: {again}")
        raise
    show_status(status, as_json)
    if not as_json:
        show_outcome(read_run(folder))
    click.echo(
        f"\nNext:\n  aitai episodes {quoted}    # each job and its scores\n"
        f"  aitai report {quoted}    # plots and transcripts, as a page\n"
        f"  aitai eval {quoted}    # the agent's scores on more tasks\n"
        f"  {again} --set steps={status.planned_steps * 3}    # train further",
        err=as_json,
    )


def _show_plan(plan: Orchestrator, as_json: bool) -> None:
    config, work, price = plan.setup.config_table, plan.workload, block_on(plan.live_price())
    if as_json:
        print_json(
            {
                "config": config,
                "episodes": work.episodes,
                "expected_usd": price.expected_usd,
                "least_budget_usd": price.most_usd,
                "quotes": {table: attrs.asdict(quote) for table, quote in price.quotes.items()},
            }
        )
        return
    tasks, policy = config["tasks"], config["policy"]
    click.echo(
        f"{config['steps']} steps of {config['tasks_per_step']} x {config['group_size']} episodes; "
        f"{work.episodes} with evaluations, up to {work.in_flight} at once\n"
        f"Families ({tasks['level']}): {', '.join(tasks['train'])}; "
        f"held out: {', '.join(tasks['held_out']) or 'none'}\n"
        f"Agent: {policy.get('model', '')} on {policy['name']}\n"
        f"Jobs: {', '.join(work.models)} on {config['backend']['name']}, "
        f"up to {work.job_seconds:g} s each"
    )
    for table, quote in price.quotes.items():
        click.echo(f"Cost of the {table}: about ${quote.expected_usd:,.2f}. {quote.basis}")
    if not price.quotes:
        click.echo("Cost: nothing")
        return
    budget = f"${config['budget_usd']:,.2f}" if "budget_usd" in config else "not set"
    click.echo(
        f"Total: about ${price.expected_usd:,.2f}. budget_usd is {budget}; the run stops once less "
        f"than a step's worst case, up to ${price.most_usd:,.2f}, is left."
    )
