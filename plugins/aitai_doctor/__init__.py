"""Finds what would stop a run: `aitai doctor`, `aitai smoke`, and the contract suites."""

from collections.abc import AsyncIterator
from typing import Any

import click

from aitai import Check, hookimpl
from aitai_doctor import contracts
from aitai_doctor.doctor import doctor
from aitai_doctor.smoke import smoke


@hookimpl
def aitai_commands() -> list[click.Command]:
    return [doctor, smoke]


@hookimpl
def aitai_checks(kind: str, subject: Any) -> AsyncIterator[Check]:
    return contracts.checks(kind, subject)
