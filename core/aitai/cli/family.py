"""`aitai family`."""

import attrs
import click

from aitai.cli.shared import json_option, level_option, print_json, print_table, seed_option
from aitai.registry import installed
from aitai.tasks import Level


@click.group()
def family() -> None:
    """List and look at task families."""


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
