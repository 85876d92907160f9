"""`aitai run`."""

import shlex
from pathlib import Path

import attrs
import click

from aitai.cli.progress import Display
from aitai.cli.shared import PATH, json_option, print_json, set_option, until_stopped
from aitai.cli.status import show_status
from aitai.config import to_table
from aitai.errors import ConfigError
from aitai.registry import installed
from aitai.run.plan import Plan, make_plan
from aitai.run.start import load_config, new_folder, train
from aitai.store.reader import DATABASE


@click.command()
@click.argument("config", type=PATH, required=False)
@click.option("--out", type=PATH, metavar="RUN", help="The run's folder.  [default: runs/TIME]")
@set_option
@click.option("--resume", is_flag=True, help="Go on with the run in --out.")
@click.option("--dry-run", is_flag=True, help="Show the plan and its cost, and start nothing.")
@json_option
def run(
    config: Path | None,
    out: Path | None,
    settings: tuple[str, ...],
    resume: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Train the agent. With no CONFIG, both loops run on this machine."""
    if resume and out is None:
        raise ConfigError("--resume needs the run's folder: add --out RUN.")
    registry = installed()
    resolved = load_config(config, settings, registry, out if resume else None)
    if dry_run:
        _show_plan(make_plan(resolved, registry), as_json)
        return
    folder = out or new_folder()
    quoted = shlex.quote(str(folder))
    again = f"aitai run --out {quoted} --resume"
    registry.add(Display())
    try:
        until_stopped(train(resolved, folder, registry, resume=resume))
    except Exception as error:
        if not isinstance(error, ConfigError) and (folder / DATABASE).exists():
            error.add_note(f"Finished work is kept. Resume with: {again}")
        raise
    show_status(folder, as_json)
    click.echo(
        f"\nNext:\n  aitai episodes {quoted}    # each job and its scores\n"
        f"  aitai report {quoted}    # plots and transcripts, as a page\n"
        f"  {again} --set steps={resolved.steps * 3}    # train further",
        err=as_json,
    )


def _show_plan(plan: Plan, as_json: bool) -> None:
    config, work = plan.config, plan.workload
    if as_json:
        print_json(
            {
                "config": to_table(config),
                "episodes": work.episodes,
                "expected_usd": plan.expected_usd,
                "least_budget_usd": plan.least_budget_usd,
                "quotes": {table: attrs.asdict(quote) for table, quote in plan.quotes.items()},
            }
        )
        return
    tasks = config.tasks
    click.echo(
        f"{config.steps} steps of {config.tasks_per_step} x {config.group_size} episodes; "
        f"{work.episodes} with evaluations, up to {work.in_flight} at once\n"
        f"Families ({tasks.level}): {', '.join(tasks.train)}; "
        f"held out: {', '.join(tasks.held_out) or 'none'}\n"
        f"Agent: {config.policy.options.get('model', '')} on {config.policy.name}\n"
        f"Jobs: {', '.join(work.models)} on {config.backend.name}, "
        f"up to {work.job_seconds:g} s each"
    )
    for table, quote in plan.quotes.items():
        click.echo(f"Cost of the {table}: about ${quote.expected_usd:,.2f}. {quote.basis}")
    if not plan.quotes:
        click.echo("Cost: nothing")
        return
    budget = "not set" if config.budget_usd is None else f"${config.budget_usd:,.2f}"
    click.echo(
        f"Total: about ${plan.expected_usd:,.2f}. budget_usd is {budget}; the run stops once less "
        f"than a step's worst case, up to ${plan.least_budget_usd:,.2f}, is left."
    )
