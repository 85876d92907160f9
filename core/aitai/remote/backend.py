"""A whole backend from one method: run this command there, and bring its folder back."""

import abc
import asyncio
import contextlib
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from aitai.errors import InfraError
from aitai.job.retry import ATTEMPTS, retrying
from aitai.remote import wire
from aitai.remote.wire import ADAPTER, Request, Result
from aitai.remote.worker import POLL_SECONDS
from aitai.types.backend import GenerateRequest, Trained, TrainRequest
from aitai.types.money import Context, Quote, Workload

REQUEST, RESULT = "request", "result"
ARGUMENTS = ("worker", REQUEST, "--out", RESULT)


@attrs.define
class _Command:
    """One start of the worker."""

    folder: Path
    running: asyncio.Task[None]
    asked: int = 0

    async def ask(self, request: Request, adapter: Path | None) -> Path | None:
        """The result's folder, or None if the command ended without one."""
        asked, answered = (wire.place(self.folder / each, self.asked) for each in (REQUEST, RESULT))
        self.asked += 1
        if adapter:
            shutil.copytree(adapter, asked / ADAPTER)
        wire.write(asked, request)
        # Where a folder is copied back, its files may come in any order.
        poll, file = request.linger_seconds and POLL_SECONDS, wire.path(answered, Result)
        while not (self.running.done() or (poll and file.exists())):
            await asyncio.wait([self.running], timeout=poll or None)
        return answered if file.exists() else None

    async def end(self) -> None:
        self.running.cancel()
        await asyncio.wait([self.running])
        if not self.running.cancelled():
            self.running.exception()
        shutil.rmtree(self.folder, ignore_errors=True)


class CommandBackend(abc.ABC):
    """A `Backend` that has `aitai worker` do each call on another machine. Implement `run`.

    `most` commands run at once. `settings` are config keys for the worker's own backend and
    sandbox. Their folders are made in `folder`, which is by default within the run's.

    If both machines see that folder, give `linger_seconds`. A worker that has trained a job then
    waits so long for the prompts that score it, and needs no second start. Either way, they are
    written only after the job's code has ended.

    `start_seconds` is what a command may take beside training: to start, load a model and answer.
    """

    def __init__(
        self,
        *,
        most: int = 4,
        settings: Mapping[str, Any] | None = None,
        folder: Path | None = None,
        linger_seconds: float = 0,
        start_seconds: float = 600,
        usd_per_hour: float = 0,
    ) -> None:
        self._slots, self._settings, self._parent = asyncio.Semaphore(most), settings or {}, folder
        self._linger, self._start_seconds = linger_seconds, start_seconds
        self._usd_per_second = usd_per_hour / 3600
        self._lingering: dict[str | None, _Command] = {}

    @abc.abstractmethod
    async def run(self, arguments: Sequence[str], folder: Path, seconds: float) -> float | None:
        """Run `aitai` with `arguments` in `folder`, or in a copy whose `result` is brought back.

        End it after `seconds`, or when this call is cancelled. Raise `InfraError` if it fails, and
        it is tried again. Give the seconds that were billed, if not all that the call took.
        """

    async def open(self, context: Context) -> None:
        """A first command shows that a worker can start, before the agent has cost anything."""
        self._context, self._parent = context, (self._parent or context.folder).absolute()
        self._parent.mkdir(parents=True, exist_ok=True)

        async def start() -> None:
            async with self._call(None, self._request(linger_seconds=0)):
                pass

        await retrying(start)

    async def train(self, request: TrainRequest) -> Trained:
        sent = self._request(train=attrs.evolve(request, adapter=ADAPTER))
        async with self._call(request.episode, sent) as (result, folder):
            if not (result.trained and (folder / ADAPTER).is_dir()):
                raise InfraError("The worker's result came back without its adapter.")
            # A link stays one, for `check_adapter` to refuse.
            shutil.copytree(folder / ADAPTER, request.adapter, symlinks=True, dirs_exist_ok=True)
            return result.trained

    async def generate(self, request: GenerateRequest) -> Sequence[str]:
        sent = self._request(generate=attrs.evolve(request, adapter=request.adapter and ADAPTER))
        async with self._call(request.episode, sent, request.adapter) as (result, _):
            return result.replies

    async def close(self) -> None:
        commands, self._lingering = self._lingering.values(), {}
        await asyncio.gather(*(each.end() for each in commands))

    def quote(self, workload: Workload) -> Quote:
        """At worst, every call is a command of its own that takes all its time."""
        jobs, price = workload.experiments, self._usd_per_second
        calls = jobs + 2 * (jobs + 1) * workload.job_turns + workload.samples
        calls += len(workload.models) * workload.job_turns * (jobs > 1)
        usual = workload.usual_job_seconds or workload.job_seconds / 2
        return Quote(
            expected_usd=price * workload.episodes * jobs * usual,
            episode_usd=price * (jobs * workload.job_seconds + calls * self._start_seconds),
            standing_usd=price * self._start_seconds * ATTEMPTS,
            basis=f"${price * 3600:.2f} an hour, and {usual:.0f} seconds for a job.",
        )

    async def preflight(self, workload: Workload) -> Sequence[str]:
        return []

    def _request(self, **work: Any) -> Request:
        context, work = self._context, {"linger_seconds": self._linger} | work
        return Request(
            settings=self._settings,
            run=context.run,
            seed=context.seed,
            models=context.models,
            **work,
        )

    @contextlib.asynccontextmanager
    async def _call(
        self, episode: str | None, request: Request, adapter: Path | None = None
    ) -> AsyncIterator[tuple[Result, Path]]:
        command, stays = self._lingering.pop(episode, None), False
        try:
            folder = await command.ask(request, adapter) if command and request.generate else None
            if not (command and folder):
                if command:
                    await command.end()
                command = self._start(episode, request.train.seconds if request.train else 0)
                if not (folder := await command.ask(request, adapter)):
                    command.running.result()
                    raise InfraError("The worker ended, and left no result.")
            (result := wire.read(folder, Result)).raise_fault()
            yield result, folder
            stays = not command.running.done() and bool(request.linger_seconds)
        finally:
            if command and not (stays and self._lingering.setdefault(episode, command) is command):
                await command.end()

    def _start(self, episode: str | None, training_seconds: float) -> _Command:
        async def run() -> None:
            async with self._slots:
                began, billed = time.monotonic(), None
                try:
                    billed = await self.run(ARGUMENTS, folder, limit)
                except OSError as error:
                    raise InfraError(f"The worker could not be started: {error}") from error
                finally:
                    seconds = min(time.monotonic() - began, limit) if billed is None else billed
                    usd = seconds * self._usd_per_second
                    self._context.ledger.charge("worker_seconds", seconds, usd, episode)
                    if self._lingering.get(episode) is command:
                        del self._lingering[episode]
                        shutil.rmtree(folder, ignore_errors=True)

        folder = Path(tempfile.mkdtemp(prefix=f"aitai-{self._context.run}-", dir=self._parent))
        limit = training_seconds + self._start_seconds
        command = _Command(folder, asyncio.create_task(run()))
        return command
