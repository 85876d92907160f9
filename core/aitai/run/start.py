"""Starts or resumes a run: opens the folder and the plugins, runs the loop, and records the end."""

import asyncio
import contextlib
import datetime
import itertools
import shutil
import sqlite3
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any

import structlog

from aitai import config as configs
from aitai import logs
from aitai.backend import Backend
from aitai.config import Config
from aitai.context import Context
from aitai.errors import AitaiError, ConfigError
from aitai.events import RunEnded, RunStarted
from aitai.policy import Policy
from aitai.redact import redact
from aitai.registry import Registry
from aitai.run.budget import Budget
from aitai.run.episodes import Episodes, Paused
from aitai.run.loop import Loop, OutOfBudget
from aitai.run.plan import Plan, make_plan
from aitai.sandbox.choose import choose
from aitai.store.reader import RunReader
from aitai.store.writer import RunWriter, open_run

log = structlog.get_logger()

STATES = {asyncio.CancelledError: "stopped", Paused: "paused", OutOfBudget: "out_of_budget"}


def new_folder(parent: Path = Path("runs")) -> Path:
    stamp = f"{datetime.datetime.now():%Y%m%d-%H%M%S}"
    names = itertools.chain([stamp], (f"{stamp}-{number}" for number in itertools.count(2)))
    return next(parent / name for name in names if not (parent / name).exists())


def load_config(
    path: Path | None, settings: Sequence[str], registry: Registry, resumed: Path | None = None
) -> Config:
    """The config for a new run, or for going on with the run in `resumed`."""
    if resumed is None:
        return configs.resolve(configs.override(configs.read_table(path), settings), registry)
    with RunReader(resumed) as run:
        stored = configs.to_table(run.config())
    table = configs.read_table(path) if path else stored
    config = configs.resolve(configs.override(table, settings), registry)
    changes = configs.differences(configs.resolve(stored, registry), config)
    if refused := [key for key in changes if not _is_raise(key, *changes[key])]:
        lines = "".join(f"\n  {key}: {changes[key][0]!r} -> {changes[key][1]!r}" for key in refused)
        raise ConfigError(
            f"A resume may only raise steps and budget_usd. Undo these, or start a new run:{lines}"
        )
    return config


def _is_raise(key: str, old: Any, new: Any) -> bool:
    return key in ("steps", "budget_usd") and (new or 0) > (old or 0)


async def train(config: Config, folder: Path, registry: Registry, *, resume: bool = False) -> None:
    existed = folder.exists()
    with open_run(folder, config, resume=resume) as store:
        try:
            with (
                logs.to_file(folder / "log.jsonl"),
                structlog.contextvars.bound_contextvars(run=store.fact("id")),
            ):
                store.record(state="running", error=None)
                await _train(make_plan(config, registry), store, registry)
        except BaseException as error:
            state = STATES.get(type(error), "failed")
            # The disk may be full. The run then shows as crashed, and resumes all the same.
            with contextlib.suppress(sqlite3.Error):
                store.record(state=state, error=redact(str(error)) or None)
            if not resume and store.checkpoint() is None and not store.spending():
                # Nothing was done, so leave the name free for a corrected config.
                shutil.rmtree(folder, ignore_errors=True)
                if existed:
                    folder.mkdir(exist_ok=True)
            registry.emit(RunEnded(state=state))
            raise
        store.record(state="finished")
        registry.emit(RunEnded(state="finished"))


async def _train(plan: Plan, store: RunWriter, registry: Registry) -> None:
    config = plan.config
    plan.require_budget()
    store.save_config(config)
    budget = Budget(store, config.budget_usd, list(plan.quotes.values()))
    if problems := await plan.preflight():
        raise AitaiError("\n".join(["The run cannot start:", *problems]))
    name, sandbox = await choose(registry, config.sandbox.name, config.sandbox.options)
    store.record(sandbox=name)

    def context(table: str) -> Context:
        (folder := store.folder / "plugins" / table).mkdir(parents=True, exist_ok=True)
        return Context(
            run=store.fact("id"),
            folder=folder,
            seed=config.seed,
            models=plan.workload.models,
            sandbox=sandbox,
            ledger=budget,
        )

    log.info("starting", policy=config.policy.name, backend=config.backend.name)
    # The backend goes first: it may test a machine, which is cheaper than a batch of episodes.
    async with opened(plan.backend, context("backend")), opened(plan.policy, context("policy")):
        registry.emit(
            RunStarted(
                folder=store.folder,
                steps=config.steps,
                steps_done=store.steps_done(),
                episodes=plan.workload.episodes,
                episodes_done=store.count_episodes(),
            )
        )
        episodes = Episodes(plan, registry, store, budget, sandbox)
        await Loop(config, plan.policy, episodes, store, budget, registry).run()


@contextlib.asynccontextmanager
async def opened(plugin: Backend | Policy, context: Context) -> AsyncIterator[None]:
    try:
        await plugin.open(context)
        yield
    finally:
        # A stop that comes now must not leave a machine rented.
        closing = asyncio.ensure_future(plugin.close())
        try:
            await asyncio.shield(closing)
        except asyncio.CancelledError:
            await closing
            raise
