"""The contract of a `Cloud`, for use in any test runner."""

import contextlib
import secrets
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from aitai import AitaiError
from aitai_prime_rl.cloud import Cloud, Pod, Refused

T = TypeVar("T")

POLL_SECONDS = 0.2


def check_cloud(cloud: Cloud, *, gpu: str, image: str, seconds: float = 900) -> None:
    """Rents one pod and ends it, or raises AssertionError with the rule that was broken.

    `seconds` is how long the pod may take to start, and to go.
    """
    _require(gpu in cloud.gpu_types(), f"gpu_types must list {gpu}.")
    price = cloud.offer(gpu).usd_per_hour
    _require(price and price > 0, f"offer must give the price of {gpu}, not {price}.")
    _require(cloud.switch.is_file(), f"switch must be a script, and {cloud.switch} is no file.")
    name = f"aitai-contract-{secrets.token_hex(4)}"
    with contextlib.suppress(Refused):
        cloud.terminate(cloud.create(f"{name}-0", "no such GPU", image, "sleep 60", {}))
        _require(False, "create must raise Refused for a GPU type that does not exist.")

    def listed() -> Pod | None:
        return next((each for each in cloud.pods() if each.id == made), None)

    def until(find: Callable[[], T | None], rule: str) -> T:
        end = time.monotonic() + seconds
        while not (found := find()):
            _require(time.monotonic() < end, rule)
            time.sleep(POLL_SECONDS)
        return found

    made = cloud.create(name, gpu, image, f"sleep {2 * seconds:.0f}", {})
    try:
        pod = until(listed, "pods must list a pod under the id that create gave.")
        _require(pod.name == name, "pods must give a pod's name unchanged, or it is never reaped.")
        until(
            lambda: (it := listed()) and it.started and it.ssh and not it.stopped,
            "pods must come to show a pod as started, with the address of its port 22.",
        )
        billed = until(listed, "pods must go on listing a pod that runs.").usd_per_hour
        assert price
        _require(
            price / 2 <= billed <= 2 * price,
            f"A pod's usd_per_hour must be near its offer of {price:g}, not {billed:g}.",
        )
        _require(isinstance(cloud.log(made), str), "log must give text.")
        with ThreadPoolExecutor(4) as threads:
            lists = list(threads.map(lambda _: listed(), range(4)))
        _require(all(lists), "pods must work when it is called from several threads.")
    finally:
        cloud.terminate(made)
    until(lambda: not listed(), "After terminate, pods must no longer list the pod.")
    try:
        cloud.terminate(made)
    except Refused:
        pass
    except (AitaiError, LookupError) as error:
        _require(False, f"terminate of a pod that is gone may raise only Refused, not {error!r}.")


def _require(holds: object, rule: str) -> None:
    if not holds:
        raise AssertionError(rule)
