"""One run's pods. Each is wanted by someone, or is being ended: there is no third state.

A pod is recorded before it is asked for, and the account's listing is the truth. One loop reads the
listing and ends every pod of the run that nobody holds, so failed boots, creates of unknown
outcome, a killed run's leftovers and failed terminations all go the same way. A copy of
the run has the same id, so a pod that another process may be using is not counted as the run's.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import structlog

from aitai import AitaiError, Context, InfraError
from aitai_prime_rl.cloud import Cloud, Offer, Pod, Refused, renter_of
from aitai_prime_rl.options import RentalOptions
from aitai_prime_rl.rental import supply
from aitai_prime_rl.rental.meter import Meter
from aitai_prime_rl.renters import new_renter

log = structlog.get_logger()

T = TypeVar("T")

CHARGE_SECONDS = 60
LOG_SECONDS = 30


class NoSupply(InfraError):
    """No pod was made, and nothing was spent."""


class Fleet:
    def __init__(
        self,
        cloud: Cloud,
        options: RentalOptions,
        context: Context,
        stop: Callable[[Exception], None],
    ) -> None:
        self._options, self._run, self._stop = options, context.run, stop
        self._cloud = cloud
        # Threads of its own, since a call can hang for 30 s and the core has few.
        self._threads = ThreadPoolExecutor(options.max_pods + 2, "cloud")
        self._living = contextlib.ExitStack()
        self._renter = self._living.enter_context(new_renter())
        self._others: set[str] = set()
        """Pods with the run's id that have been left to their own renter."""
        self._held: set[str] = set()
        self._creating: set[str] = set()
        self._asked: dict[str, float] = {}
        self._ended: set[str] = set()
        self._fallbacks: set[str] = set()
        self._watching: asyncio.Task[None] | None = None
        self._pricing = asyncio.Lock()
        self._offers: dict[str, Offer | str] = {}
        """Each GPU type's offer, or the reason for which a create has been refused since."""
        self._offer_expires: dict[str, float] = {}
        self.meter = Meter(context.folder, context.ledger)
        self.listed: dict[str, Pod] = {}
        self.poll_seconds = min(5.0, options.boot_minutes * 60 / 240)
        self.supply_seconds = 6 * self.poll_seconds
        """How long to wait before asking again for a GPU that could not be had."""
        self.grace_seconds = options.boot_minutes * 60 / 10
        """How long a new pod may be missing from the listing, or be up with no address."""

    def _ask(self, call: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads, call, *arguments)

    async def open(self) -> None:
        """Settle what a killed orchestrator left, and start to watch the account."""
        self._write_off([name for name in self.meter.rentals if renter_of(name) != "dead"])
        for tries_left in reversed(range(5)):
            try:
                await self._list()
                break
            except InfraError as error:
                if not tries_left:
                    raise AitaiError(f"The account's pods could not be listed. {error}") from error
                await asyncio.sleep(self.poll_seconds)
        self._write_off([name for name in self.meter.rentals if name not in self.listed])
        self._watching = asyncio.create_task(self._watch())

    def _write_off(self, names: Sequence[str]) -> None:
        """When these pods end themselves is not known, so charge the longest that they can run."""
        for name in names:
            rental, minutes = self.meter.rentals[name], self._options.idle_minutes
            minutes += 0 if rental.contacted else 2 * self._options.boot_minutes
            latest = rental.paid_until + CHARGE_SECONDS + minutes * 60
            self.meter.stop(name, min(time.time(), latest))

    async def create(self, image: str, command: str, env: Mapping[str, str]) -> str:
        """Ask for the best-liked GPU within the ceiling. The pod is held until `release`."""
        reasons = []
        for gpu in self._options.gpus:
            try:
                name = await self._create(gpu, await self._price(gpu), image, command, env)
            except InfraError as error:
                reasons.append(f"{gpu}: {error}")
                continue
            if reasons and gpu not in self._fallbacks:
                self._fallbacks.add(gpu)
                log.warning("renting a less liked GPU", gpu=gpu, reason="; ".join(reasons))
            return name
        raise NoSupply("; ".join(reasons))

    async def _price(self, gpu: str) -> float:
        """Everyone who waits for a pod shares one answer, which keeps within rate limits."""
        async with self._pricing:
            if time.monotonic() > self._offer_expires.get(gpu, -math.inf):
                self._offers[gpu] = await self._ask(self._cloud.offer, gpu)
                self._offer_expires[gpu] = time.monotonic() + self.supply_seconds
        if isinstance(offer := self._offers[gpu], str):
            raise Refused(offer)
        if (reason := supply.obstacle(offer, self._options)) or offer.usd_per_hour is None:
            raise Refused(f"it {reason}")
        return offer.usd_per_hour

    async def _create(
        self, gpu: str, price: float, image: str, command: str, env: Mapping[str, str]
    ) -> str:
        name = f"aitai-{self._run}-{self._renter}-{len(self._asked) + 1}"
        self._asked[name] = time.time()
        rental = self.meter.start(name, price, self._asked[name])
        self._held.add(name)
        self._creating.add(name)

        def settle(asking: asyncio.Future[str]) -> None:
            self._creating.discard(name)
            error = asking.exception()
            if not error:
                rental.id = asking.result()
                self.meter.save()
                log.info("pod rented", pod=name, gpu=gpu, usd_per_hour=round(price, 3))
            elif type(error) is InfraError:
                log.warning("pod may have been made", pod=name, error=str(error))
                self._asked[name] = time.time()
            else:
                self._offers[gpu] = str(error)
                self.meter.stop(name, ended=0)

        asking = self._ask(self._cloud.create, name, gpu, image, command, env)
        asking.add_done_callback(settle)
        try:
            # The request goes on though the caller be cancelled, and its outcome must be recorded.
            await asyncio.shield(asking)
        except BaseException as error:
            if type(error) is not InfraError:
                self._held.discard(name)
                raise
        return name

    async def log_of(self, name: str) -> str:
        """The end of a pod's log, or nothing if it cannot be had. It is lost with the pod."""
        if (rental := self.meter.rentals.get(name)) and rental.id:
            try:
                return await asyncio.wait_for(self._ask(self._cloud.log, rental.id), LOG_SECONDS)
            except (AitaiError, TimeoutError) as error:
                log.warning("could not fetch a pod's log", pod=name, error=str(error))
        return ""

    def release(self, name: str) -> None:
        self._held.discard(name)
        self.meter.bill(name, None)

    async def gone(self, name: str) -> None:
        """Wait until a released pod costs nothing, so that its successor keeps to `max_pods`."""
        while (rental := self.meter.rentals.get(name)) and rental.id:
            await asyncio.sleep(self.poll_seconds / 2)

    async def _list(self) -> None:
        pods = await self._ask(self._cloud.pods)
        self.listed = {pod.name: pod for pod in pods if pod.run == self._run and self._owns(pod)}
        for name, pod in self.listed.items():
            if name not in self.meter.rentals:
                if name in self._ended:
                    continue
                self.meter.start(name, pod.usd_per_hour, self._asked.get(name, time.time()))
            rental = self.meter.rentals[name]
            # A pod that has yet to start may be listed at no cost, and be billed all the same.
            floor = 0 if pod.started or pod.stopped else rental.usd_per_hour
            rental.id = pod.id
            self.meter.reprice(name, max(floor, pod.usd_per_hour))

    def _owns(self, pod: Pod) -> bool:
        if pod.name in self._asked or pod.name in self.listed or pod.is_abandoned:
            return True
        if pod.name not in self._others:
            self._others.add(pod.name)
            log.warning(
                "a copy of this run may be using a pod, so it is left alone; if none is, "
                f"end it with `aitai pods reap --run {self._run}`",
                pod=pod.name,
            )
        return False

    async def _watch(self) -> None:
        charged = time.monotonic()
        while True:
            try:
                await self._reconcile()
            except InfraError as error:
                log.warning("could not reconcile pods", error=str(error))
            except Exception as error:
                self._stop(error)
            if time.monotonic() - charged > min(CHARGE_SECONDS, 10 * self.poll_seconds):
                self.meter.tick()
                charged = time.monotonic()
            await asyncio.sleep(self.poll_seconds)

    async def _reconcile(self) -> None:
        fresh = False
        try:
            await self._list()
            fresh = True
        finally:
            # Pods of known id can be ended even when the listing fails.
            known = {name: each.id for name, each in self.meter.rentals.items()}
            known |= {name: pod.id for name, pod in self.listed.items()}
            unwanted = known.keys() - self._held - self._creating
            await asyncio.gather(*(self._end(name, known[name], fresh) for name in unwanted))

    async def _end(self, name: str, pod: str | None, fresh: bool) -> None:
        overdue = time.time() - self._asked.get(name, -math.inf) > self.grace_seconds
        seen = name in self.meter.rentals and self.meter.rentals[name].contacted
        absent = fresh and name not in self.listed and (overdue or seen)
        if pod is None:
            if absent:
                self.meter.stop(name, ended=0)
            return
        try:
            await self._ask(self._cloud.terminate, pod)
        except AitaiError as error:
            # A cloud may also refuse to end a pod that is gone already.
            if not absent:
                log.warning("could not end pod", pod=name, error=str(error))
                return
        if name not in self._ended:
            log.info("pod ended", pod=name)
        self._ended.add(name)
        self.meter.stop(name, time.time())

    async def close(self) -> None:
        """Return once a listing shows none of the run's pods, and no create is in doubt."""
        self._held.clear()
        deadline = time.monotonic() + self.grace_seconds + min(90, 20 * self.grace_seconds)
        try:
            if self._watching:
                self._watching.cancel()
                await asyncio.wait([self._watching])
            elif not self.meter.rentals:
                return
            while time.monotonic() < deadline:
                with contextlib.suppress(InfraError):
                    await self._reconcile()
                    if not (self.listed or self.meter.rentals):
                        return
                await asyncio.sleep(min(1, self.poll_seconds))
        except AitaiError as error:
            log.warning("could not reconcile pods", error=str(error))
        finally:
            self._threads.shutdown(wait=False)
            self._living.close()
        if left := sorted({*self.listed, *self.meter.rentals}):
            raise AitaiError(
                f"{self._cloud.name} did not confirm the end of {', '.join(left)}. They should end "
                f"themselves within minutes. Make sure with `aitai pods reap --run {self._run}`."
            )
