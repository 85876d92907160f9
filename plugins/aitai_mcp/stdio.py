"""One episode for the MCP client that started this process."""

import asyncio
import contextlib
import os
import threading
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any

import aitai
from aitai import Episode, JobError, Message, Trained, TrainRequest, Turn, TurnRequest
from aitai.errors import redact
from aitai.run.single_episode import SingleEpisode
from aitai_mcp import server
from aitai_mcp.lines import read_lines
from aitai_mcp.relay import Relay, Reply, failure, turn


class StdioEpisode:
    """It is the episode's policy, which takes each turn from the client."""

    def __init__(self, folder: Path, config: Path | None, settings: Sequence[str]) -> None:
        self._folder, self._relay = folder, Relay(self._cancel)
        self._episode = SingleEpisode(folder, config, [*settings, "policy.name=mcp"], [self])
        self._messages: Sequence[Message] = ()
        self._cancelled, self._in_experiment = asyncio.Event(), False

    @aitai.hookimpl
    def aitai_policy_trainers(self) -> list[aitai.Plugin[aitai.Policy]]:
        return [aitai.Plugin("mcp", "The client of `aitai mcp`.", lambda _: self)]

    async def serve(self) -> None:
        self._playing = asyncio.create_task(self._play())
        try:
            await server.serve(self._relay, self._episode.orchestrator.setup.tools, self._lines())
        finally:
            if not self._playing.cancelling():
                self._playing.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await self._playing

    async def _lines(self) -> AsyncIterator[bytes]:
        """Standard input. The SDK's own reader cannot be interrupted by a signal."""
        reader, loop = asyncio.StreamReader(), asyncio.get_running_loop()

        def read() -> None:
            with contextlib.suppress(RuntimeError):
                while data := os.read(0, 2**16):
                    loop.call_soon_threadsafe(reader.feed_data, data)
                loop.call_soon_threadsafe(reader.feed_eof)

        threading.Thread(target=read, daemon=True).start()
        async for line in read_lines(reader):
            yield line
        # Before the SDK cancels the open calls: a client that drops has not given up on its work.
        self._playing.cancel()

    async def _play(self) -> None:
        # Clients start their servers whether or not they will use them.
        await self._relay.wanted.wait()
        try:
            backend = self._episode.orchestrator.plugins["backend"]
            episode = await self._episode.run({"backend": _Cancellable(backend, self._cancelled)})
        except Exception as error:
            self._relay.end((), failure(redact(f"aitai cannot go on. {error}")))
            raise
        self._relay.end(self._messages, Reply(_ending(episode, self._folder)))

    def _cancel(self) -> None:
        if self._in_experiment and not self._playing.cancelling():
            self._cancelled.set()

    async def open(self, context: aitai.Context) -> None:
        pass

    async def sample(self, request: TurnRequest) -> Turn:
        self._cancelled.clear()
        made = await self._relay.next_call(request)
        self._in_experiment = made.name == "run_experiment"
        return turn([made])

    async def end_episode(self, episode: str, messages: Sequence[Message]) -> None:
        self._messages = messages

    async def close(self) -> None:
        pass


class _Cancellable:
    """A backend whose job fails as soon as `cancelled` is set."""

    def __init__(self, backend: aitai.Backend, cancelled: asyncio.Event) -> None:
        self._backend, self._cancelled = backend, cancelled

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    async def train(self, request: TrainRequest) -> Trained:
        training = asyncio.create_task(self._backend.train(request))
        both = [training, asyncio.create_task(self._cancelled.wait())]
        try:
            await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for each in both:
                each.cancel()
            await asyncio.wait(both)
        if training.cancelled():
            raise JobError("It was cancelled.")
        return training.result()


def _ending(episode: Episode, folder: Path) -> str:
    job, kept = episode.job, f"The episode is kept in {folder.resolve()}."
    if not episode.reward:
        return f"The job could not be scored: {job.error} Start this server again to retry. {kept}"
    result = f"The job's status is {job.status}: {job.error}"
    if job.status == "ok":
        result = f"The hidden score went from {job.pre:.2f} to {job.post:.2f}."
    return f"{result} The reward is {episode.reward.total:.3f}. {kept}"
