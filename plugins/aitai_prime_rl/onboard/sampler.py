"""prime-rl's vLLM server. It stays up between jobs, which have no way to reach it."""

import asyncio
import contextlib
import time
import uuid
from pathlib import Path
from typing import Any

import aiohttp
import tomli_w

from . import config
from .models import Model
from .programs import Program, free_port
from .protocol import Fault

START_SECONDS = 480
# Room enough that the server seldom has to restart for a larger job.
MIN_LENGTH, MIN_RANK = 8192, 64


class Sampler:
    def __init__(self, folder: Path, gpu: str, shared_gpu: bool, seed: int) -> None:
        self._folder, self._gpu, self._shared_gpu, self._seed = folder, gpu, shared_gpu, seed
        self._program: Program | None = None
        self._model, self._length, self._rank = "", 0, 0
        self.port = 0

    async def serve(self, model: Model, length: int = 0, rank: int = 0) -> Program:
        length = min(max(length, MIN_LENGTH), model.context)
        fits = model.name == self._model and length <= self._length and rank <= self._rank
        if self._program and fits and await self._healthy():
            return self._program
        self.stop()
        self._model, self._length, self._rank = model.name, length, max(rank, MIN_RANK)
        self.port = free_port()
        table = config.inference(
            model.name,
            port=self.port,
            length=length,
            rank=self._rank,
            seed=self._seed,
            shared_gpu=self._shared_gpu,
        )
        (self._folder / "inference.toml").write_text(tomli_w.dumps(table))
        environment = {"CUDA_VISIBLE_DEVICES": self._gpu}
        self._program = Program(
            "entrypoints.inference", self._folder, "inference.toml", environment=environment
        )
        deadline = time.monotonic() + START_SECONDS
        while not await self._healthy():
            if not self._program.running or time.monotonic() > deadline:
                raise self._program.fault("did not start")
            await asyncio.sleep(0.1)
        return self._program

    def stop(self) -> None:
        if self._program:
            self._program.kill()
            self._program = None

    async def _healthy(self) -> bool:
        url, timeout = f"http://127.0.0.1:{self.port}/health", aiohttp.ClientTimeout(total=30)
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with aiohttp.request("GET", url, timeout=timeout) as response:
                return response.ok
        return False

    async def _post(self, route: str, **body: object) -> Any:
        url = f"http://127.0.0.1:{self.port}{route}"
        async with aiohttp.request("POST", url, json=body) as response:
            if not response.ok:
                raise Fault("machine", f"vLLM refused {route}: {(await response.text())[:2000]}")
            return await response.json()

    async def complete(
        self, prompts: list[list[int]], adapter: Path | None, max_tokens: int
    ) -> list[str]:
        name = self._model
        if adapter:
            # vLLM keys its caches by the adapter's name, so no name is ever used twice.
            name = uuid.uuid4().hex
            await self._post("/load_lora_adapter", lora_name=name, lora_path=str(adapter))
        answer = await self._post(
            "/v1/completions",
            model=name,
            prompt=prompts,
            max_tokens=min(max_tokens, self._length - max(map(len, prompts))),
            temperature=0.0,
            repetition_penalty=1.0,
        )
        return [each["text"] for each in sorted(answer["choices"], key=lambda c: c["index"])]
