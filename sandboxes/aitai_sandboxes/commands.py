"""`aitai sandbox`: checks what an executor really stops."""

import sys

import click

import aitai
from aitai import cli


@click.group()
def sandbox() -> None:
    """Check the sandboxes that confine job code."""


@sandbox.command()
@click.argument("name")
@cli.json_option
def check(name: str, as_json: bool) -> None:
    """Run real code against the executor NAME, or the one that `auto` takes.

    The code aims only at files, listeners and processes that the check makes.
    """
    if name == "auto":
        name, _ = aitai.block_on(aitai.load_setup().sandbox())
    checks = aitai.block_on(_run(aitai.create_plugin("sandbox_executor", name), not as_json))
    passed = all(each.passed for each in checks)
    if as_json:
        rows = [{"name": c.name, "passed": c.passed, "fault": c.detail or None} for c in checks]
        cli.print_json({"sandbox": name, "passed": passed, "checks": rows})
    else:
        click.echo(f"{name} passed {sum(each.passed for each in checks)} of {len(checks)} checks.")
    sys.exit(0 if passed else 1)


async def _run(executor: aitai.SandboxExecutor, show: bool) -> list[aitai.Check]:
    checks = []
    async for each in aitai.run_checks("sandbox_executor", executor):
        checks.append(each)
        if show:
            cli.echo(f"{'ok' if each.passed else 'FAILED':8}{each.name:14}{each.detail}".rstrip())
    return checks
