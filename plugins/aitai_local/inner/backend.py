"""The `local` backend: a job on each core, or one on the GPU, on base models that stay loaded."""

import asyncio
import collections
import contextlib
import functools
import gc
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import attrs
import psutil
import torch

from aitai import (
    Context,
    GenerateRequest,
    JobError,
    Taskset,
    Trained,
    TrainRequest,
    open_taskset,
    run_inner_loop,
)
from aitai_local.inner import training
from aitai_local.model import compute, devices, lora, models
from aitai_local.model.choosing import Diverged
from aitai_local.model.tree.prefix_cache import PrefixCache
from aitai_local.options import BackendOptions

LOADED_MODELS = 2
CACHE_BYTES = 150 * 2**20
JOB_BYTES = 2.5e9
"""The machine's memory for each job that trains at once, with a share of the models and cache."""


class LocalBackend:
    def __init__(self, options: BackendOptions) -> None:
        self._device = device = devices.resolve(options.device)
        self._precision = options.precision
        self._keep = functools.lru_cache(LOADED_MODELS)(lambda name: models.borrow(name, device))
        fit = max(1, int(psutil.virtual_memory().total / JOB_BYTES))
        self._jobs = min(options.jobs or fit, torch.get_num_threads()) if device == "cpu" else 1
        self._training, self._computing = (asyncio.Semaphore(self._jobs) for _ in range(2))
        self._cache = PrefixCache(CACHE_BYTES)
        self._latest: collections.deque[lora.Adapter] = collections.deque(maxlen=1)

    async def open(self, context: Context) -> None:
        self._sandbox = context.sandbox
        # Otherwise the collector would walk all of PyTorch and transformers in nearly every job.
        gc.freeze()
        async with compute.lock():
            await compute.run(lambda: [models.depth(name) for name in context.models])

    @contextlib.asynccontextmanager
    async def _lane(self) -> AsyncIterator[None]:
        """With one job at a time, the agent also waits for it."""
        async with self._computing, compute.lane() if self._jobs > 1 else compute.lock():
            yield

    def _model(self, name: str) -> models.Model:
        self._keep(name)
        return models.borrow(name, self._device, arithmetic=self._precision)

    async def train(self, request: TrainRequest) -> Trained:
        job = request.job
        opening = open_taskset(job.files, self._sandbox, seconds=request.seconds, seed=request.seed)
        async with self._training:
            # The sandbox starts meanwhile, even if an earlier job's model is still being evaluated.
            attaching = asyncio.create_task(self._attach(request))
            try:
                async with opening as taskset:
                    adapter = await attaching
                    async with self._lane():
                        return await self._train(adapter, taskset, request)
            finally:
                attaching.cancel()
                await asyncio.gather(attaching, return_exceptions=True)
                compute.release_memory()

    async def _attach(self, request: TrainRequest) -> lora.Adapter:
        spec = request.job.spec
        async with self._lane():
            return await compute.run(
                lambda: training.attach(self._model(spec.model), spec, request.seed)
            )

    async def _train(
        self, adapter: lora.Adapter, taskset: Taskset, request: TrainRequest
    ) -> Trained:
        given = request.job.spec, request.lead_in, request.seed, self._cache
        most = request.nominal_seconds
        trainer = await compute.run(lambda: training.LocalTrainer(adapter, *given, most))
        try:
            trained = await run_inner_loop(trainer, taskset, request, compute.clock())
        except JobError as error:
            if error.trained:
                error.trained = attrs.evolve(error.trained, nominal_seconds=trainer.nominal_seconds)
            raise
        adapter.save(request.adapter)
        self._latest.append(adapter)
        return attrs.evolve(trained, nominal_seconds=trainer.nominal_seconds)

    async def generate(self, request: GenerateRequest) -> Sequence[str]:
        async with self._lane():
            return await compute.run(lambda: self._generate(request))

    def _generate(self, request: GenerateRequest) -> Sequence[str]:
        model = self._open(request.model, request.adapter)
        try:
            cache = PrefixCache(0) if request.by_agent else self._cache
            return training.answer(model, request.chats, request.lead_in, request.max_tokens, cache)
        except Diverged:
            raise JobError(training.DIVERGED.format("trainer")) from None

    def _open(self, name: str, folder: Path | None) -> models.Model:
        """The weights always come from the folder, but a job may have left layers that fit them."""
        with contextlib.suppress(IndexError):
            if folder and (left := self._latest.pop()).model.name == name and left.is_like(folder):
                left.load(folder)
                return left.model
        model = self._model(name)
        if folder:
            lora.Adapter.open(model, folder)
        return model

    async def close(self) -> None:
        gc.unfreeze()
        self._keep.cache_clear()
        self._latest.clear()
        self._cache = PrefixCache(CACHE_BYTES)
