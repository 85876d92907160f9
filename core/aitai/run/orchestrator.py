"""Starts the plugins that a setup chooses, and gives a command the means to play episodes."""

import asyncio
import contextlib
import functools
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import structlog

from aitai.errors import AitaiError, Problem
from aitai.job.answers import Answers
from aitai.job.files import encoded
from aitai.job.retry import retrying
from aitai.job.runner import JobOutcome
from aitai.job.validate import Validator
from aitai.run import schedule
from aitai.run.episodes import Episodes, Slot
from aitai.run.money import Price
from aitai.run.setup import Setup
from aitai.store.folders import results_folder
from aitai.store.writer import RunWriter, open_store
from aitai.tasks.instance import TaskInstance
from aitai.types.backend import Backend, Job
from aitai.types.events import Episode
from aitai.types.money import Context, LivePriced
from aitai.types.policy import Policy, PolicyTrainer
from aitai.types.sandbox import SandboxExecutor
from aitai.types.speed import Timed
from aitai.types.tasks import Item

log = structlog.get_logger()

IN_FLIGHT = 8

Plugins = Mapping[str, Any]
"""The backend and the policy, by their tables in the config."""


class Orchestrator:
    """Plays episodes and trains jobs on the plugins that a setup chooses.

    `tasks` are examples of the work, by which it is priced. `episodes` counts the calls of `play`
    and `train` to come: work that stopped half way would give a biased result, so all of them
    must be affordable. A run gives 0, and is paid for step by step. Without `with_agent` or
    `with_backend`, that plugin is neither priced nor opened.
    """

    def __init__(
        self,
        setup: Setup,
        tasks: Sequence[TaskInstance],
        episodes: int,
        *,
        with_agent: bool = True,
        with_backend: bool = True,
    ) -> None:
        self.setup, self.tasks, self._count = setup, tasks, episodes
        self.workload = schedule.workload(setup.config, tasks, episodes, IN_FLIGHT)
        self._tables = ["backend"] * with_backend + ["policy"] * with_agent
        self._sandbox: tuple[str, SandboxExecutor] | None = None
        self._in_flight = asyncio.Semaphore(IN_FLIGHT)
        self._validator = Validator(functools.partial(setup.registry.collect, "aitai_job_problems"))

    @functools.cached_property
    def plugins(self) -> Plugins:
        """They are not made to validate a job."""
        return {table: self.setup.create(table) for table in self._tables}

    @functools.cached_property
    def price(self) -> Price:
        return Price(self.setup.config, self.plugins, self.workload)

    async def live_price(self) -> Price:
        """`price`, with its estimates at what the services ask today."""
        for plugin in self.plugins.values():
            if isinstance(plugin, LivePriced):
                await plugin.fetch_prices()
        return Price(self.setup.config, self.plugins, self.workload)

    async def sandbox(self) -> tuple[str, SandboxExecutor]:
        self._sandbox = self._sandbox or await self.setup.sandbox()
        return self._sandbox

    @contextlib.asynccontextmanager
    async def open(
        self, folder: Path, *, keep: bool = False, stand_ins: Plugins | None = None
    ) -> AsyncIterator[None]:
        """Start the plugins, with `folder` for the results. It must be new or empty.

        With `keep`, the episodes' store is left there too.
        """
        self.price.require_budget()
        with (
            results_folder(folder),
            tempfile.TemporaryDirectory(prefix="aitai-") as scratch,
            open_store(folder if keep else Path(scratch), self.setup.config, is_new=True) as store,
        ):
            async with self.start(store, stand_ins):
                yield

    @contextlib.asynccontextmanager
    async def start(
        self, store: RunWriter, stand_ins: Plugins | None = None
    ) -> AsyncIterator[Episodes]:
        """Start the plugins, or their stand-ins, on a store. It records how the work ends."""
        setup, budget = self.setup, self.price.budget
        plugins = {**self.plugins, **(stand_ins or {})}
        budget.keep_in(store, self._count)
        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(store.running(setup.config))
            log.info("starting", **{table: getattr(setup.config, table).name for table in plugins})
            name, sandbox = await self.sandbox()
            store.record(sandbox=name)
            if problems := await self.price.preflight():
                raise AitaiError("\n".join(["The work cannot start:", *problems]))
            # The backend goes first: it may test a machine, which is cheaper than an episode.
            for table, plugin in plugins.items():
                (own := store.folder / "plugins" / table).mkdir(parents=True, exist_ok=True)
                context = Context(
                    run=store.fact("id"),
                    folder=own,
                    seed=setup.config.seed,
                    models=self.workload.models,
                    sandbox=sandbox,
                    ledger=budget,
                )
                await stack.enter_async_context(_opened(plugin, context))
            if isinstance(backend := self.plugins.get("backend"), Timed):
                self._validator.speeds = dict(backend.speeds())
            self.episodes = Episodes(setup, plugins, sandbox, self._validator, budget, store)
            if setup.checkpoint and isinstance(self.plugins.get("policy"), PolicyTrainer):
                await self.episodes.load(setup.checkpoint)
            yield self.episodes

    async def validate(
        self, instance: TaskInstance, files: Mapping[str, str | bytes]
    ) -> Job | list[Problem]:
        """The job that these files make, or what is wrong with it. This needs no `open`."""
        _, sandbox = await self.sandbox()
        validate = self._validator.validate
        return await retrying(lambda: validate(encoded(files), instance.task, sandbox))

    async def train(
        self, instance: TaskInstance, job: Job, folder: Path, seed: int | None = None
    ) -> tuple[Episode, JobOutcome]:
        """Train and score a job, as if an agent had submitted it.

        It leaves `job/` and `adapter/` in `folder`, whose name is that of the episode. The
        training `seed` is by default the task's.
        """
        slot = Slot(task=instance, seed=instance.seed if seed is None else seed, folder=folder)
        with self.price.budget.spending(slot.id):
            return await self.episodes.train(slot, job)

    async def play(
        self, instance: TaskInstance, seed: int, folder: Path
    ) -> tuple[Episode, JobOutcome]:
        """Have the agent write a job, then train and score it.

        It leaves `transcript.json`, `job/` and `adapter/` in `folder`, whose name is that of the
        episode. `seed` is for the agent's sampling.
        """
        return await self.play_slot(Slot(task=instance, seed=seed, folder=folder))

    async def play_slot(self, slot: Slot) -> tuple[Episode, JobOutcome]:
        async with self._in_flight:
            with self.price.budget.spending(slot.id):
                return await self.episodes.finish(slot, await self.episodes.draft(slot))

    async def answer(
        self, instance: TaskInstance, items: Sequence[Item], model: str, adapter: Path | None
    ) -> Answers:
        """A base model's or an adapter's replies to some items, and their scores."""
        return await self.episodes.runner(instance).answer("hidden", model, adapter, items)


@contextlib.asynccontextmanager
async def _opened(plugin: Backend | Policy, context: Context) -> AsyncIterator[None]:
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
