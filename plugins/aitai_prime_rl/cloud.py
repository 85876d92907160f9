"""What a cloud must offer for aitai to rent GPU containers, called pods, from it."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

import attrs

from aitai import InfraError
from aitai_prime_rl.renters import RenterState, renter_state

_POD_NAME = re.compile(r"aitai-(?P<run>[a-z0-9]+)-(?P<renter>[0-9a-f]{8})(-[0-9]+)?")
"""The name of every pod that aitai rents. A pod with any other name is never touched."""


def renter_of(name: str) -> RenterState:
    """The state of the process that rented the pod of this name."""
    found = _POD_NAME.fullmatch(name)
    return renter_state(found["renter"]) if found else "unknown"


class Refused(InfraError):
    """The cloud answered, and said no. After any other `InfraError`, the call may have worked."""


@attrs.frozen(kw_only=True)
class Pod:
    id: str
    name: str
    status: str
    """The cloud's own word, shown to the user."""
    gpu: str | None
    usd_per_hour: float
    started: bool
    """Whether the image has been pulled and the container is running."""
    stopped: bool
    ssh: tuple[str, int] | None
    """The public address of the container's port 22."""

    @property
    def run(self) -> str | None:
        """The id of the run that rented the pod, if aitai did."""
        name = _POD_NAME.fullmatch(self.name)
        return name["run"] if name else None

    @property
    def renter(self) -> RenterState:
        return renter_of(self.name)

    @property
    def is_abandoned(self) -> bool:
        """Whether it is certain that no run is using it."""
        return self.renter == "dead" or (self.renter == "unknown" and self.stopped)


@attrs.frozen
class Offer:
    usd_per_hour: float | None
    """The price of one pod with its disk, or None if the GPU type is not on offer."""
    in_stock: bool


class Cloud(Protocol):
    """One account with a cloud. Its methods block, and are called from several threads.

    A passing fault is an `InfraError`. Any other `AitaiError`, such as a bad key, stops the run.
    """

    name: str
    switch: Path
    """A Python script that runs in the pod, with only the standard library and no account key.

    With the argument `end` it ends that pod, and with `check` it tests the means to do so. If it
    fails, it says why on standard error and exits with a status other than 0.
    """

    def gpu_types(self) -> Sequence[str]: ...

    def offer(self, gpu: str) -> Offer: ...

    def balance(self) -> float | None:
        """The account's credit in dollars, or None if the cloud does not tell."""

    def pods(self) -> Sequence[Pod]:
        """Every pod of the account that has not been terminated."""

    def create(self, name: str, gpu: str, image: str, command: str, env: Mapping[str, str]) -> str:
        """Start a pod that runs `command` in `image` with port 22 open, and return its id."""

    def log(self, pod: str) -> str:
        """The last lines that the pod's host and its container wrote, or "" if none are kept."""

    def terminate(self, pod: str) -> None: ...
