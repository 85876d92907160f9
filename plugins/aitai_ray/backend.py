"""The `ray` backend. Workers get jobs, adapters and prompts: never an answer, nor a shared path."""

import asyncio
import contextlib
import logging
import math
import sys
from collections.abc import Sequence
from pathlib import Path

from aitai import CommandBackend, ConfigError, Context, write_job
from aitai_ray import head, worker
from aitai_ray.options import RayOptions


class RayBackend(CommandBackend):
    def __init__(self, options: RayOptions) -> None:
        device = "cuda" if options.gpus else "cpu"
        own = {"backend.name": "local", "backend.device": device, "sandbox.name": options.sandbox}
        # The pool makes calls wait their turn.
        super().__init__(most=sys.maxsize, settings=own)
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
        actor = ray.remote(num_cpus=options.cpus, num_gpus=options.gpus)(worker.Actor)
        self._pool = Pool(size, lambda: actor.remote(options.cpus, home), options.wait_minutes * 60)
        self._opened.push_async_callback(self._pool.close)
        await super().open(context)

    def _fit(self, cpus: float, gpus: float) -> int:
        wanted = self._options.gpus
        by_gpus = gpus * math.floor(1 / wanted) if wanted else math.inf
        return int(min(cpus // self._options.cpus, by_gpus))

    async def run(self, arguments: Sequence[str], folder: Path, seconds: float) -> None:
        """An actor stays warm, so it calls the worker and starts no command."""
        write_job(
            folder / "result", await self._pool.call("serve", worker.pack(folder / "request"))
        )

    async def close(self) -> None:
        await super().close()
        await self._opened.aclose()
