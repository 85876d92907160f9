"""Trains jobs with prime-rl, on rented Runpod pods or on machines reached over SSH."""

import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager

import click

from aitai import Backend, Plugin, hookimpl
from aitai_runpod.commands import pods
from aitai_runpod.extras import missing
from aitai_runpod.options import RunpodOptions, SshOptions


def _quietly() -> AbstractContextManager[object]:
    """asyncssh's import warns of old ciphers, which a user can do nothing about."""
    return warnings.catch_warnings(action="ignore")


def _runpod(options: RunpodOptions) -> Backend:
    with _quietly():
        from aitai_runpod.rented import RunpodBackend

    return RunpodBackend(options)


def _ssh(options: SshOptions) -> Backend:
    with _quietly():
        from aitai_runpod.hosts import SshBackend

    return SshBackend(options)


@hookimpl
def aitai_gpu_backends() -> Sequence[Plugin[Backend]]:
    return [
        Plugin(
            "runpod",
            "prime-rl on a pool of rented Runpod GPUs.",
            _runpod,
            options=RunpodOptions,
            unavailable=lambda: missing("runpod"),
        ),
        Plugin(
            "ssh",
            "prime-rl on GPU machines of your own.",
            _ssh,
            options=SshOptions,
            unavailable=lambda: missing("ssh"),
        ),
    ]


@hookimpl
def aitai_commands() -> Sequence[click.Command]:
    return [pods]
