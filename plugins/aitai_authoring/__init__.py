"""Tools for writing task families and jobs by hand: `aitai family` and `aitai job`."""

from collections.abc import AsyncIterator, Callable
from pathlib import Path

import click

from aitai import Check, Family, Plugin, hookimpl
from aitai_authoring import checks, family_commands, family_file, job_commands
from aitai_authoring.blind import trivial_score

__all__ = ["trivial_score"]


@hookimpl
def aitai_commands() -> list[click.Command]:
    return [family_commands.family, job_commands.job]


@hookimpl
def aitai_find_plugin(kind: str, name: str, locate: Callable[[str], Path]) -> Plugin[Family] | None:
    is_file = kind == "task_family" and name.endswith(".py")
    return family_file.load(locate(name)) if is_file else None


@hookimpl
async def aitai_checks(kind: str, subject: Family) -> AsyncIterator[Check]:
    if kind == "task_family":
        async for check in checks.check_family(subject):
            yield check
