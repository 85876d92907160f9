"""What `aitai worker` does: serves request folders with a backend of its own machine."""

import asyncio
import contextlib
import itertools
import tempfile
from pathlib import Path
from typing import Self

import attrs
import structlog

from aitai.clock import time_limit
from aitai.errors import ConfigError, JobError
from aitai.remote import wire
from aitai.remote.wire import ADAPTER, Request, Result
from aitai.run.setup import load_setup
from aitai.types.backend import Backend
from aitai.types.money import Context, Paid

log = structlog.get_logger()

POLL_SECONDS = 0.05
GRACE_SECONDS = 0.5


class Worker:
    """It opens the backend that its first request chooses, and keeps it, with its models."""

    def __init__(self) -> None:
        self._opened = contextlib.AsyncExitStack()
        self._backend: Backend | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._opened.aclose()

    async def serve(self, request: Path, result: Path) -> None:
        """Answer a request, and those that follow it. A fault is written down, and not raised."""
        for number in itertools.count():
            asked, answered = wire.place(request, number), wire.place(result, number)
            given = wire.read(asked, Request)
            try:
                found = await self._answer(given, asked, answered)
            except Exception as error:
                log.debug("the request failed", exc_info=error)
                # A scheduler ends every process of a job at once. If the sandbox was first, this
                # one is about to be stopped too, and must not blame the job.
                await asyncio.sleep(GRACE_SECONDS * isinstance(error, JobError))
                found = Result.of(error)
            wire.write(answered, found)
            following = wire.path(wire.place(request, number + 1), Request)
            if not await _appears(following, given.linger_seconds):
                return

    async def _answer(self, request: Request, asked: Path, answered: Path) -> Result:
        backend = self._backend = self._backend or await self._open(request)
        trained, adapter = None, asked / ADAPTER
        if request.train:
            (adapter := answered / ADAPTER).mkdir(parents=True)
            trained = await backend.train(attrs.evolve(request.train, adapter=adapter))
        if generate := request.generate:
            generate = attrs.evolve(generate, adapter=generate.adapter and adapter)
            return Result(trained=trained, replies=tuple(await backend.generate(generate)))
        return Result(trained=trained)

    async def _open(self, request: Request) -> Backend:
        setup = load_setup(None, request.settings)
        backend: Backend = setup.create("backend")
        if isinstance(backend, Paid):
            raise ConfigError("A worker has no ledger. Give it a backend of its own machine.")
        _, sandbox = await setup.sandbox()
        folder = Path(self._opened.enter_context(tempfile.TemporaryDirectory(prefix="aitai-")))
        self._opened.push_async_callback(backend.close)
        await backend.open(
            Context(
                run=request.run,
                folder=folder,
                seed=request.seed,
                models=request.models,
                sandbox=sandbox,
                ledger=self,
            )
        )
        return backend

    def charge(self, item: str, quantity: float, usd: float, episode: str | None = None) -> None:
        """Whoever started the worker pays for its machine."""


async def _appears(path: Path, seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with time_limit(seconds):
            while not path.exists():
                await asyncio.sleep(POLL_SECONDS)
    return path.exists()
