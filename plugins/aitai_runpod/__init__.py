"""Trains jobs with prime-rl on rented Runpod pods."""

from collections.abc import AsyncIterator, Sequence

import attrs
import click

from aitai import Backend, Check, Plugin, hookimpl
from aitai_prime_rl import rental_checks, rented_backend
from aitai_runpod import leftovers
from aitai_runpod.commands import pods
from aitai_runpod.options import RunpodOptions, unavailable


def _create(options: RunpodOptions) -> Backend:
    from aitai_runpod.account import Account

    return rented_backend(Account(options), options)


def _doctor(options: RunpodOptions) -> AsyncIterator[Check]:
    from aitai_runpod.account import Account

    return rental_checks(Account(options), options)


@hookimpl
def aitai_gpu_backends() -> Sequence[Plugin[Backend]]:
    return [
        Plugin(
            "runpod",
            "prime-rl on a pool of rented Runpod GPUs.",
            _create,
            options=RunpodOptions,
            unavailable=unavailable,
            doctor=_doctor,
            resumable=[each for each in attrs.fields_dict(RunpodOptions) if each != "image"],
            job_tables=("sft", "trainer.scheduler"),
        )
    ]


@hookimpl
def aitai_commands() -> Sequence[click.Command]:
    return [pods]


@hookimpl
def aitai_notices(command: str) -> Sequence[str]:
    found = command != pods.name and leftovers.notice()
    return [found] if found else []
