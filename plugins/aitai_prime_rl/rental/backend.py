"""A backend that trains on a pool of rented pods."""

import asyncio
import base64
import contextlib
import functools
import time
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

import asyncssh
import structlog

from aitai import (
    AitaiError,
    Context,
    GenerateRequest,
    InfraError,
    Quote,
    Trained,
    TrainRequest,
    Workload,
)
from aitai_prime_rl.cloud import Cloud
from aitai_prime_rl.machine import SshMachine, session
from aitai_prime_rl.options import RentalOptions
from aitai_prime_rl.pool import Pool, Unwanted
from aitai_prime_rl.rental import preflight
from aitai_prime_rl.rental.fleet import Fleet, NoSupply
from aitai_prime_rl.rental.quote import quote
from aitai_prime_rl.selftest import self_test

log = structlog.get_logger()

COMMAND = "bash -c 'printenv AITAI_BOOT | base64 -d | python -'"
SUPPLY_WAIT_IN_BOOTS = 3


class RentedBackend:
    def __init__(self, cloud: Cloud, options: RentalOptions) -> None:
        self._cloud, self._options = cloud, options
        self._boot_seconds, self._idle_seconds = (
            options.boot_minutes * 60,
            options.idle_minutes * 60,
        )
        self._pool = Pool(self._rent, options.max_pods, self._idle_seconds)
        self._fleet: Fleet | None = None
        self._tested = False

    def quote(self, workload: Workload) -> Quote:
        return quote(self._cloud.name, self._options, workload)

    async def preflight(self, workload: Workload) -> Sequence[str]:
        return await asyncio.to_thread(
            preflight.problems, self._cloud, self._options, workload.models
        )

    async def open(self, context: Context) -> None:
        self._context = context
        self._fleet = Fleet(self._cloud, self._options, context, self._pool.stop)
        await self._fleet.open()
        await self._pool.open()

    async def train(self, request: TrainRequest) -> Trained:
        return await self._pool.train(request)

    async def generate(self, request: GenerateRequest) -> Sequence[str]:
        return await self._pool.generate(request)

    async def close(self) -> None:
        await self._pool.close()
        if fleet := self._fleet:
            self._fleet = None
            await fleet.close()

    @contextlib.asynccontextmanager
    async def _rent(self, wanted: Callable[[], bool]) -> AsyncIterator[SshMachine]:
        fleet = self._fleet
        assert fleet
        # Each pod gets new keys. Knowing its host key spares trusting whoever has its address.
        host_key, login_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
        name = await self._create(fleet, host_key, login_key, wanted)
        try:
            async with contextlib.AsyncExitStack() as stack:
                stack.callback(fleet.release, name)
                stage = "answer on SSH"
                try:
                    async with asyncio.timeout(self._boot_seconds):
                        connection = await self._connect(fleet, name, host_key, login_key)
                        bill = functools.partial(fleet.meter.bill, name)
                        machine = await stack.enter_async_context(
                            session(connection, name, "python", self._idle_seconds, bill)
                        )
                        stage = "download the models and start vLLM"
                        await self._check(machine)
                        if rental := fleet.meter.rentals.get(name):
                            rental.contacted = True
                        await machine.prepare(self._context)
                except TimeoutError:
                    raise InfraError(
                        f"{name} did not {stage} within backend.boot_minutes "
                        f"({self._options.boot_minutes:g}). Check backend.image, or allow longer."
                    ) from None
                if not self._tested:
                    await self_test(machine, self._context.models)
                    self._tested = True
                yield machine
        except InfraError:
            await fleet.gone(name)
            raise
        await fleet.gone(name)

    async def _create(
        self,
        fleet: Fleet,
        host_key: asyncssh.SSHKey,
        login_key: asyncssh.SSHKey,
        wanted: Callable[[], bool],
    ) -> str:
        files = {
            "AITAI_BOOT": Path(__file__).with_name("boot.py").read_bytes(),
            "AITAI_SWITCH": self._cloud.switch.read_bytes(),
            "AITAI_HOST_KEY": host_key.export_private_key(),
            "AITAI_LOGIN_KEY": login_key.export_public_key(),
        }
        env = {name: base64.b64encode(content).decode() for name, content in files.items()}
        env["AITAI_BOOT_SECONDS"] = str(self._boot_seconds)
        env["AITAI_SILENCE_SECONDS"] = str(self._idle_seconds)
        began, warned = time.monotonic(), False
        while wanted():
            try:
                return await fleet.create(COMMAND, env)
            except NoSupply as error:
                # Waiting is free, and so goes on for as long as other pods do the work.
                if any(rental.id for rental in fleet.meter.rentals.values()):
                    began = time.monotonic()
                elif (
                    waited := time.monotonic() - began
                ) > SUPPLY_WAIT_IN_BOOTS * self._boot_seconds:
                    raise AitaiError(
                        f"{self._cloud.name} had no pod to rent for {waited / 60:.0f} minutes "
                        f"({error}). Use --resume later. Or start a new run from this one's latest "
                        "checkpoint, with more backend.gpus or a higher backend.max_usd_per_hour."
                    ) from error
                if not warned:
                    log.warning("waiting for a GPU", reason=str(error))
                    warned = True
            await asyncio.sleep(6 * fleet.poll_seconds)
        raise Unwanted

    async def _connect(
        self, fleet: Fleet, name: str, host_key: asyncssh.SSHKey, login_key: asyncssh.SSHKey
    ) -> asyncssh.SSHClientConnection:
        # Pulling the image is the only stage that is given the whole of the boot time.
        trouble, since = "was never listed", time.monotonic()
        while time.monotonic() - since < fleet.grace_seconds:
            await asyncio.sleep(fleet.poll_seconds)
            if not (pod := fleet.listed.get(name)):
                continue
            if pod.usd_per_hour > self._options.max_usd_per_hour:
                raise InfraError(
                    f"{name} costs ${pod.usd_per_hour:.2f} an hour, over backend.max_usd_per_hour."
                )
            if pod.stopped:
                raise InfraError(f"{name} was stopped before it had started.")
            if not pod.started:
                trouble, since = "left the listing", time.monotonic()
            elif not pod.ssh:
                trouble = "has no public address"
            else:
                try:
                    return await asyncssh.connect(
                        *pod.ssh,
                        username="root",
                        client_keys=[login_key],
                        known_hosts=([host_key.convert_to_public()], [], []),
                        config=None,
                        agent_path=None,
                        connect_timeout=30,
                    )
                except (OSError, asyncssh.Error) as error:
                    trouble = f"refuses SSH ({str(error) or 'no answer'})"
        raise InfraError(f"{name} {trouble}.")

    async def _check(self, machine: SshMachine) -> None:
        if not (await machine.survey()).watched:
            # Once a pod has passed, one that does not is on an odd host, and can be replaced.
            raise (InfraError if self._tested else AitaiError)(
                f"{machine.name} has no key with which to end itself, should the orchestrator die. "
                "Check backend.image, or run again to be given another host."
            )
