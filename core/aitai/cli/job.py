"""`aitai job`: write, check and train one job by hand."""

import functools
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs
import click

from aitai.cli import shared
from aitai.cli.shared import PATH, json_option, print_json, until_stopped
from aitai.intervals import noise_floor
from aitai.job.files import encoded, require_empty, write_folder
from aitai.job.trial import Trial
from aitai.logs import printable
from aitai.registry import installed
from aitai.run.start import load_config, new_folder

FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


def _with_trial(command: Callable[..., None]) -> Callable[..., None]:
    @click.option("--family", required=True, help="A family from `aitai family list`.")
    @shared.seed_option
    @shared.level_option
    @click.option("--sandbox", metavar="NAME", help="The sandbox executor.  [default: auto]")
    @shared.set_option
    @json_option
    @functools.wraps(command)
    def wrapper(
        family: str,
        seed: int,
        level: str | None,
        sandbox: str | None,
        settings: tuple[str, ...],
        **rest: Any,
    ) -> None:
        flags = {"tasks.level": level, "sandbox.name": sandbox}
        settings += tuple(f"{key}={value}" for key, value in flags.items() if value)
        command(Trial(load_config(None, settings, installed()), installed(), family, seed), **rest)

    return wrapper


@click.group()
def job() -> None:
    """Write, check or train one job."""


@job.command()
@click.argument("folder", metavar="JOB", type=PATH)
@_with_trial
def new(trial: Trial, folder: Path, as_json: bool) -> None:
    """Write a family's reference job."""
    require_empty(folder)
    given = trial.assignment
    files = {**given.family.reference_job(given.task), **given.task.files}
    write_folder(folder, encoded(files))
    if as_json:
        print_json({"job": folder, "files": sorted(files)})
        return
    words = ["aitai", "job", "run", str(folder), "--family", given.name, "--seed", str(given.seed)]
    words += ["--level", given.level] if given.level != "small" else []
    click.echo(f"Wrote {', '.join(sorted(files))} in {folder}. Next:\n  {shlex.join(words)}")


@job.command()
@click.argument("folder", metavar="JOB", type=FOLDER)
@_with_trial
def check(trial: Trial, folder: Path, as_json: bool) -> None:
    """Validate a job, as an agent's submission is validated."""
    checked = until_stopped(trial.check(folder))
    problems = checked if isinstance(checked, list) else []
    if as_json:
        print_json({"valid": not problems, "errors": [attrs.asdict(each) for each in problems]})
    else:
        click.echo(printable("\n".join(map(str, problems))) or "The job is valid.")
    sys.exit(1 if problems else 0)


@job.command()
@click.argument("folder", metavar="JOB", type=FOLDER)
@click.option("--out", type=PATH, metavar="DIR", help="For the adapter.  [default: runs/jobs/TIME]")
@_with_trial
def run(trial: Trial, folder: Path, out: Path | None, as_json: bool) -> None:
    """Train a job, and score its model on the hidden items before and after."""
    out = out or new_folder(Path("runs/jobs"))
    result = until_stopped(trial.run(folder, out))
    adapter = (out / "adapter").absolute() if result.status == "ok" else None
    if as_json:
        print_json(attrs.asdict(result) | {"gain": result.gain, "adapter": adapter})
    elif adapter:
        seen = f" {result.overlap:.0%} were trained on and cannot gain." if result.overlap else ""
        click.echo(
            f"ok: {result.pre:.3f} -> {result.post:.3f} ({result.gain:+.3f}) on {result.n} hidden "
            f"items, after {result.seconds:.0f} s of training.{seen}\nThe adapter: {adapter}"
        )
    else:
        click.echo(printable(f"{result.status}: {result.error}"))
    sys.exit(0 if adapter else 1)


@job.command()
@click.argument("folder", metavar="JOB", type=FOLDER)
@click.option(
    "--runs", type=click.IntRange(3), default=5, show_default=True, help="How many seeds."
)
@_with_trial
def noise(trial: Trial, folder: Path, runs: int, as_json: bool) -> None:
    """Measure how far a job's hidden score moves with the training seed alone."""
    scores = until_stopped(trial.repeat(folder, runs))
    floor = noise_floor(scores)
    if as_json:
        print_json({"scores": scores, "noise_floor": floor})
    else:
        click.echo(
            f"Scores: {', '.join(f'{each:.3f}' for each in scores)}\n"
            f"Two runs of this job may differ by {floor:.3f}. A smaller change is no improvement."
        )
