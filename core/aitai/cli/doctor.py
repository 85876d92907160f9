"""`aitai plugins` and `aitai doctor`: what is installed, what is missing and how to fix it."""

import shutil
import sys
from collections.abc import AsyncIterator
from pathlib import Path

import attrs
import click
import psutil
import structlog

from aitai.assignment import Assignment
from aitai.cli.shared import PATH, json_option, print_json, print_table, set_option, until_stopped
from aitai.config import Config
from aitai.errors import AitaiError
from aitai.job.files import encoded
from aitai.job.validate import validate
from aitai.redact import redact
from aitai.registry import Registry, installed
from aitai.run.plan import make_plan
from aitai.run.start import load_config
from aitai.sandbox.choose import choose

log = structlog.get_logger()

LOCAL_MEMORY_GB, DISK_GB = 6, 2


@click.command()
@json_option
def plugins(as_json: bool) -> None:
    """List the installed plugins, and whether each can run here."""
    rows = []
    for kind, entries in installed().entries.items():
        for name, entry in entries.items():
            try:
                reason = entry.plugin.unavailable()
            except Exception as error:
                reason = f"Its check failed: {error!r}."
            origin = {"package": entry.package, "version": entry.version}
            rows.append(
                {"kind": kind, "name": name, **origin, "available": not reason, "reason": reason}
            )
    for fault in installed().faults:
        log.warning(fault)
    if as_json:
        print_json(rows)
    else:
        print_table(
            ["kind", "name", "package", "available"],
            (
                [r["kind"], r["name"], f"{r['package']} {r['version']}", _available(r["reason"])]
                for r in rows
            ),
        )


def _available(reason: object) -> str:
    return f"no: {reason}" if reason else "yes"


@attrs.frozen
class Finding:
    name: str
    passed: bool
    detail: str = attrs.field(converter=redact)


@click.command()
@click.argument("config", type=PATH, required=False)
@set_option
@json_option
def doctor(config: Path | None, settings: tuple[str, ...], as_json: bool) -> None:
    """Check that a run could start. Nothing is rented or trained."""
    resolved = load_config(config, settings, installed())

    async def collect() -> list[Finding]:
        checks = (_machine, _sandbox, _services)
        return [each for check in checks async for each in check(resolved, installed())]

    found = until_stopped(collect())
    passed = all(each.passed for each in found)
    if as_json:
        print_json({"passed": passed, "checks": [attrs.asdict(each) for each in found]})
    else:
        rows = [("ok" if each.passed else "FAILED", each.name, each.detail) for each in found]
        print_table(["", "check", "detail"], rows)
    sys.exit(0 if passed else 1)


async def _machine(config: Config, registry: Registry) -> AsyncIterator[Finding]:
    yield Finding("plugins", not registry.faults, " ".join(registry.faults) or "All loaded.")
    free = shutil.disk_usage(Path.cwd()).free / 1e9
    yield Finding("disk", free >= DISK_GB, f"{free:.0f} GB free here; a run wants {DISK_GB} GB.")
    if "local" in (config.policy.name, config.backend.name):
        memory = psutil.virtual_memory().total / 1e9
        detail = f"{memory:.0f} GB; the default models want {LOCAL_MEMORY_GB} GB."
        yield Finding("memory", memory >= LOCAL_MEMORY_GB, detail)


async def _sandbox(config: Config, registry: Registry) -> AsyncIterator[Finding]:
    try:
        name, sandbox = await choose(registry, config.sandbox.name, config.sandbox.options)
        family = config.tasks.train[0]
        given = Assignment(registry.family(family), family, 0, config.tasks)
        job = await validate(encoded(given.family.reference_job(given.task)), given.task, sandbox)
    except AitaiError as error:
        yield Finding("sandbox", False, str(error))
        return
    if isinstance(job, list):
        yield Finding("sandbox", False, f"The reference job of {given.name} fails: {job[0]}")
    else:
        yield Finding("sandbox", True, f"{name} loads and scores the job of {given.name}.")


async def _services(config: Config, registry: Registry) -> AsyncIterator[Finding]:
    name = f"{config.policy.name} policy, {config.backend.name} backend"
    try:
        plan = make_plan(config, registry)
        for problem in await plan.preflight() or [""]:
            yield Finding(name, not problem, problem or "Ready.")
        plan.require_budget()
    except AitaiError as error:
        yield Finding(name, False, str(error))
