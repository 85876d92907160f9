"""Warm workers, each doing one call at a time. One that dies is replaced where there is room."""

import asyncio
from collections.abc import Callable
from typing import Any

import ray
import structlog

from aitai import InfraError

log = structlog.get_logger()

RESPAWN_SECONDS = 5


class Pool:
    def __init__(self, size: int, create: Callable[[], Any], patience: float) -> None:
        """`patience` is in seconds."""
        self._create, self._patience = create, patience
        self._idle: asyncio.Queue[tuple[Any, asyncio.Event]] = asyncio.Queue()
        self._in_line, self._alive = asyncio.Lock(), 0
        self._failure: Exception | None = None
        self._slots = [asyncio.create_task(self._keep_one()) for _ in range(size)]

    async def _keep_one(self) -> None:
        while True:
            worker, lost = self._create(), asyncio.Event()
            try:
                # This waits for as long as the cluster has no room.
                await _result(worker.ping.remote())
                self._alive, self._failure = self._alive + 1, None
                self._idle.put_nowait((worker, lost))
                await lost.wait()
                self._alive -= 1
            except Lost as error:
                log.warning("a Ray worker could not start", error=str(error))
                self._failure = error
            finally:
                ray.kill(worker)
            await asyncio.sleep(0 if lost.is_set() else RESPAWN_SECONDS)

    async def _take(self) -> tuple[Any, asyncio.Event]:
        """A worker that died while idle is passed over, and costs the job none of its tries."""
        async with self._in_line:
            deserted = 0
            while deserted < self._patience:
                try:
                    async with asyncio.timeout(1):
                        worker, lost = await self._idle.get()
                except TimeoutError:
                    deserted = 0 if self._alive else deserted + 1
                    continue
                try:
                    await _result(worker.ping.remote())
                except BaseException as error:
                    lost.set()
                    if not isinstance(error, InfraError):
                        raise
                else:
                    return worker, lost
        raise InfraError(
            f"No Ray worker came up in {self._patience:g} seconds. "
            f"{self._failure or 'See with `ray status` whether the cluster has room.'}"
        )

    async def call(self, method: str, *arguments: Any) -> Any:
        worker, lost = await self._take()
        try:
            return await _result(getattr(worker, method).remote(*arguments))
        except (Lost, asyncio.CancelledError):
            lost.set()
            raise
        finally:
            if not lost.is_set():
                self._idle.put_nowait((worker, lost))

    async def close(self) -> None:
        for slot in self._slots:
            slot.cancel()
        await asyncio.gather(*self._slots, return_exceptions=True)


class Lost(InfraError):
    pass


async def _result(reference: Any) -> Any:
    try:
        return await reference
    except ray.exceptions.RayError as error:
        cause = str(error).strip().split("\n")[-1][:300]
        raise Lost(f"A Ray worker failed ({type(error).__name__}: {cause})") from None
