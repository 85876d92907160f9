"""prime-rl's vLLM server. It stays up between jobs."""

import asyncio
import contextlib
import math
import re
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
import tomli_w

from . import config
from .models import Model
from .programs import Program, free_port
from .protocol import DIVERGED, Fault

START_SECONDS = 480
# Room enough that the server seldom has to restart for a larger job.
MIN_LENGTH, MIN_RANK = 8192, 64
MAX_REQUESTS = 512
ADAPTER = "adapter"
NO_LOGPROB = -9999.0
"""What vLLM reports in place of a log-probability that is not finite."""


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    max_tokens: int
    seed: int = 0


@dataclass(frozen=True)
class SampledTokens:
    prompt: list[int]
    tokens: list[int]
    logprobs: list[float]


class Sampler:
    def __init__(self, folder: Path, gpu: str, shared_gpu: bool) -> None:
        self._config, self._gpu, self._shared_gpu = folder / "inference.toml", gpu, shared_gpu
        self._model: Model | None = None
        self._length = self._rank = self._port = 0
        self._adapter_id: str | None = None
        self.program: Program | None = None

    async def serve(self, model: Model, length: int = 0, rank: int = 0) -> None:
        """Sample from the base model from now on, with room for this length and adapter rank."""
        length, self._adapter_id = min(max(length, MIN_LENGTH), model.context), None
        fits = model is self._model and length <= self._length and rank <= self._rank
        if self.program and fits and await self._healthy():
            return
        self.stop()
        self._model, self._length, self._rank = model, length, max(rank, MIN_RANK)
        self._port = free_port()
        table = config.inference(
            model.folder,
            port=self._port,
            length=length,
            rank=self._rank,
            shared_gpu=self._shared_gpu,
        )
        self._config.write_text(tomli_w.dumps(table), "utf-8")
        environment = {"CUDA_VISIBLE_DEVICES": self._gpu}
        self.program = Program("prime_rl.entrypoints.inference", self._config, environment)
        deadline = time.monotonic() + START_SECONDS
        while not await self._healthy():
            if not self.program.running or time.monotonic() > deadline:
                raise self.program.fault("did not start")
            await asyncio.sleep(0.1)

    def stop(self) -> None:
        if self.program:
            self.program.kill()
            self.program = None

    async def load(self, adapter: Path) -> None:
        """Sample from this adapter from now on. prime-rl's server replaces the last in place."""
        async with aiohttp.ClientSession() as session:
            await self._post(
                session, "/load_lora_adapter", lora_name=ADAPTER, lora_path=str(adapter)
            )
        self._adapter_id = uuid.uuid4().hex

    async def sample(self, prompts: Sequence[Prompt], temperature: float) -> list[SampledTokens]:
        """A temperature of 0 gives the greedy reply."""
        connector, patient = aiohttp.TCPConnector(limit=MAX_REQUESTS), aiohttp.ClientTimeout()
        async with aiohttp.ClientSession(connector=connector, timeout=patient) as session:
            return await asyncio.gather(*(self._draw(session, p, temperature) for p in prompts))

    async def _draw(self, session: Any, prompt: Prompt, temperature: float) -> SampledTokens:
        assert self._model
        answer = await self._post(
            session,
            "/inference/v1/generate",
            model=ADAPTER if self._adapter_id else str(self._model.folder),
            # Without this, vLLM would reuse what it cached under the adapter's earlier weights.
            cache_salt=self._adapter_id,
            token_ids=prompt.tokens,
            sampling_params={
                "temperature": temperature,
                "top_p": 1.0,
                "top_k": -1,
                "min_p": 0.0,
                "seed": prompt.seed,
                "max_tokens": prompt.max_tokens,
                "stop_token_ids": self._model.stops,
                "logprobs": 1,
            },
        )
        [choice] = answer["choices"]
        logprobs = [each["logprob"] for each in choice["logprobs"]["content"]]
        if not all(each is not None and NO_LOGPROB < each < math.inf for each in logprobs):
            raise self._not_finite()
        return SampledTokens(prompt.tokens, choice["token_ids"], logprobs)

    async def _post(self, session: Any, route: str, **body: object) -> Any:
        assert self.program
        try:
            async with session.post(f"http://127.0.0.1:{self._port}{route}", json=body) as response:
                if response.ok:
                    return await response.json()
                cause = (await response.text())[:2000]
        except aiohttp.ClientError as error:
            cause = repr(error)
        if re.search(r"not JSON compliant|\bnan\b", cause):
            raise self._not_finite()
        raise self.program.fault(f"failed at {route} ({cause})")

    def _not_finite(self) -> Fault:
        if self._adapter_id:
            return Fault("job", DIVERGED, "job.toml")
        return Fault("machine", "The base model's numbers are not finite.")

    async def _healthy(self) -> bool:
        url, timeout = f"http://127.0.0.1:{self._port}/health", aiohttp.ClientTimeout(total=30)
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with aiohttp.request("GET", url, timeout=timeout) as response:
                return response.ok
        return False
