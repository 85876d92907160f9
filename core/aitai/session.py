"""A fixed number of episodes with no update: what `aitai eval` and `aitai train` both play."""

import asyncio
import contextlib
import os
import secrets
import shutil
from collections.abc import AsyncIterator, Coroutine, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import structlog

from aitai.agent import Agent
from aitai.assignment import Assignment
from aitai.backend import Backend, Job
from aitai.context import Context
from aitai.episode.play import Conversation, Draft
from aitai.episode.record import judge, record
from aitai.episode.research import drop_adapters
from aitai.errors import AitaiError, ConfigError
from aitai.events import Episode
from aitai.job.files import write_folder
from aitai.job.runner import JobRunner, Outcome
from aitai.money import Paid
from aitai.policy import Policy, PolicyTrainer
from aitai.registry import Registry
from aitai.run.plan import size_up
from aitai.run.start import opened
from aitai.sandbox.choose import choose
from aitai.tasks import Limits

T = TypeVar("T")

IN_FLIGHT = 8


class Session:
    """Work that stopped half way would give a biased result, so it must be affordable in full."""

    def __init__(
        self,
        agent: Agent,
        registry: Registry,
        limits: Sequence[Limits],
        episodes: int,
        *,
        with_policy: bool = True,
    ) -> None:
        self._agent, self._registry, self._left = agent, registry, episodes
        self._config = config = agent.config
        self._workload = size_up(config, limits, 0, episodes, min(episodes, IN_FLIGHT))
        backend, policy = config.backend, config.policy
        self.backend: Backend = registry.create("gpu_backend", backend.name, backend.options)
        self._policy: Policy | None = None
        if with_policy:
            self._policy = registry.create("policy_trainer", policy.name, policy.options)
        self._paid = [each for each in (self.backend, self._policy) if isinstance(each, Paid)]
        self._quotes = [each.quote(self._workload) for each in self._paid]
        self._slots = asyncio.Semaphore(IN_FLIGHT)
        self._probes = asyncio.Semaphore(os.cpu_count() or 1)
        self.spent_usd = 0.0

    @property
    def expected_usd(self) -> float:
        return sum(quote.expected_usd for quote in self._quotes)

    @property
    def most_usd(self) -> float:
        """What is spent, and the most that the rest can cost."""
        rest = sum(each.standing_usd + self._left * each.episode_usd for each in self._quotes)
        return self.spent_usd + rest

    @property
    def cost(self) -> str:
        if not self._quotes:
            return "It costs nothing."
        return f"It costs about ${self.expected_usd:,.2f}, and at most ${self.most_usd:,.2f}."

    def affordable(self, episode: str = "") -> bool:
        budget = self._config.budget_usd
        return not self._quotes or (budget is not None and self.most_usd <= budget)

    def charge(self, item: str, quantity: float, usd: float, episode: str | None = None) -> None:
        self.spent_usd += usd

    @contextlib.asynccontextmanager
    async def open(self, folder: Path) -> AsyncIterator[None]:
        if not self.affordable():
            raise ConfigError(
                f"This work needs a budget. {self.cost} Allow for the worst case with "
                f"--set budget_usd={self.most_usd + 0.005:.2f}, or ask for less."
            )
        if faults := [f for each in self._paid for f in await each.preflight(self._workload)]:
            raise AitaiError("\n".join(["This cannot start:", *faults]))
        chosen, run = self._config.sandbox, secrets.token_hex(5)
        _, self.sandbox = await choose(self._registry, chosen.name, chosen.options)
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(_remove_empty, folder)
            for name, plugin in ("backend", self.backend), ("policy", self._policy):
                if plugin:
                    (own := folder / "plugins" / name).mkdir(parents=True)
                    context = Context(
                        run=run,
                        folder=own,
                        seed=self._config.seed,
                        models=self._workload.models,
                        sandbox=self.sandbox,
                        ledger=self,
                    )
                    await stack.enter_async_context(opened(plugin, context))
            if self._agent.checkpoint and isinstance(self._policy, PolicyTrainer):
                await self._policy.load(self._agent.checkpoint)
            yield

    def runner(self, assignment: Assignment) -> JobRunner:
        return JobRunner(self.backend, assignment, self.affordable)

    async def play(self, runner: JobRunner, seed: int, folder: Path) -> tuple[Draft, Outcome]:
        """Leaves `transcript.json`, `job/` and `adapter/` in `folder`, which names the episode."""
        assert self._policy
        talk = Conversation.on(
            runner, folder, self._config.episode, self._policy, self.sandbox, self._probes
        )
        async with self._slots:
            with structlog.contextvars.bound_contextvars(episode=folder.name):
                draft = await talk.play(folder.name, seed)
                draft.write(folder)
                outcome = await judge(runner, draft, folder)
        drop_adapters(folder)
        self._left -= 1
        return draft, outcome

    async def episode(self, runner: JobRunner, seed: int, folder: Path) -> Episode:
        """Play for the reward alone: no adapter is kept."""
        draft, outcome = await self.play(runner, seed, folder)
        shutil.rmtree(folder / "adapter", ignore_errors=True)
        return record(folder.name, runner.assignment, draft, outcome.result, self._config)

    async def train(self, runner: JobRunner, job: Job, folder: Path) -> Outcome:
        write_folder(folder / "job", job.files)
        with structlog.contextvars.bound_contextvars(episode=folder.name):
            outcome = await runner.run(job, folder.name, runner.assignment.seed, folder / "adapter")
        self._left -= 1
        return outcome


async def together(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """The first error stops the rest, and is raised as itself."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in work]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [each.result() for each in tasks]


def _remove_empty(folder: Path) -> None:
    """After a failure at the start, this leaves the name free for a corrected command."""
    for each in [*folder.glob("plugins/*"), folder / "plugins"]:
        with contextlib.suppress(OSError):
            each.rmdir()
