"""Tools for writing families and jobs: `aitai family`, `aitai job`, and the agent's probes."""

from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any

import click

from aitai import Check, ExtraTool, Family, Plugin, hookimpl
from aitai_authoring import checks, family_commands, family_file, job_commands, probes
from aitai_authoring.blind import trivial_score

__all__ = ["trivial_score"]


@hookimpl
def aitai_commands() -> list[click.Command]:
    return [family_commands.family, job_commands.job]


@hookimpl
def aitai_tools(settings: Mapping[str, Any]) -> list[ExtraTool]:
    return probes.tools(settings)


@hookimpl
def aitai_find_plugin(kind: str, name: str) -> Plugin[Family] | None:
    is_file = kind == "task_family" and name.endswith(".py")
    return family_file.load(Path(name).absolute()) if is_file else None


@hookimpl
async def aitai_checks(kind: str, subject: Family) -> AsyncIterator[Check]:
    for check in checks.check_family(subject) if kind == "task_family" else ():
        yield check
