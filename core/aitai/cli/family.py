"""`aitai family`."""

import re
import sys
import tempfile
from pathlib import Path

import attrs
import click

from aitai import family_template
from aitai.cli.shared import (
    json_option,
    level_option,
    print_json,
    print_table,
    seed_option,
    set_option,
    until_stopped,
)
from aitai.errors import ConfigError
from aitai.family_check import Check, check_family, trivial_score
from aitai.job.files import encoded
from aitai.job.trial import Trial
from aitai.registry import installed
from aitai.run.start import load_config
from aitai.tasks import Level


@click.group()
def family() -> None:
    """List, write and check task families. A FAMILY is a name, or the path of a .py file."""


@family.command("list")
@json_option
def list_families(as_json: bool) -> None:
    """List the installed families."""
    plugins = [entry.plugin for entry in installed().entries["task_family"].values()]
    if as_json:
        print_json([{"name": each.name, "description": each.description} for each in plugins])
    else:
        print_table(["family", "description"], [(each.name, each.description) for each in plugins])


@family.command()
@click.argument("name", metavar="FAMILY")
@seed_option
@level_option
@json_option
def show(name: str, seed: int, level: Level | None, as_json: bool) -> None:
    """Show one task of a family: its brief, limits and public files."""
    task = installed().family(name).task(seed, level or "small")
    if as_json:
        description = installed().get("task_family", name).description
        print_json({"name": name, "description": description, **attrs.asdict(task)})
        return
    click.echo(f"{task.brief}\n")
    limits = attrs.asdict(task.limits) | {"models": ", ".join(task.limits.models)}
    test = {"reply_tokens": task.reply_tokens, "lead_in": repr(task.lead_in)}
    print_table(["limit or setting", "value"], (limits | test).items())
    for file, text in task.files.items():
        lines = text.splitlines()
        click.echo("\n".join([f"\n{file}, {len(lines)} lines:", *lines[:3]]))


@family.command()
@click.argument("name")
@json_option
def new(name: str, as_json: bool) -> None:
    """Write NAME.py, a small working family to start from."""
    path = Path(f"{name.removesuffix('.py')}.py")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", path.stem):
        raise ConfigError(f"Name a family with letters, digits and hyphens, not {path.stem!r}.")
    if path.exists():
        raise ConfigError(f"{path} exists. Give another name.")
    kind = "".join(part.capitalize() for part in re.split("[_-]", path.stem)) + "Family"
    source = Path(family_template.__file__).read_text("utf-8")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(source.replace("Template", kind), "utf-8")
    if as_json:
        print_json({"path": path})
    else:
        click.echo(f"Wrote {path}. Edit it, then:\n  aitai family check {path} --learn")


@family.command()
@click.argument("name", metavar="FAMILY")
@click.option("--learn", is_flag=True, help="Also train the reference job: about a minute.")
@seed_option
@set_option
@json_option
def check(name: str, learn: bool, seed: int, settings: tuple[str, ...], as_json: bool) -> None:
    """Test a family for the mistakes that would make its scores meaningless."""
    checks = check_family(installed().family(name))
    if not any(each.fault for each in checks):
        trial = Trial(load_config(None, settings, installed()), installed(), name, seed)
        checks.append(until_stopped(_learns(trial) if learn else _loads(trial)))
    passed = not any(each.fault for each in checks)
    if as_json:
        rows = [attrs.asdict(each) | {"passed": not each.fault} for each in checks]
        print_json({"passed": passed, "checks": rows})
    else:
        print_table(
            ["", "check", "fault"],
            (["FAILED" if each.fault else "ok", each.name, each.fault or ""] for each in checks),
        )
    sys.exit(0 if passed else 1)


def _reference(trial: Trial) -> dict[str, bytes]:
    return encoded(trial.assignment.family.reference_job(trial.assignment.task))


async def _loads(trial: Trial) -> Check:
    checked = await trial.check(_reference(trial))
    return Check("reference job loads", str(checked[0]) if isinstance(checked, list) else None)


async def _learns(trial: Trial) -> Check:
    with tempfile.TemporaryDirectory(prefix="aitai-") as scratch:
        result = await trial.run(_reference(trial), Path(scratch))
    fault = result.error
    if result.pre is not None and result.post is not None:
        given = trial.assignment
        trivial = trivial_score(given.family, given.hidden, given.task.limits.turns)
        scores = f"Base {result.pre:.2f}, trivial guess {trivial:.2f}, trained {result.post:.2f}."
        click.echo(scores, err=True)
        if result.post <= max(result.pre, trivial):
            fault = f"{scores} If the reward never rose, try a lead-in that invites the answer."
    return Check("reference job learns", fault)
