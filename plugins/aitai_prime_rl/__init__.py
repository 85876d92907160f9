"""Trains jobs with prime-rl, on your own GPU machines or on rented ones.

The names below are public. To add a cloud, implement `Cloud` and pass it to `rented_backend`.
"""

import asyncio
import shutil
from collections.abc import AsyncIterator, Callable, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import attrs

from aitai import Backend, Check, Plugin, hookimpl
from aitai_prime_rl.cloud import Cloud, Offer, Pod, Refused
from aitai_prime_rl.options import PrimeRlOptions, RentalOptions, SshOptions

if TYPE_CHECKING:
    from aitai_prime_rl.hosts import HostsBackend

__all__ = ["Cloud", "Offer", "Pod", "Refused", "RentalOptions", "rental_checks", "rented_backend"]


def rented_backend(cloud: Cloud, options: RentalOptions) -> Backend:
    """A paid backend that trains jobs on a pool of the cloud's pods. It needs asyncssh."""
    from aitai_prime_rl.rental.backend import RentedBackend

    return RentedBackend(cloud, options)


async def rental_checks(cloud: Cloud, options: RentalOptions) -> AsyncIterator[Check]:
    """For a cloud plugin's `doctor`: each GPU type's price, or why it would be passed over."""
    from aitai_prime_rl.rental.preflight import gpu_checks

    for check in await asyncio.to_thread(list, gpu_checks(cloud, options)):
        yield check


def _here(options: PrimeRlOptions) -> "HostsBackend":
    from aitai_prime_rl import hosts, this_machine

    names = this_machine.hosts(options.gpus)
    return hosts.HostsBackend(names, options.python, this_machine.link_to)


def _over_ssh(options: SshOptions) -> "HostsBackend":
    from aitai_prime_rl import hosts, ssh

    return hosts.HostsBackend(options.hosts, options.python, ssh.link_to)


def _doctor(create: Callable[[Any], "HostsBackend"]) -> Callable[[Any], AsyncIterator[Check]]:
    async def doctor(options: Any) -> AsyncIterator[Check]:
        for check in await create(options).checks():
            yield check

    return doctor


def _no_gpu() -> str | None:
    missing = "It needs an NVIDIA GPU and its driver, and nvidia-smi is not on the PATH."
    return None if shutil.which("nvidia-smi") else missing


def _no_asyncssh() -> str | None:
    missing = 'It needs asyncssh. In the checkout, run: pip install ".[ssh]"'
    return None if find_spec("asyncssh") else missing


@hookimpl
def aitai_gpu_backends() -> Sequence[Plugin[Backend]]:
    return [
        Plugin(
            "prime-rl",
            "prime-rl on this machine's GPUs.",
            _here,
            options=PrimeRlOptions,
            unavailable=_no_gpu,
            doctor=_doctor(_here),
            resumable=tuple(attrs.fields_dict(PrimeRlOptions)),
            job_tables=("sft", "trainer.scheduler"),
        ),
        Plugin(
            "ssh",
            "prime-rl on GPU machines of your own.",
            _over_ssh,
            options=SshOptions,
            unavailable=_no_asyncssh,
            doctor=_doctor(_over_ssh),
            resumable=tuple(attrs.fields_dict(SshOptions)),
            job_tables=("sft", "trainer.scheduler"),
        ),
    ]
