"""The one place where plugins, the sandbox, the ledger and a run's store are opened."""

import asyncio
import contextlib
import functools
import secrets
import sqlite3
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import structlog
from structlog.contextvars import bound_contextvars

from aitai import logs
from aitai.episode.play import Conversation, Draft
from aitai.episode.record import record, score
from aitai.episode.research import Research, drop_adapters
from aitai.errors import AitaiError, ConfigError, Problem, redact
from aitai.job.answers import Answers
from aitai.job.files import encoded, write_folder
from aitai.job.retry import retrying
from aitai.job.runner import JobOutcome, JobRunner
from aitai.job.validate import Validator
from aitai.run import provenance, schedule
from aitai.run.money import Budget
from aitai.run.setup import Setup, extra_tools
from aitai.store import inputs
from aitai.store.folders import results_folder
from aitai.store.writer import RunWriter, open_run
from aitai.tasks.instance import TaskInstance
from aitai.types.backend import Backend, Job
from aitai.types.events import Episode, RunEnded
from aitai.types.money import Context, Paid, Quote
from aitai.types.policy import Policy, PolicyTrainer
from aitai.types.sandbox import SandboxExecutor
from aitai.types.tasks import Item
from aitai.types.tools import ToolRequest

log = structlog.get_logger()

IN_FLIGHT = 8


class Halted(AitaiError):
    """A run cannot go on for now. It is left in `state`, and can be resumed."""

    def __init__(self, state: str, message: str) -> None:
        super().__init__(message)
        self.state = state


