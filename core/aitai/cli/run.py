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
from aitai.run.calibration import Calibration, read_calibration
from aitai.run.estimate import estimate
from aitai.run.orchestrator import Orchestrator
from aitai.run.results.status import read_run
from aitai.run.setup import resumed_setup, run_setup
from aitai.store.folders import new_folder

PATH = click.Path(path_type=Path)
calibration_option = click.option(
    "--calibration",
    type=PATH,
    metavar="DIR",
    help="With --dry-run: plan by what `aitai calibrate` measured.",
)


def read_measured(calibration: Path | None, dry_run: bool) -> Calibration | None:
    if calibration and not dry_run:
        raise ConfigError("--calibration only changes the estimate: add --dry-run.")
    return read_calibration(calibration) if calibration else None


def span(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.0f} seconds"
    return f"{seconds / 3600:.1f} hours" if seconds >= 3600 else f"{seconds / 60:.0f} minutes"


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
@calibration_option
@json_option
def run(
    config: Path | None,
    out: Path | None,
    settings: tuple[str, ...],
    resume: bool,
    from_step: int | None,
    dry_run: bool,
    calibration: Path | None,
    as_json: bool,
) -> None:
    """Train the agent. With no CONFIG, both loops run on this machine."""
    if resume and out is None:
        raise ConfigError("--resume needs the run's folder: add --out RUN.")
    measured = read_measured(calibration, dry_run)
    folder = out or new_folder()
    if dry_run:
        setup = resumed_setup(folder, config, settings) if resume else run_setup(config, settings)
        _show_plan(loop.plan(setup), measured, as_json)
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


def _show_plan(plan: Orchestrator, measured: Calibration | None, as_json: bool) -> None:
    price, duration = block_on(estimate(plan, measured))
    seconds, no_room = duration.seconds if duration else None, []
    if measured:
        no_room = [each for each in plan.setup.train_families if not measured.room_to_learn[each]]
    config, work = plan.setup.config_table, plan.workload
    if as_json:
        print_json(
            {
                "config": config,
                "episodes": work.episodes,
                "expected_usd": price.expected_usd,
                "expected_seconds": seconds,
                "no_room_to_learn": no_room,
                "least_budget_usd": price.most_usd,
                "quotes": {table: attrs.asdict(quote) for table, quote in price.quotes.items()},
            }
        )
        return
    tasks, policy = config["tasks"], config["policy"]
    click.echo(
        f"{config['steps']} steps of {config['tasks_per_step']} x {config['group_size']} episodes; "
        f"{work.episodes} with evaluations, up to {work.in_flight} at once\n"
        f"Families ({tasks['level']}): {', '.join(dict.fromkeys(tasks['train']))}; "
        f"held out: {', '.join(tasks['held_out']) or 'none'}\n"
        f"Agent: {policy.get('model', '')} on {policy['name']}\n"
        f"Jobs: {', '.join(work.models)} on {config['backend']['name']}, "
        f"up to {work.job_seconds:g} s each"
    )
    if seconds:
        click.echo(
            f"Duration: about {span(seconds)} for the jobs, and more if they wait for the agent"
        )
    if no_room:
        click.echo(f"The calibration showed no room to learn in: {', '.join(no_room)}")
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
