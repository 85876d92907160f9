"""Serves the orchestrator's calls, one at a time, until it hangs up or goes silent."""

import asyncio
import base64
import contextlib
import functools
import json
import os
import signal
import sys
import traceback
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, TextIO

from . import agreement, features, gpus, models, weights
from .protocol import MAX_LINE_BYTES, Chat, Fault, Said, Spec, Step
from .sampler import Prompt, Sampler
from .training import TrainerSession


class Worker:
    """Each public method but `answer` and `close` is a call of the protocol."""

    def __init__(self, folder: Path, answers: TextIO) -> None:
        self._folder, self._answers = folder, answers
        self._adapter = folder / "adapter"
        self._adapter.mkdir()
        self._fetch = functools.cache(models.fetch)
        self._sampler: Sampler | None = None
        self._training: TrainerSession | None = None

    async def survey(self, wanted: list[str]) -> None:
        self._gpus = gpus.choose(wanted)
        await asyncio.to_thread(features.require)

    async def prepare(self, names: list[str]) -> dict[str, list[str]]:
        """Returns the layers of each model that can take an adapter."""
        fetched = [await asyncio.to_thread(self._fetch, name) for name in names]
        self._sampler = Sampler(self._folder, self._gpus[0], len(self._gpus) == 1)
        await self._sampler.serve(fetched[-1])
        return {model.name: list(model.layers) for model in fetched}

    async def begin(self, spec: dict[str, Any], lead_in: str, seed: int) -> None:
        assert self._sampler
        model = self._fetch(spec["model"])
        self._training = TrainerSession(
            self._folder, Spec(**spec), model, lead_in, seed, self._sampler
        )
        await self._training.start(self._gpus[-1])

    async def sample(self, chats: list[tuple[Chat, list[int]]]) -> list[tuple[int, Said]]:
        assert self._training
        return await self._training.sample(chats)

    async def teach(self, examples: list[tuple[int, Chat, str]], step: dict[str, float]) -> None:
        assert self._training
        await self._training.teach(examples, Step(**step))

    async def learn(self, advantages: list[float], step: dict[str, float]) -> float | None:
        assert self._training
        return await self._training.learn(advantages, Step(**step))

    async def adapter(self) -> dict[str, str]:
        """The trained adapter. A copy stays here, for its evaluation."""
        assert self._training
        files = await self._training.adapter()
        for name, content in files.items():
            (self._adapter / name).write_bytes(content)
        return {name: base64.b64encode(content).decode() for name, content in files.items()}

    async def end(self) -> None:
        if self._training:
            self._training.close()
            self._training = None

    async def generate(
        self, name: str, adapter: dict[str, str] | None, chats: list[Chat], lead_in: str, limit: int
    ) -> list[str]:
        """`adapter` is None for the base model, and has no files for the one that is here."""
        assert self._sampler
        model, rank = await asyncio.to_thread(self._fetch, name), 0
        if adapter is not None:
            for file, text in adapter.items():
                (self._adapter / file).write_bytes(base64.b64decode(text))
            rank = weights.rank_of(self._adapter, model.layers)
        encoded = [model.encode(each, lead_in) for each in chats]
        await self._sampler.serve(model, max(map(len, encoded)) + limit, rank)
        if rank:
            await self._sampler.load(self._adapter)
        prompts = [Prompt(each, min(limit, model.context - len(each))) for each in encoded]
        replies = iter(await self._sampler.sample([p for p in prompts if p.max_tokens > 0], 0.0))
        return [model.decode(next(replies).tokens) if p.max_tokens > 0 else "" for p in prompts]

    async def shift(self, name: str, chats: list[Chat]) -> float:
        """How far the adapter that is here moves the sampler from the base model."""
        assert self._sampler
        model = self._fetch(name)
        prompts = [Prompt(model.encode(each, ""), 1) for each in chats]
        await self._sampler.serve(model, rank=weights.rank_of(self._adapter, model.layers))
        base = await self._sampler.sample(prompts, 0.0)
        await self._sampler.load(self._adapter)
        return agreement.shift(base, await self._sampler.sample(prompts, 0.0))

    async def answer(self, id: int, call: str, **fields: object) -> None:
        try:
            outcome = {"result": await getattr(self, call)(**fields)}
        except Fault as fault:
            outcome = {"fault": vars(fault)}
            # Its state is in doubt, and the next call starts a new one.
            if fault.blame == "machine" and self._sampler:
                self._sampler.stop()
        except Exception:
            outcome = {"fault": vars(Fault("machine", traceback.format_exc()[-3000:]))}
        self._answers.write(json.dumps({"id": id, **outcome}) + "\n")

    async def close(self) -> None:
        await self.end()
        if self._sampler:
            self._sampler.stop()


async def _requests(silence: float) -> AsyncIterator[dict[str, Any]]:
    loop, lines = asyncio.get_running_loop(), asyncio.StreamReader(MAX_LINE_BYTES)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)
    for number in (signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, lines.feed_eof)
    pending = bytearray()
    # Any bytes count as a heartbeat, since an adapter can take minutes to arrive.
    with contextlib.suppress(TimeoutError):
        while chunk := await asyncio.wait_for(lines.read(2**20), silence):
            if heartbeat := os.environ.get("AITAI_HEARTBEAT"):
                Path(heartbeat).touch()
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                if line := pending + end:
                    yield json.loads(line)
                pending.clear()
            pending += rest


async def serve(folder: Path, silence: float) -> None:
    # Whatever a library prints must stay out of the answers.
    worker = Worker(folder, os.fdopen(os.dup(1), "w", buffering=1))
    os.dup2(2, 1)
    answering = asyncio.create_task(asyncio.sleep(0))
    try:
        async for request in _requests(silence):
            answering.cancel()
            await asyncio.wait([answering])
            answering = asyncio.create_task(worker.answer(**request))
    finally:
        answering.cancel()
        await worker.close()
