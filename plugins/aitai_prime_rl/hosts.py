"""The `ssh` backend: GPU machines that the user already has."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence

import asyncssh

from aitai import AitaiError, Context, GenerateRequest, InfraError, Trained, TrainRequest
from aitai_prime_rl.machine import SshMachine, session
from aitai_prime_rl.options import HOST, SshOptions
from aitai_prime_rl.pool import Pool
from aitai_prime_rl.selftest import self_test

SILENCE_SECONDS = 300
RETRY_SECONDS = 30


class SshBackend:
    def __init__(self, options: SshOptions) -> None:
        self._options = options
        self._free = list(options.hosts)
        self._tested: set[str] = set()
        self._pool = Pool(self._rent, len(options.hosts))

    async def open(self, context: Context) -> None:
        self._context = context

        async def look(host: str) -> None:
            async with self._surveyed(host):
                pass

        outcomes = await asyncio.gather(*map(look, self._free), return_exceptions=True)
        if problems := [str(each) for each in outcomes if each]:
            raise AitaiError("\n".join(problems))
        await self._pool.open()

    async def train(self, request: TrainRequest) -> Trained:
        return await self._pool.train(request)

    async def generate(self, request: GenerateRequest) -> Sequence[str]:
        return await self._pool.generate(request)

    async def close(self) -> None:
        await self._pool.close()

    @contextlib.asynccontextmanager
    async def _rent(self, wanted: Callable[[], bool]) -> AsyncIterator[SshMachine]:
        host = self._free.pop(0)
        try:
            async with self._surveyed(host) as machine:
                await machine.prepare(self._context)
                if host not in self._tested:
                    await self_test(machine, self._context.models)
                    self._tested.add(host)
                yield machine
        except InfraError:
            # A machine that has worked may only be restarting.
            await asyncio.sleep(RETRY_SECONDS if host in self._tested else 0)
            raise
        finally:
            self._free.append(host)

    @contextlib.asynccontextmanager
    async def _surveyed(self, host: str) -> AsyncIterator[SshMachine]:
        parts = HOST.fullmatch(host)
        assert parts
        try:
            # asyncssh reads ~/.ssh/config and known_hosts, and takes () to mean "as set there".
            connection = await asyncssh.connect(
                parts["name"] or parts["ipv6"],
                int(parts["port"]) if parts["port"] else (),
                username=parts["user"] or (),
                agent_forwarding=False,
                connect_timeout=30,
            )
        except (OSError, OverflowError, asyncssh.Error) as error:
            raise InfraError(
                f"Could not log in to {host}: {str(error) or 'no answer'}. `ssh` to it must work "
                "with no question asked: its key in known_hosts, and yours in an agent or ~/.ssh."
            ) from error
        async with session(connection, host, self._options.python, SILENCE_SECONDS) as machine:
            await machine.survey(parts["gpus"].split(",") if parts["gpus"] else ())
            yield machine
