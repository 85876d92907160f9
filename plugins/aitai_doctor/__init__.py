"""`aitai doctor` and `aitai smoke`: find what would stop a run, before it starts."""

import click

from aitai import hookimpl
from aitai_doctor.doctor import doctor
from aitai_doctor.smoke import smoke


@hookimpl
def aitai_commands() -> list[click.Command]:
    return [doctor, smoke]
