"""`aitai sandbox`: checks what an executor really stops."""

import sys

import click

from aitai.api import create_plugin, run_checks
from aitai.blocking import block_on
from aitai.cli.shared import echo, json_option, print_json
from aitai.hookspecs import Check
from aitai.run.setup import load_setup
from aitai.types.sandbox import SandboxExecutor


@click.group()
def sandbox() -> None:
    """Check the sandboxes that confine job code."""


@sandbox.command()
@click.argument("name")
@json_option
def check(name: str, as_json: bool) -> None:
    """Run real code against the executor NAME, or the one that `auto` takes.

    The code aims only at files, listeners and processes that the check makes.
    """
    if name == "auto":
        name, _ = block_on(load_setup().sandbox())
    checks = block_on(_run(create_plugin("sandbox_executor", name), not as_json))
    passed = all(each.passed for each in checks)
    if as_json:
        rows = [{"name": c.name, "passed": c.passed, "fault": c.detail or None} for c in checks]
        print_json({"sandbox": name, "passed": passed, "checks": rows})
    else:
        click.echo(f"{name} passed {sum(each.passed for each in checks)} of {len(checks)} checks.")
    sys.exit(0 if passed else 1)


async def _run(executor: SandboxExecutor, show: bool) -> list[Check]:
    checks = []
    async for each in run_checks("sandbox_executor", executor):
        checks.append(each)
        if show:
            echo(f"{'ok' if each.passed else 'FAILED':8}{each.name:14}{each.detail}".rstrip())
    return checks