class Orchestrator:
    """Plays episodes and trains jobs on the plugins that a setup chooses.

    `tasks` are examples of the work, by which it is priced. `episodes` counts the calls of `play`
    and `train` to come: work that stopped half way would give a biased result, so all of them
    must be affordable. Without `with_agent`, no policy is opened, and only jobs can be trained.
    """

    def __init__(
        self, setup: Setup, tasks: Sequence[TaskInstance], episodes: int, *, with_agent: bool = True
    ) -> None:
        self.setup, self._config, self._episodes = setup, setup.config, episodes
        self.workload = schedule.workload(self._config, tasks, episodes, IN_FLIGHT)
        self._tables = ("backend", "policy") if with_agent else ("backend",)
        self._tasks, self._reward = tasks, setup.create("reward")
        self._sandbox: tuple[str, SandboxExecutor] | None = None
        self._runners: dict[TaskInstance, JobRunner] = {}
        self._slots = asyncio.Semaphore(IN_FLIGHT)
        self._validator = Validator(functools.partial(setup.registry.collect, "aitai_job_problems"))

    @classmethod
    def for_run(cls, setup: Setup) -> Self:
        """For `aitai run`, which follows its config's schedule and is paid for step by step."""
        self = cls(setup, setup.first_tasks(), 0)
        if not isinstance(self.plugins["policy"], PolicyTrainer):
            raise ConfigError(
                f"The policy {setup.config.policy.name} only samples, so a run cannot train it. "
                "Score it with `aitai eval`, or choose another policy.name."
            )
        return self

    @functools.cached_property
    def plugins(self) -> Mapping[str, Any]:
        """The backend and the policy, by table. They are not made to validate a job."""
        return {table: self.setup.create(table) for table in self._tables}

    @functools.cached_property
    def quotes(self) -> Mapping[str, Quote]:
        return {k: v.quote(self.workload) for k, v in self.plugins.items() if isinstance(v, Paid)}

    @functools.cached_property
    def budget(self) -> Budget:
        return Budget(self._config.budget_usd, self.quotes.values(), self._episodes)

    @property
    def expected_usd(self) -> float:
        return sum(quote.expected_usd for quote in self.quotes.values())

    @property
    def most_usd(self) -> float:
        """The most that the work, or a run's first step, can cost: the least budget needed."""
        episodes = self._episodes or schedule.count_first_episodes(self._config)
        return sum(q.standing_usd + episodes * q.episode_usd for q in self.quotes.values())

    @property
    def spent_usd(self) -> float:
        return self.budget.spent

    @property
    def cost(self) -> str:
        """The price of the work, as a sentence."""
        if not self.quotes:
            return "It costs nothing."
        part = "" if self._episodes else "its first step "
        return f"It costs about ${self.expected_usd:,.2f}, and {part}at most ${self.most_usd:,.2f}."

    def require_budget(self) -> None:
        if (self._config.budget_usd or 0) < self.most_usd:
            least = f"{self.most_usd + 0.005:.2f}"
            raise ConfigError(
                f"This work needs a budget. {self.cost} Set budget_usd to the most that it may "
                f"spend, which must be at least {least}, as in --set budget_usd={least}."
            )

    async def preflight(self) -> list[str]:
        """What would stop the paid plugins from working."""
        return [p for key in self.quotes for p in await self.plugins[key].preflight(self.workload)]

    async def sandbox(self) -> tuple[str, SandboxExecutor]:
        self._sandbox = self._sandbox or await self.setup.sandbox()
        return self._sandbox

    @contextlib.asynccontextmanager
    async def open(self, folder: Path) -> AsyncIterator[None]:
        """Start the plugins, with `folder` for the results. It must be new or empty."""
        self.require_budget()
        with results_folder(folder):
            async with self._open_plugins(folder, secrets.token_hex(5)):
                if self.setup.checkpoint and isinstance(self.plugins.get("policy"), PolicyTrainer):
                    await self.load(self.setup.checkpoint)
                yield

    @contextlib.asynccontextmanager
    async def open_run(
        self, folder: Path, *, resume: bool, from_step: int | None = None
    ) -> AsyncIterator[RunWriter]:
        """Start the plugins on a run's store, and record there how the run ends."""
        self.require_budget()
        config, emit = self._config, self.setup.registry.emit
        with (
            open_run(folder, config, is_new=not resume) as store,
            logs.to_file(folder / "log.jsonl"),
            bound_contextvars(run=store.fact("id")),
        ):
            self._keep_inputs(store)
            if from_step is not None:
                store.go_back(from_step)
            state, cause = "finished", None
            try:
                store.record(state="running", error=None, sandbox=(await self.sandbox())[0])
                store.save_config(config)
                self.budget.keep_in(store)
                log.info("starting", policy=config.policy.name, backend=config.backend.name)
                async with self._open_plugins(folder, store.fact("id")):
                    provenance.check_models(store, self._models)
                    try:
                        yield store
                    finally:
                        # A base model is fetched when a job first names it.
                        with contextlib.suppress(sqlite3.Error, OSError):
                            provenance.check_models(store, self._models)
            except BaseException as error:
                stopped = "stopped" if isinstance(error, asyncio.CancelledError) else "failed"
                state, cause = error.state if isinstance(error, Halted) else stopped, str(error)
                raise
            finally:
                # The disk may be full. The run then shows as crashed, and resumes all the same.
                with contextlib.suppress(sqlite3.Error):
                    store.record(state=state, error=redact(cause) if cause else None)
                emit(RunEnded(state=state))

    @property
    def _models(self) -> list[str]:
        return [*filter(None, [self._config.policy.options.get("model"), *self.workload.models])]

    def _keep_inputs(self, store: RunWriter) -> None:
        provenance.check_families(store, self._tasks)
        provenance.check_key(store)
        families = [self.setup.plugin("task_family", each.name) for each in self._tasks]
        inputs.keep(store, self.setup.registry.paths, [p for each in families for p in each.files])
        provenance.record_start(store)

    @contextlib.asynccontextmanager
    async def _open_plugins(self, folder: Path, run: str) -> AsyncIterator[None]:
        if problems := await self.preflight():
            raise AitaiError("\n".join(["The work cannot start:", *problems]))
        async with contextlib.AsyncExitStack() as stack:
            # The backend goes first: it may test a machine, which is cheaper than an episode.
            for table, plugin in self.plugins.items():
                (own := folder / "plugins" / table).mkdir(parents=True, exist_ok=True)
                context = Context(
                    run=run,
                    folder=own,
                    seed=self._config.seed,
                    models=self.workload.models,
                    sandbox=(await self.sandbox())[1],
                    ledger=self.budget,
                )
                await stack.enter_async_context(_opened(plugin, context))
            yield

    async def load(self, checkpoint: Path, store: RunWriter | None = None) -> None:
        """With the `store` of its run, a damaged checkpoint's error offers the last whole one."""
        try:
            if store and not store.is_whole(int(checkpoint.name)):
                raise ValueError("its files are not as they were saved")
            await self.plugins["policy"].load(checkpoint)
        except (AitaiError, MemoryError):
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".split("\n")[0][:200]
            fix = "Restore it from a copy"
            earlier = [n for n in store.checkpoints() if n < int(checkpoint.name)] if store else []
            if store and (step := next(filter(store.is_whole, earlier[::-1]), None)) is not None:
                fix += f", or go back to the last whole one: resume with --from-step {step}"
            raise AitaiError(
                f"The checkpoint {checkpoint} cannot be loaded ({cause}). {fix}."
            ) from error

    async def validate(
        self, instance: TaskInstance, files: Mapping[str, str | bytes]
    ) -> Job | list[Problem]:
        """The job that these files make, or what is wrong with it. This needs no `open`."""
        return await retrying(lambda: self._validate(instance, files))

    async def _validate(
        self, instance: TaskInstance, files: Mapping[str, str | bytes]
    ) -> Job | list[Problem]:
        _, sandbox = await self.sandbox()
        return await self._validator.validate(encoded(files), instance.task, sandbox)

    async def train(
        self, instance: TaskInstance, job: Job, folder: Path, seed: int | None = None
    ) -> tuple[Episode, JobOutcome]:
        """Train and score a job, as if an agent had submitted it.

        It leaves `job/` and `adapter/` in `folder`, whose name is that of the episode. The
        training `seed` is by default the task's.
        """
        write_folder(folder / "job", job.files)
        seed = instance.seed if seed is None else seed
        with self.budget.spending(folder.name), bound_contextvars(episode=folder.name):
            outcome = await self._runner(instance).run(job, folder.name, seed, folder / "adapter")
        draft = Draft(messages=(), turns=(), files={}, submissions=1, spec=job.spec, failure=None)
        config = self._config.episode
        episode = await record(folder.name, instance, draft, outcome.result, config, self._reward)
        return episode, outcome

    async def play(
        self, instance: TaskInstance, seed: int, folder: Path
    ) -> tuple[Episode, JobOutcome]:
        """Have the agent write a job, then train and score it.

        It leaves `transcript.json`, `job/` and `adapter/` in `folder`, whose name is that of the
        episode. `seed` is for the agent's sampling.
        """
        async with self._slots:
            with self.budget.spending(folder.name), bound_contextvars(episode=folder.name):
                draft = await self.conversation(instance, folder).play(folder.name, seed)
                draft.write(folder)
                played = await self.finish(instance, draft, folder)
        drop_adapters(folder)
        return played

    async def answer(
        self, instance: TaskInstance, items: Sequence[Item], model: str, adapter: Path | None
    ) -> Answers:
        """A base model's or an adapter's replies to some items, and their scores."""
        return await self._runner(instance).answer("hidden", model, adapter, items)

    def conversation(
        self, instance: TaskInstance, folder: Path, policy: Policy | None = None
    ) -> Conversation:
        """An episode up to its submission, to be played by `policy` or else by the config's."""
        config, runner = self._config.episode, self._runner(instance)
        research = Research(runner, config, folder) if config.experiments > 1 else None
        assert self._sandbox, "The plugins are not open."
        context = ToolRequest(
            episode=folder.name,
            task=instance.task,
            sandbox=self._sandbox[1],
            backend=self.plugins["backend"],
            validate=functools.partial(self._validate, instance),
        )
        extras = extra_tools(self.setup)
        prompt, policy = self.setup.prompt(instance, self._reward), policy or self.plugins["policy"]
        return Conversation(prompt, config, policy, context, extras, research)

    async def finish(
        self, instance: TaskInstance, draft: Draft, folder: Path, **place: Any
    ) -> tuple[Episode, JobOutcome]:
        """Score what the agent submitted. In a run, `place` gives `step` and `held_out`."""
        outcome = await score(self._runner(instance), draft, folder)
        config, result = self._config.episode, outcome.result
        episode = await record(folder.name, instance, draft, result, config, self._reward, **place)
        return episode, outcome

    def _runner(self, instance: TaskInstance) -> JobRunner:
        if instance not in self._runners:
            backend, hold = self.plugins["backend"], self.budget.hold
            self._runners[instance] = JobRunner(backend, instance, lambda name: hold([name]))
        return self._runners[instance]

    def forget(self, instance: TaskInstance) -> None:
        """Drop a task's base scores, once no more of its jobs will come."""
        self._runners.pop(instance, None)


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
