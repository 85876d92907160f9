"""`aitai sandbox`: checks what an executor really stops."""

import asyncio
import json

import click

from aitai.registry import installed
from aitai.sandbox import conformance
from aitai.sandbox.choose import choose


@click.group()
def sandbox() -> None:
    """Check the sandboxes that confine job code."""


@sandbox.command()
@click.argument("name")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
def check(name: str, as_json: bool) -> None:
    """Run real code against the executor NAME, or the one that `auto` takes.

    The code aims only at files, listeners and processes that the check makes.
    """
    if name == "auto":
        name, _ = asyncio.run(choose(installed(), name, {}))
    executor = installed().create("sandbox_executor", name)
    checks = []
    for each in conformance.ALL:
        checks.append(result := asyncio.run(conformance.run(executor, each)))
        if not as_json:
            verdict = "ok" if result.passed else "FAILED"
            click.echo(f"{verdict:8}{result.name:14}{result.fault or ''}".rstrip())
    passed = all(each.passed for each in checks)
    if as_json:
        rows = [{"name": c.name, "passed": c.passed, "fault": c.fault} for c in checks]
        click.echo(json.dumps({"sandbox": name, "passed": passed, "checks": rows}))
    else:
        click.echo(f"{name} passed {sum(each.passed for each in checks)} of {len(checks)} checks.")
    if not passed:
        raise click.exceptions.Exit(1)
