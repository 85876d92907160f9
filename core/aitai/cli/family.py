"""`aitai family`."""

import statistics
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import attrs
import click

from aitai.api import list_plugins, run_checks
from aitai.blocking import block_on
from aitai.cli import scaffold
from aitai.cli.shared import (
    echo,
    json_option,
    kind_option,
    level_option,
    print_json,
    print_table,
    seed_option,
    set_option,
    task_settings,
)
from aitai.errors import ConfigError
from aitai.hookspecs import Check
from aitai.run.orchestrator import Orchestrator
from aitai.run.setup import Setup, load_setup
from aitai.tasks.blind import trivial_score
from aitai.tasks.instance import TaskInstance
from aitai.testing.family import MARGIN, variants
from aitai.types.backend import Job
from aitai.types.tasks import Level

LEARNS = "reference job learns"


@click.group()
def family() -> None:
    """List, write and check task families.

    A FAMILY is a listed name, the path of a .py file, gym:NAME for a generator of reasoning-gym, or
    'table:FILE?input=COLUMN&target=COLUMN'.
    """


@family.command("list")
@json_option
def list_families(as_json: bool) -> None:
    """List the installed families."""
    plugins = list_plugins("task_family").values()
    if as_json:
        print_json([{"name": each.name, "description": each.description} for each in plugins])
    else:
        print_table(["family", "description"], [(each.name, each.description) for each in plugins])


@family.command()
@click.argument("name", metavar="FAMILY")
@seed_option
@level_option
@kind_option
@set_option
@json_option
def show(
    name: str,
    seed: int,
    level: Level | None,
    kinds: tuple[str, ...],
    settings: tuple[str, ...],
    as_json: bool,
) -> None:
    """Show all that the agent is told of one task: its messages and its tools."""
    setup = load_setup(None, settings + task_settings(level, kinds))
    # Given by name, a family with a faulty scorer would be refused.
    plugin = setup.plugin("task_family", name)
    instance = setup.task(plugin.create(plugin.options()), seed, name=name)
    if as_json:
        print_json(
            {
                "name": name,
                "description": plugin.description,
                "version": instance.version,
                **attrs.asdict(instance.task),
                "messages": [
                    {"role": m.role, "content": m.content} for m in setup.prompt(instance)
                ],
                "tools": [attrs.asdict(each) for each in setup.tools],
            }
        )
        return
    for message in setup.prompt(instance):
        echo(f"--- {message.role} ---\n{message.content.expandtabs()}\n")
    echo("--- tools ---")
    for tool in setup.tools:
        echo(f"{tool.name}({', '.join(tool.parameters['properties'])}): {tool.description}")


@family.command()
@click.argument("name")
@json_option
def new(name: str, as_json: bool) -> None:
    """Write NAME.py, a small working family to start from."""
    path = Path(f"{name.removesuffix('.py')}.py")
    source = scaffold.family_file(path.stem)
    if path.exists() or path.is_symlink():
        raise ConfigError(f"{path} exists. Give another name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(source, "utf-8")
    if as_json:
        print_json({"path": path})
    else:
        click.echo(f"Wrote {path}. Edit it, then:\n  aitai family check {path} --learn")


@family.command()
@click.argument("name", metavar="FAMILY")
@click.option("--learn", is_flag=True, help="Also train the reference job: about a minute.")
@seed_option
@kind_option
@set_option
@json_option
def check(
    name: str,
    learn: bool,
    seed: int,
    kinds: tuple[str, ...],
    settings: tuple[str, ...],
    as_json: bool,
) -> None:
    """Test a family for the mistakes that would make its scores meaningless."""
    setup = load_setup(None, [*settings, f"seed={seed}", *task_settings(None, kinds)])
    checks = block_on(_check(setup, name, seed, learn))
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
    checks = [c async for c in run_checks("task_family", plugin.create(plugin.options()))]
    if not all(each.passed for each in checks):
        return checks
    instance = setup.task(name, seed)
    orchestrator = Orchestrator(setup, [instance], 1, with_agent=False)
    job = await orchestrator.validate(instance, instance.reference_job)
    if isinstance(job, list) or not learn:
        fault = str(job[0]) if isinstance(job, list) else ""
        return [*checks, Check(f"reference job {'learns' if learn else 'loads'}", not fault, fault)]
    with tempfile.TemporaryDirectory(prefix="aitai-") as scratch:
        async with orchestrator.open(Path(scratch)):
            return checks + [c async for c in _learn(orchestrator, instance, job, Path(scratch))]


async def _learn(
    orchestrator: Orchestrator, instance: TaskInstance, job: Job, scratch: Path
) -> AsyncIterator[Check]:
    episode, _ = await orchestrator.train(instance, job, scratch / "reference")
    if (pre := episode.job.pre) is None or (post := episode.job.post) is None:
        yield Check(LEARNS, False, str(episode.job.error))
        return
    trivial = trivial_score(instance.family, instance.hidden, instance.task.limits.turns)
    scores = f"Base {pre:.2f}, trivial guess {trivial:.2f}, trained {post:.2f}."
    click.echo(scores, err=True)
    if post <= max(pre, trivial):
        advice = "If the reward never rose, try a lead-in that invites the answer, or [sft]."
        yield Check(LEARNS, False, f"{scores} {advice}")
        return
    yield Check(LEARNS, True, "")
    for name, items in variants(instance.family, instance.hidden).items():
        adapter = scratch / "reference" / "adapter"
        answers = await orchestrator.answer(instance, items, job.spec.model, adapter)
        score = statistics.fmean(answers.scores)
        click.echo(scores := f"With a change of {name}, it scores {score:.2f}.", err=True)
        fault = f"{scores} That is down from {post:.2f}, so it has learned a shortcut."
        holds = post - score <= MARGIN
        yield Check(f"variant: {name}", holds, "" if holds else fault)
