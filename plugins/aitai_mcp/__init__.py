"""Agents from outside: an MCP server for one episode, and any program as the agent."""

from collections.abc import Sequence

import click

from aitai import Plugin, Policy, hookimpl
from aitai_mcp.command import mcp
from aitai_mcp.options import PREFIX, Options
from aitai_sandboxes import no_program_sandbox


def _policy(options: Options) -> Policy:
    from aitai_mcp.policy import CommandPolicy

    return CommandPolicy(options)


def _opens(place: str) -> dict[str, str] | None:
    return {"command": place.removeprefix(PREFIX)} if place.startswith(PREFIX) else None


@hookimpl
def aitai_policy_trainers() -> Sequence[Plugin[Policy]]:
    return [
        Plugin(
            "command",
            "A program of your own, such as a coding agent. It is never trained.",
            _policy,
            options=Options,
            unavailable=no_program_sandbox,
            opens=_opens,
        )
    ]


@hookimpl
def aitai_commands() -> Sequence[click.Command]:
    return [mcp]
