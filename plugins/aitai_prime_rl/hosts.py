"""The `ssh` and `prime-rl` backends: GPU machines that the user already has."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager

from aitai import (
    AitaiError,
    Check,
    Context,
    GenerateRequest,
    InfraError,
    Speed,
    Trained,
    TrainRequest,
)
from aitai_prime_rl.link import Link
from aitai_prime_rl.machine import Machine
from aitai_prime_rl.pool import Pool
from aitai_prime_rl.selftest import self_test

SILENCE_SECONDS = 300
RETRY_SECONDS = 30

LinkTo = Callable[[str, str, float], AbstractAsyncContextManager[Link]]
"""Takes a host, its Python, and the silence after which the program there ends."""


class HostsBackend:
    """Each host runs one job at a time, on the GPUs after the `#` in its name."""

    def __init__(self, hosts: Sequence[str], python: str, link_to: LinkTo) -> None:
        self._hosts, self._python, self._link_to = hosts, python, link_to
        self._free = list(hosts)
        self._tested: set[str] = set()
        self._speeds: Mapping[str, Speed] = {}
        self._pool = Pool(self._rent, len(hosts))

    async def checks(self) -> list[Check]:
        """Whether each host is fit. Nothing is downloaded, and nothing runs on a GPU."""

        async def look(host: str) -> Check:
            try:
                async with self._surveyed(host):
                    return Check(host, True, "Its prime-rl and its GPU memory will do.")
            except AitaiError as error:
                return Check(host, False, str(error))

        return await asyncio.gather(*map(look, self._hosts))

    async def open(self, context: Context) -> None:
        self._context = context
        if problems := [each.detail for each in await self.checks() if not each.passed]:
            raise AitaiError("\n".join(problems))
        await self._pool.open()

    def speeds(self) -> Mapping[str, Speed]:
        return self._speeds

    async def train(self, request: TrainRequest) -> Trained:
        return await self._pool.train(request)

    async def generate(self, request: GenerateRequest) -> Sequence[str]:
        return await self._pool.generate(request)

    async def close(self) -> None:
        await self._pool.close()

    @contextlib.asynccontextmanager
    async def _rent(self, wanted: Callable[[], bool]) -> AsyncIterator[Machine]:
        host = self._free.pop(0)
        try:
            async with self._surveyed(host) as machine:
                await machine.prepare(self._context)
                if host not in self._tested:
                    self._speeds = await self_test(machine, self._context.models)
                    self._tested.add(host)
                yield machine
        except InfraError:
            # A machine that has worked may only be restarting.
            await asyncio.sleep(RETRY_SECONDS if host in self._tested else 0)
            raise
        finally:
            self._free.append(host)

    @contextlib.asynccontextmanager
    async def _surveyed(self, host: str) -> AsyncIterator[Machine]:
        gpus = host.rpartition("#")[2].split(",") if "#" in host else []
        async with self._link_to(host, self._python, SILENCE_SECONDS) as link:
            machine = Machine(link)
            await machine.survey(gpus)
            yield machine
