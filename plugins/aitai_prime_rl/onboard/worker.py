"""Serves the orchestrator's calls, one at a time, until it hangs up or goes silent."""

import asyncio
import base64
import contextlib
import importlib.metadata
import json
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from dataclasses import asdict
from pathlib import Path
from typing import Any, TextIO

from . import models, weights
from .protocol import MAX_LINE_BYTES, PRIME_RL, Chat, Fault, Spec, Survey
from .relay import Relay
from .sampler import Sampler
from .training import Training

HEARTBEAT = os.environ.get("AITAI_HEARTBEAT")
MIN_GPU_MIB = 20_000


def find_gpus(wanted: list[str]) -> list[str]:
    query = ["nvidia-smi", "--query-gpu=index,memory.total", "--format=csv,noheader,nounits"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        raise Fault("machine", f"No NVIDIA GPU answers: {error}") from error
    memory = dict(line.split(", ") for line in listing.stdout.splitlines())
    gpus = wanted or list(memory)[:2]
    if not gpus or not set(gpus) <= set(memory):
        raise Fault("setup", f"The machine has the GPUs {list(memory)}, not {wanted or 'any'}.")
    if len(gpus) == 1 and memory[gpus[0]].isdigit() and int(memory[gpus[0]]) < MIN_GPU_MIB:
        message = f"The sampler and the trainer need {MIN_GPU_MIB:,} MiB to share a GPU"
        raise Fault(
            "setup", f"{message}, and this one has {memory[gpus[0]]}. Use two, or a larger."
        )
    return gpus


class Worker:
    def __init__(self, folder: Path, answers: TextIO) -> None:
        self._folder, self._answers = folder, answers
        self._adapter = folder / "adapter"
        self._adapter.mkdir()
        self._models: dict[str, models.Model] = {}
        self._gpus: list[str] = []
        self._sampler: Sampler | None = None
        self._relay: Relay | None = None
        self._calls: asyncio.Queue[dict[str, Any]] = asyncio.Queue()

    def _say(self, **message: object) -> None:
        self._answers.write(json.dumps(message) + "\n")

    async def _model(self, name: str) -> models.Model:
        if name not in self._models:
            self._models[name] = await asyncio.to_thread(models.fetch, name)
        return self._models[name]

    async def survey(self, gpus: list[str]) -> dict[str, Any]:
        versions = [each.version for each in importlib.metadata.distributions(name="prime-rl")]
        if PRIME_RL not in versions:
            found = f"prime-rl {versions[0]}" if versions else "no prime-rl"
            raise Fault("setup", f"{sys.executable} has {found}. Install prime-rl {PRIME_RL}.")
        self._gpus = find_gpus(gpus)
        return asdict(Survey(watched=bool(HEARTBEAT)))

    async def prepare(self, names: list[str], seed: int) -> dict[str, Any]:
        fetched = [await self._model(name) for name in names]
        self._sampler = Sampler(self._folder, self._gpus[0], len(self._gpus) == 1, seed)
        await self._sampler.serve(fetched[-1])
        return {model.name: list(model.layers) for model in fetched}

    async def train(
        self, spec: dict[str, Any], tasks: int, lead_in: str, seconds: float, seed: int
    ) -> dict[str, Any]:
        assert self._sampler
        job = Spec(**spec)
        model = await self._model(job.model)
        self._relay = Relay(self._say, tasks, model, job, lead_in, seed)
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            training = Training(
                Path(folder), job, self._relay, lambda n, mean: self._say(step=n, reward=mean)
            )
            taken = await training.run(model, lead_in, self._sampler, self._gpus[-1], seconds)
            adapter = {
                weights.CONFIG: (training.adapter / weights.CONFIG).read_bytes(),
                weights.WEIGHTS: weights.with_peft_keys(
                    (training.adapter / weights.WEIGHTS).read_bytes()
                ),
            }
        for name, content in adapter.items():
            (self._adapter / name).write_bytes(content)
        return {
            "seconds": taken,
            "rewards": training.rewards,
            "adapter": {name: base64.b64encode(each).decode() for name, each in adapter.items()},
        }

    async def generate(
        self,
        name: str,
        adapter: dict[str, str] | None,
        chats: list[Chat],
        lead_in: str,
        limit: int,
    ) -> dict[str, Any]:
        """`adapter` is None for the base model, and has no files for the one that is here."""
        assert self._sampler
        model, rank = await self._model(name), 0
        if adapter is not None:
            for file, text in adapter.items():
                (self._adapter / file).write_bytes(base64.b64decode(text))
            rank = weights.rank_of(self._adapter, model.layers)
        encoded = [model.encode(each, lead_in) for each in chats]
        await self._sampler.serve(model, max(map(len, encoded)) + limit, rank)
        folder = self._adapter if rank else None
        return {"replies": await self._sampler.complete(encoded, folder, limit)}

    def hear(self, message: dict[str, Any]) -> None:
        if "call" in message:
            self._calls.put_nowait(message)
        elif self._relay:
            self._relay.hear(**message)

    async def answer(self) -> None:
        try:
            while request := await self._calls.get():
                try:
                    self._say(result=await getattr(self, request.pop("call"))(**request))
                except Fault as fault:
                    self._say(fault=vars(fault))
                    # Its state is in doubt, and the next call starts a new one.
                    if fault.blame == "machine" and self._sampler:
                        self._sampler.stop()
                except Exception:
                    self._say(fault=vars(Fault("machine", traceback.format_exc()[-3000:])))
        finally:
            if self._sampler:
                self._sampler.stop()


async def serve(folder: Path, silence: float) -> None:
    # Whatever a library prints must stay out of the answers.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    loop, lines = asyncio.get_running_loop(), asyncio.StreamReader(MAX_LINE_BYTES)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)
    for number in (signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, lines.feed_eof)
    worker = Worker(folder, answers)
    answering = asyncio.create_task(worker.answer())
    pending = bytearray()
    # Any bytes count as a heartbeat, since an adapter can take minutes to arrive.
    with contextlib.suppress(TimeoutError):
        while chunk := await asyncio.wait_for(lines.read(2**20), silence):
            if HEARTBEAT:
                Path(HEARTBEAT).touch()
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                if line := pending + end:
                    worker.hear(json.loads(line))
                pending.clear()
            pending += rest
    answering.cancel()
    await asyncio.wait([answering])
