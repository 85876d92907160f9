"""`aitai family`."""

import re
import sys
import tempfile
from pathlib import Path

import attrs
import click

import aitai
from aitai import Check, ConfigError, Level, Orchestrator, Setup, TaskInstance
from aitai.cli import json_option, level_option, print_json, print_table, seed_option, set_option
from aitai_authoring.checks import trivial_score


@click.group()
def family() -> None:
    """List, write and check task families. A FAMILY is a name, or the path of a .py file."""


@family.command("list")
@json_option
def list_families(as_json: bool) -> None:
    """List the installed families."""
    plugins = aitai.list_plugins("task_family").values()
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
    setup = aitai.load_setup(None, {"tasks.level": level or "small"})
    task = setup.task(name, seed).task
    if as_json:
        description = setup.plugin("task_family", name).description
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
    if path.exists() or path.is_symlink():
        raise ConfigError(f"{path} exists. Give another name.")
    kind = "".join(part.capitalize() for part in re.split("[_-]", path.stem)) + "Family"
    source = Path(__file__).with_name("template.py").read_text("utf-8")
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
    setup = aitai.load_setup(None, [*settings, f"seed={seed}"])
    checks = aitai.block_on(_check(setup, name, seed, learn))
    passed = all(each.passed for each in checks)
    if as_json:
        rows = [{"name": c.name, "passed": c.passed, "fault": c.detail or None} for c in checks]
        print_json({"passed": passed, "checks": rows})
    else:
        print_table(
            ["", "check", "fault"],
            (["ok" if each.passed else "FAILED", each.name, each.detail] for each in checks),
        )
    sys.exit(0 if passed else 1)


async def _check(setup: Setup, name: str, seed: int, learn: bool) -> list[Check]:
    plugin = setup.plugin("task_family", name)
    checks = [c async for c in aitai.run_checks("task_family", plugin.create(plugin.options()))]
    if not all(each.passed for each in checks):
        return checks
    fault = await _reference_fault(setup, setup.task(name, seed), learn)
    return [*checks, Check(f"reference job {'learns' if learn else 'loads'}", not fault, fault)]


async def _reference_fault(setup: Setup, instance: TaskInstance, learn: bool) -> str:
    orchestrator = Orchestrator(setup, [instance], 1, with_agent=False)
    job = await orchestrator.validate(instance, instance.family.reference_job(instance.task))
    if isinstance(job, list):
        return str(job[0])
    if not learn:
        return ""
    with tempfile.TemporaryDirectory(prefix="aitai-") as scratch:
        async with orchestrator.open(Path(scratch)):
            episode, _ = await orchestrator.train(instance, job, Path(scratch, "reference"))
    if (pre := episode.job.pre) is None or (post := episode.job.post) is None:
        return str(episode.job.error)
    trivial = trivial_score(instance.family, instance.hidden, instance.task.limits.turns)
    click.echo(
        scores := f"Base {pre:.2f}, trivial guess {trivial:.2f}, trained {post:.2f}.", err=True
    )
    if post <= max(pre, trivial):
        return f"{scores} If the reward never rose, try a lead-in that invites the answer."
    return ""
