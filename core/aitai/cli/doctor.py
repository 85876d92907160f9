"""`aitai doctor`: what is missing for a config, and how to fix it."""

import os
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import attrs
import click
import platformdirs

from aitai.blocking import block_on
from aitai.cli.shared import json_option, print_json, print_table, set_option
from aitai.errors import AitaiError, redact
from aitai.hookspecs import Check
from aitai.run import loop
from aitai.run.orchestrator import Orchestrator
from aitai.run.setup import Setup, load_setup

DISK_GB = 2


@click.command()
@click.argument("config", type=click.Path(path_type=Path), required=False)
@set_option
@json_option
def doctor(config: Path | None, settings: tuple[str, ...], as_json: bool) -> None:
    """Check that a run could start. Nothing is rented or trained."""
    found = block_on(_examine(load_setup(config, settings)))
    passed = all(each.passed for each in found)
    if as_json:
        print_json({"passed": passed, "checks": [attrs.asdict(each) for each in found]})
    else:
        rows = [("ok" if each.passed else "FAILED", each.name, each.detail) for each in found]
        print_table(["", "check", "detail"], rows)
    sys.exit(0 if passed else 1)


async def _examine(setup: Setup) -> list[Check]:
    free = shutil.disk_usage(Path.cwd()).free / 1e9
    disk = Check("disk", free >= DISK_GB, f"{free:.0f} GB free here; a run wants {DISK_GB} GB.")
    found = [check async for check in setup.doctor()]
    found += [
        disk,
        *_folders(),
        await _sandbox(setup),
        *[check async for check in _services(setup)],
    ]
    # The policy and the backend may make the same check.
    return [attrs.evolve(each, detail=redact(each.detail)) for each in dict.fromkeys(found)]


def _folders() -> Iterator[Check]:
    """Those that a run writes to, apart from its own."""
    from huggingface_hub.constants import HF_HUB_CACHE

    wanted = {"XDG_CACHE_HOME": platformdirs.user_cache_path("aitai")}
    if not os.environ.get("AITAI_HIDDEN_SEED"):
        wanted["XDG_STATE_HOME"] = platformdirs.user_state_path("aitai")
    # Models that are already there may be shared, and read-only on purpose.
    if not any(Path(HF_HUB_CACHE).glob("models--*")):
        wanted["HF_HOME"] = Path(HF_HUB_CACHE)
    faults = []
    for variable, folder in wanted.items():
        try:
            nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            faults.append(f"Cannot write to {folder}: {error.strerror}. Set {variable} elsewhere.")
    for fault in faults or [""]:
        yield Check("home folder", not fault, fault or "Its caches can be written.")


async def _sandbox(setup: Setup) -> Check:
    try:
        instance = setup.task(setup.train_families[0], 0)
        orchestrator = Orchestrator(setup, [instance], 1)
        name, _ = await orchestrator.sandbox()
        job = await orchestrator.validate(instance, instance.reference_job)
    except AitaiError as error:
        return Check("sandbox", False, str(error))
    if isinstance(job, list):
        return Check("sandbox", False, f"The reference job of {instance.name} fails: {job[0]}")
    return Check("sandbox", True, f"{name} loads and scores the job of {instance.name}.")


async def _services(setup: Setup) -> AsyncIterator[Check]:
    name = f"{setup.settings['policy.name']} policy, {setup.settings['backend.name']} backend"
    try:
        price = loop.plan(setup).price
        for problem in await price.preflight() or [""]:
            yield Check(name, not problem, problem or "Ready.")
        price.require_budget()
    except AitaiError as error:
        yield Check(name, False, str(error))
