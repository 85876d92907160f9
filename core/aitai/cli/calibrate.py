"""`aitai calibrate`."""

import shlex
import sys
from pathlib import Path

import attrs
import click

from aitai.blocking import block_on
from aitai.cli.shared import echo, json_option, print_json, print_table, set_option
from aitai.run import calibration
from aitai.run.calibration import Calibration, Measurement
from aitai.run.setup import run_setup
from aitai.store.folders import new_folder

PATH = click.Path(path_type=Path)


@click.command()
@click.argument("config", type=PATH, required=False)
@click.option("--out", type=PATH, help="Folder of the results.  [default: runs/calibrations/TIME]")
@set_option
@click.option("--dry-run", is_flag=True, help="Show the cost, and start nothing.")
@json_option
def calibrate(
    config: Path | None, out: Path | None, settings: tuple[str, ...], dry_run: bool, as_json: bool
) -> None:
    """Train each family's reference job on each base model, and say which have room to learn."""
    plan = calibration.plan(run_setup(config, settings))
    if dry_run:
        price, jobs = block_on(plan.live_price()), plan.workload.episodes
        if as_json:
            costs = {"expected_usd": price.expected_usd, "least_budget_usd": price.most_usd}
            print_json({"jobs": jobs, **costs})
        else:
            click.echo(f"It trains {jobs} jobs. {price}")
        return
    out = out or new_folder(Path("runs/calibrations"))
    found = block_on(calibration.calibrate(plan, out))
    if as_json:
        print_json(attrs.asdict(found) | {"room_to_learn": found.room_to_learn, "folder": out})
    else:
        _show(found, out)
    sys.exit(1 if any(each.verdict == "failed" for each in found.jobs) else 0)


def _show(found: Calibration, out: Path) -> None:
    header = ["family", "model", "base", "gain", "noise", "minutes", "usd", "verdict"]
    print_table(header, map(_row, found.jobs))
    for each in (each for each in found.jobs if each.error):
        echo(f"{each.family} on {each.model}: {each.error}")
    for label, wanted in ("Room to learn", True), ("No room shown", False):
        if families := [name for name, has in found.room_to_learn.items() if has == wanted]:
            echo(f"{label}: {', '.join(families)}.")
    echo(
        f"${found.spent_usd:.2f} spent. To plan a run by these measurements:\n"
        f"  aitai run CONFIG --dry-run --calibration {shlex.quote(str(out))}"
    )


def _row(job: Measurement) -> list[str]:
    figures = ((job.base, ".2f"), (job.gain, "+.2f"), (job.noise, ".2f"))
    scores = ["-" if value is None else format(value, form) for value, form in figures]
    cost = [f"{job.seconds / 60:.1f}", f"{job.usd:.2f}"]
    return [job.family, job.model, *scores, *cost, job.verdict]
