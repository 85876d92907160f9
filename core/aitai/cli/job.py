"""`aitai job`: write, check and train one job by hand."""

import functools
import math
import shlex
import statistics
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import attrs
import click

from aitai.blocking import block_on
from aitai.cli.shared import (
    echo,
    json_option,
    kind_option,
    level_option,
    print_json,
    seed_option,
    set_option,
    task_settings,
)
from aitai.job.evidence import TRAINING
from aitai.run.setup import Setup, load_setup
from aitai.run.single_job import SingleJob
from aitai.store.folders import new_folder, require_empty

PATH = click.Path(path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


def _with_setup(command: Callable[..., None]) -> Callable[..., None]:
    @click.option("--family", required=True, help="A family from `aitai family list`.")
    @seed_option
    @level_option
    @kind_option
    @click.option("--sandbox", metavar="NAME", help="Sandbox to run the job in.  [default: auto]")
    @set_option
    @json_option
    @functools.wraps(command)
    def wrapper(
        seed: int,
        level: str | None,
        kinds: tuple[str, ...],
        sandbox: str | None,
        settings: tuple[str, ...],
        **rest: Any,
    ) -> None:
        settings += task_settings(level, kinds)
        settings += (f"sandbox.name={sandbox}",) if sandbox else ()
        command(load_setup(None, [*settings, f"seed={seed}"]), **rest)

    return wrapper


@click.group()
def job() -> None:
    """Write, check or train one job."""


@job.command()
@click.argument("folder", metavar="JOB", type=PATH)
@_with_setup
def new(setup: Setup, family: str, folder: Path, as_json: bool) -> None:
    """Write a family's reference job."""
    require_empty(folder)
    instance = setup.task(family, setup.settings["seed"])
    files = {**instance.reference_job, **instance.task.files}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    if as_json:
        print_json({"job": folder, "files": sorted(files)})
        return
    words = ["aitai", "job", "run", str(folder), "--family", family, "--seed", str(instance.seed)]
    words += ["--level", instance.level] if instance.level != "small" else []
    words += ["--kind", instance.task.kind] if instance.task.kind != "examples" else []
    click.echo(f"Wrote {', '.join(sorted(files))} in {folder}. Next:\n  {shlex.join(words)}")


@job.command()
@click.argument("folder", metavar="JOB", type=FOLDER)
@_with_setup
def check(setup: Setup, family: str, folder: Path, as_json: bool) -> None:
    """Validate a job, as an agent's submission is validated."""
    checked = block_on(SingleJob(setup, family, folder).validate())
    problems, warnings = (checked, ()) if isinstance(checked, list) else ([], checked.warnings)
    if as_json:
        errors = [attrs.asdict(each) for each in problems]
        nominal = None if isinstance(checked, list) else checked.nominal_seconds
        verdict = {"valid": not problems, "errors": errors, "warnings": warnings}
        print_json(verdict | {"nominal_seconds": nominal})
    else:
        echo("\n".join(map(str, problems)) or "The job is valid.")
    sys.exit(1 if problems else 0)


@job.command()
@click.argument("folder", metavar="JOB", type=FOLDER)
@click.option("--out", type=PATH, help="Folder to write the adapter to.  [default: runs/jobs/TIME]")
@_with_setup
def run(setup: Setup, family: str, folder: Path, out: Path | None, as_json: bool) -> None:
    """Train a job, and score its model on the hidden items before and after."""
    out = out or new_folder(Path("runs/jobs"))
    result, reward = block_on(SingleJob(setup, family, folder).run(out))
    adapter = (out / "adapter").absolute() if result.status == "ok" else None
    if as_json:
        print_json(
            attrs.asdict(result) | {"gain": result.gain, "adapter": adapter, "reward": reward}
        )
    elif adapter:
        seen = f" {result.overlap:.0%} were trained on and cannot gain." if result.overlap else ""
        click.echo(
            f"ok: {result.pre:.3f} -> {result.post:.3f} ({result.gain:+.3f}) on {result.n} hidden "
            f"items, after {result.seconds:.0f} s of training.{seen}\nThe adapter: {adapter}"
        )
        for name, value in result.score_parts.items():
            echo(f"{name}: {value:.3f}")
        if cause := result.diagnosis.cause:
            echo(f"It gained little ({cause}). {result.diagnosis.detail}")
    else:
        echo(f"{result.status}: {result.error}")
    if (out / TRAINING).exists() and not as_json:
        echo(f"Its curves, replies and prints: {out / TRAINING}")
    sys.exit(0 if adapter else 1)


@job.command()
@click.argument("folder", metavar="JOB", type=FOLDER)
@click.option("--runs", type=click.IntRange(3), default=5, help="Seeds to try.  [default: 5]")
@_with_setup
def noise(setup: Setup, family: str, folder: Path, runs: int, as_json: bool) -> None:
    """Measure how far a job's hidden score moves with the training seed alone."""
    scores = block_on(SingleJob(setup, family, folder, runs).repeat())
    floor = _noise_floor(scores)
    if as_json:
        print_json({"scores": scores, "noise_floor": floor})
    else:
        click.echo(
            f"Scores: {', '.join(f'{each:.3f}' for each in scores)}\n"
            f"Two runs of this job may differ by {floor:.3f}. A smaller change is no improvement."
        )


def _noise_floor(repeats: Sequence[float]) -> float:
    """How far apart two more repeats may fall, 19 times in 20."""
    from scipy import stats

    return float(stats.t.ppf(0.975, len(repeats) - 1)) * math.sqrt(2) * statistics.stdev(repeats)
