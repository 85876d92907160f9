"""`aitai sweep`."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path

import attrs
import click

from aitai.blocking import block_on
from aitai.cli.arms import show_arms
from aitai.cli.output import open_output
from aitai.cli.run import PATH, calibration_option, read_measured, span
from aitai.cli.shared import echo, json_option, print_json, print_table
from aitai.config.sweep import read_sweep
from aitai.errors import AitaiError, ConfigError
from aitai.run.results import analysis, arms
from aitai.run.results.status import read_run
from aitai.run.sweep import ArmPlan, Sweep
from aitai.store.folders import new_folder

TIME_BASES = {
    "pace": "the pace of this sweep's finished runs",
    "backend": "the backend's estimate for the jobs, without the agent's time",
    "calibration": "the calibration's reference jobs, without the agent's time",
    "limits": "the tasks' limits, as if each job ran alone and used all its time, and without the "
    "agent's time. Most jobs need far less: for a measured time, add --calibration",
}


@click.command()
@click.argument("file", metavar="SWEEP.toml", type=PATH)
@click.option("--out", type=PATH, metavar="DIR", help="Folder of the sweep.  [default: runs/TIME]")
@click.option("--resume", is_flag=True, help="Go on with the sweep in --out.")
@click.option("--dry-run", is_flag=True, help="Show the time and the cost, and start nothing.")
@calibration_option
@json_option
def sweep(
    file: Path,
    out: Path | None,
    resume: bool,
    dry_run: bool,
    calibration: Path | None,
    as_json: bool,
) -> None:
    """Train every arm of a file on every seed, and compare each with the first."""
    if resume and out is None:
        raise ConfigError("--resume needs the sweep's folder: add --out DIR.")
    measured = read_measured(calibration, dry_run)
    work = Sweep(read_sweep(file), out or new_folder(), resume=resume)
    if dry_run:
        _show_plan(block_on(work.plan(measured)), work.most_usd, as_json)
        return
    work.require_budgets()
    if work.most_usd:
        echo(f"The runs' budgets come to ${work.most_usd:,.2f}.", err=True)
    for number, run in enumerate(work.runs, 1):
        place = f"{run.arm}, seed {run.setup.config.seed}"
        echo(f"Run {number} of {len(work.runs)}: {place}{' (done)' * run.is_done}", err=True)
        try:
            if not run.is_done:
                block_on(work.train(run))
        except BaseException as error:
            again = shlex.join(["aitai", "sweep", str(file), "--out", str(work.folder), "--resume"])
            error.add_note(f"That was in {place}. Finished work is kept. Resume with: {again}")
            raise
    _show_result(work, as_json)


def _show_result(work: Sweep, as_json: bool) -> None:
    runs = {arm: [read_run(each) for each in folders] for arm, folders in work.folders.items()}
    if empty := [run.folder for each in runs.values() for run in each if not analysis.late(run)]:
        raise AitaiError(f"No late episode of {empty[0]} was scored. Move it away, and resume.")
    found = arms.compare(runs)
    document: dict[str, object] = {"arms": [attrs.asdict(each) for each in found]}
    with open_output(work.folder / "sweep.json") as file:
        file.write(json.dumps(document, indent=1, default=str).encode())
    if not as_json:
        show_arms(found)
    registry = work.runs[0].setup.registry
    figures = registry.collect("aitai_figures", arms=work.folders, folder=work.folder)
    if as_json:
        print_json(document | {"folder": work.folder, "figures": figures})
    else:
        echo(
            "\n".join(
                ["\nSaved:", *(f"  {each}" for each in [work.folder / "sweep.json", *figures])]
            )
        )


def _show_plan(plans: Sequence[ArmPlan], most_usd: float, as_json: bool) -> None:
    episodes, runs = sum(each.episodes for each in plans), sum(each.runs_left for each in plans)
    seconds = sum(each.expected_seconds for each in plans)
    usd = sum(each.expected_usd for each in plans)
    if as_json:
        totals = {"runs": runs, "episodes": episodes, "expected_seconds": seconds}
        money = {"expected_usd": usd, "budget_usd": most_usd}
        print_json({"arms": [attrs.asdict(each) for each in plans], **totals, **money})
        return
    rows = [(p.name, p.runs_left, p.episodes, p.expected_seconds, p.expected_usd) for p in plans]
    print_table(
        ["arm", "runs left", "episodes", "time", "cost"],
        (
            [*counts, span(time), f"${cost:,.2f}"]
            for *counts, time, cost in [*rows, ("total", runs, episodes, seconds, usd)]
        ),
    )
    for basis in dict.fromkeys(each.time_basis for each in plans):
        names = ", ".join(each.name for each in plans if each.time_basis == basis)
        echo(f"The time of {names} rests on {TIME_BASES[basis]}.")
    for each in (each for each in plans if each.least_budget_usd):
        budget = "not set" if each.budget_usd is None else f"${each.budget_usd:,.2f}"
        echo(
            f"Each run of {each.name} needs a budget_usd above ${each.least_budget_usd:,.2f}, and "
            f"it is {budget}. {each.cost_basis}"
        )
    if most_usd:
        echo(f"The runs' budgets come to ${most_usd:,.2f}.")
