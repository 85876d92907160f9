"""Trains jobs with prime-rl, on your own GPU machines or on rented ones.

The names below are public. To add a cloud, implement `Cloud` and pass it to `rented_backend`.
"""

import warnings
from collections.abc import Sequence
from importlib.util import find_spec

from aitai import Backend, Plugin, hookimpl
from aitai_prime_rl.cloud import Cloud, Offer, Pod, Refused
from aitai_prime_rl.options import RentalOptions, SshOptions

__all__ = ["Cloud", "Offer", "Pod", "Refused", "RentalOptions", "rented_backend"]


def rented_backend(cloud: Cloud, options: RentalOptions) -> Backend:
    """A paid backend that trains jobs on a pool of the cloud's pods. It needs asyncssh."""
    # asyncssh's import warns of old ciphers, which a user can do nothing about.
    with warnings.catch_warnings(action="ignore"):
        from aitai_prime_rl.rental.backend import RentedBackend

    return RentedBackend(cloud, options)


def _ssh(options: SshOptions) -> Backend:
    with warnings.catch_warnings(action="ignore"):
        from aitai_prime_rl.hosts import SshBackend

    return SshBackend(options)


def _ssh_unavailable() -> str | None:
    missing = 'It needs asyncssh. In the checkout, run: pip install ".[ssh]"'
    return None if find_spec("asyncssh") else missing


@hookimpl
def aitai_gpu_backends() -> Sequence[Plugin[Backend]]:
    description = "prime-rl on GPU machines of your own."
    return [Plugin("ssh", description, _ssh, options=SshOptions, unavailable=_ssh_unavailable)]
