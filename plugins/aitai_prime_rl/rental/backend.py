"""A backend that trains on a pool of rented pods."""

import asyncio
import base64
import contextlib
import functools
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path

import attrs
import structlog

from aitai import (
    AitaiError,
    ConfigError,
    Context,
    GenerateRequest,
    InfraError,
    Quote,
    Speed,
    Trained,
    TrainRequest,
    Workload,
)
from aitai_prime_rl.cloud import Cloud
from aitai_prime_rl.machine import Machine
from aitai_prime_rl.options import RentalOptions
from aitai_prime_rl.pool import Pool, Unwanted
from aitai_prime_rl.rental import image, preflight, supply
from aitai_prime_rl.rental.fleet import Fleet, NoSupply
from aitai_prime_rl.rental.quote import quote
from aitai_prime_rl.selftest import self_test
from aitai_prime_rl.ssh import asyncssh, link_over

log = structlog.get_logger()

COMMAND = "bash -c 'printenv AITAI_BOOT | base64 -d | python -'"
SUPPLY_WAIT_IN_BOOTS = 3
LOG_LINES_IN_ERROR = 10


def _new_key() -> asyncssh.SSHKey:
    return asyncssh.generate_private_key("ssh-ed25519")


@attrs.frozen
class _Keys:
    """One pod's SSH keys. Knowing its host key spares trusting whoever has its address."""

    host: asyncssh.SSHKey = attrs.Factory(_new_key)
    login: asyncssh.SSHKey = attrs.Factory(_new_key)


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
        self._speeds: Mapping[str, Speed] = {}
        self._serving: dict[str, _Keys] = {}
        self._abandoned: str | None = None
        self._live: tuple[str, float] | None = None

    def quote(self, workload: Workload) -> Quote:
        return quote(self._cloud.name, self._options, workload, self._live)

    async def fetch_prices(self) -> None:
        try:
            self._live = await asyncio.to_thread(supply.first_choice, self._cloud, self._options)
        except ConfigError:
            # With no key there is no price to be had, and an estimate needs none.
            pass
        except AitaiError as error:
            log.warning("the estimate does not use today's price", error=str(error))
        else:
            if not self._live:
                log.warning("no GPU type can be rented now; `aitai doctor` says why")

    async def preflight(self, workload: Workload) -> Sequence[str]:
        return await asyncio.to_thread(
            preflight.problems, self._cloud, self._options, workload.models
        )

    async def open(self, context: Context) -> None:
        self._context = context
        self._image = await asyncio.to_thread(
            image.pinned_for_run, self._options.image, context.folder
        )
        log.info("image pinned", image=self._image)
        self._fleet = Fleet(self._cloud, self._options, context, self._pool.stop)
        await self._fleet.open()
        await self._pool.open()

    def speeds(self) -> Mapping[str, Speed]:
        return self._speeds

    async def train(self, request: TrainRequest) -> Trained:
        return await self._pool.train(request)

    async def generate(self, request: GenerateRequest) -> Sequence[str]:
        return await self._pool.generate(request)

    async def close(self) -> None:
        await self._pool.close()
        if fleet := self._fleet:
            self._fleet = None
            await fleet.close()

    async def test_shutdown(self) -> None:
        """Leave one pod without heartbeats, as a dead orchestrator would, and see it end itself.

        This takes `idle_minutes`. The backend must be open, and trains nothing afterwards.
        """
        fleet = self._fleet
        assert fleet
        async with contextlib.AsyncExitStack() as stack:
            if not self._serving:
                await stack.enter_async_context(self._rent(lambda: True))
            name, keys = next(iter(self._serving.items()))
            self._abandoned = name
        await self._pool.close()
        seconds = self._idle_seconds + fleet.grace_seconds
        try:
            deadline = time.monotonic() + seconds
            while (pod := fleet.listed.get(name)) and time.monotonic() < deadline:
                await asyncio.sleep(fleet.poll_seconds)
            if pod:
                cause = "It could only stop, and a stopped pod's disk may still be billed."
                if not pod.stopped:
                    async with await self._connect(fleet, name, keys) as connection:
                        cause = await _switch_failure(connection, name) or "It did not try to."
                raise AitaiError(f"{name} did not end itself within {seconds:.0f} s. {cause}")
        finally:
            fleet.release(name)

    @contextlib.asynccontextmanager
    async def _rent(self, wanted: Callable[[], bool]) -> AsyncIterator[Machine]:
        fleet = self._fleet
        assert fleet
        keys = _Keys()
        name = await self._create(fleet, keys, wanted)
        try:
            async with contextlib.AsyncExitStack() as stack:
                stack.callback(self._release, fleet, name)
                try:
                    machine = await self._boot(fleet, name, keys, stack)
                except AitaiError as error:
                    raise await _with_log(error, fleet, name) from None
                if not self._tested:
                    self._speeds = await self_test(machine, self._context.models)
                    self._tested = True
                self._serving[name] = keys
                yield machine
        except InfraError:
            await fleet.gone(name)
            raise
        if name != self._abandoned:
            await fleet.gone(name)

    def _release(self, fleet: Fleet, name: str) -> None:
        self._serving.pop(name, None)
        if name != self._abandoned:
            fleet.release(name)

    async def _boot(
        self, fleet: Fleet, name: str, keys: _Keys, stack: contextlib.AsyncExitStack
    ) -> Machine:
        stage = "answer on SSH"
        try:
            async with asyncio.timeout(self._boot_seconds):
                connection = await self._connect(fleet, name, keys)
                linking = link_over(connection, name, "python", self._idle_seconds)
                link = await stack.enter_async_context(linking)
                if cause := await _switch_failure(connection, name):
                    # Once a pod has passed, one that does not is on an odd host, and is replaced.
                    raise (InfraError if self._tested else AitaiError)(
                        f"{name} could not end itself if the orchestrator died, so it was not "
                        f"used. {cause} Check backend.image, or run again for another host."
                    )
                stage = "download the models and start vLLM"
                machine = Machine(link, functools.partial(fleet.meter.bill, name))
                await machine.survey()
                if rental := fleet.meter.rentals.get(name):
                    rental.contacted = True
                await machine.prepare(self._context)
                return machine
        except TimeoutError:
            raise InfraError(
                f"{name} did not {stage} within backend.boot_minutes "
                f"({self._options.boot_minutes:g}). Check backend.image, or allow longer."
            ) from None

    async def _create(self, fleet: Fleet, keys: _Keys, wanted: Callable[[], bool]) -> str:
        files = {
            "AITAI_BOOT": Path(__file__).with_name("boot.py").read_bytes(),
            "AITAI_SWITCH": self._cloud.switch.read_bytes(),
            "AITAI_HOST_KEY": keys.host.export_private_key(),
            "AITAI_LOGIN_KEY": keys.login.export_public_key(),
        }
        env = {name: base64.b64encode(content).decode() for name, content in files.items()}
        env["AITAI_BOOT_SECONDS"] = str(self._boot_seconds)
        env["AITAI_SILENCE_SECONDS"] = str(self._idle_seconds)
        began, warned = time.monotonic(), False
        while wanted():
            try:
                return await fleet.create(self._image, COMMAND, env)
            except NoSupply as error:
                # Waiting is free, and so goes on for as long as other pods do the work.
                if any(rental.id for rental in fleet.meter.rentals.values()):
                    began = time.monotonic()
                elif (
                    waited := time.monotonic() - began
                ) > SUPPLY_WAIT_IN_BOOTS * self._boot_seconds:
                    raise AitaiError(
                        f"{self._cloud.name} had no pod to rent for {waited / 60:.0f} minutes "
                        f"({error}). Use --resume later, or now with more backend.gpus or a higher "
                        "backend.max_usd_per_hour."
                    ) from error
                if not warned:
                    log.warning("waiting for a GPU", reason=str(error))
                    warned = True
            await asyncio.sleep(fleet.supply_seconds)
        raise Unwanted

    async def _connect(self, fleet: Fleet, name: str, keys: _Keys) -> asyncssh.SSHClientConnection:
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
                raise InfraError(f"{name} is in the state {pod.status}, and will not start.")
            if not pod.started:
                trouble, since = "left the listing", time.monotonic()
            elif not pod.ssh:
                trouble = "has no public address"
            if pod.ssh:
                try:
                    return await asyncssh.connect(
                        *pod.ssh,
                        username="root",
                        client_keys=[keys.login],
                        known_hosts=([keys.host.convert_to_public()], [], []),
                        config=None,
                        agent_path=None,
                        connect_timeout=30,
                    )
                except (OSError, asyncssh.Error) as error:
                    trouble = f"refuses SSH ({str(error) or 'no answer'})"
        raise InfraError(f"{name} {trouble}.")


async def _with_log(error: AitaiError, fleet: Fleet, name: str) -> AitaiError:
    """The same error, with the end of the pod's log. The run's own log gets all that came."""
    if not (text := await fleet.log_of(name)):
        return error
    log.debug("pod log", pod=name, text=text)
    lines = [line[:300] for line in text.splitlines()[-LOG_LINES_IN_ERROR:]]
    return type(error)("\n".join([str(error), "The pod's log ends:", *lines]))


async def _switch_failure(connection: asyncssh.SSHClientConnection, name: str) -> str | None:
    """Why the pod's script for ending itself last failed, if it did."""
    try:
        found = await connection.run('grep . "$AITAI_SWITCH_LOG"', timeout=60)
    except (OSError, asyncssh.Error) as error:
        raise InfraError(f"{name} would not run a command: {error}") from error
    return None if found.exit_status else str(found.stdout).strip()[-1000:]
