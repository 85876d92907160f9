"""The `ray` backend. Workers get jobs, adapters and prompts: never an answer, nor a shared path."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Sequence
from pathlib import Path

from aitai import ConfigError, Context, GenerateRequest, Trained, TrainRequest
from aitai_ray import head, worker
from aitai_ray.options import RayOptions


class RayBackend:
    def __init__(self, options: RayOptions) -> None:
        self._options = options
        self._opened = contextlib.AsyncExitStack()

    async def open(self, context: Context) -> None:
        options, home = self._options, None
        if not (address := options.address):
            head.make_private()
            address, home = self._opened.enter_context(head.private_cluster()), str(Path.home())
        # Not before now: Ray reads its settings as it is imported.
        import ray

        from aitai_ray.pool import Pool

        if not ray.is_initialized():
            try:
                # Off the main thread, Ray leaves our handler of SIGTERM alone.
                await asyncio.to_thread(
                    ray.init, address, logging_level=logging.ERROR, log_to_driver=False
                )
            except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
                raise ConfigError(
                    f"Cannot join the Ray cluster at {address} ({str(error)[:300]}). Check "
                    "backend.address, and run aitai on one of the cluster's nodes."
                ) from error
            self._opened.callback(ray.shutdown)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        room = sum(self._fit(node.get("CPU", 0), node.get("GPU", 0)) for node in nodes)
        if not (size := options.workers or room):
            raise ConfigError(
                f"No node of the cluster has {options.cpus} CPUs and {options.gpus:g} GPUs. Lower "
                "backend.cpus or backend.gpus, or set backend.workers for an autoscaler to meet."
            )
        actor = ray.remote(num_cpus=options.cpus, num_gpus=options.gpus)(worker.Worker)
        self._pool = Pool(
            size,
            lambda: actor.remote(options, home),
            (context.run, context.seed, context.models),
            options.wait_minutes * 60,
        )
        self._opened.push_async_callback(self._pool.close)
        await self._pool.call("ping")

    def _fit(self, cpus: float, gpus: float) -> int:
        wanted = self._options.gpus
        by_gpus = gpus * math.floor(1 / wanted) if wanted else math.inf
        return int(min(cpus // self._options.cpus, by_gpus))

    async def train(self, request: TrainRequest) -> Trained:
        answer: tuple[Trained, dict[str, bytes]] = await self._pool.call("train", request)
        trained, files = answer
        worker.unpack(files, request.adapter)
        return trained

    async def generate(self, request: GenerateRequest) -> Sequence[str]:
        adapter = worker.pack(request.adapter) if request.adapter else {}
        replies: Sequence[str] = await self._pool.call("generate", request, adapter)
        return replies

    async def close(self) -> None:
        await self._opened.aclose()
