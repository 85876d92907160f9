"""`aitai doctor`: finds what would stop a run, before it starts."""

import click

from aitai import hookimpl
from aitai_doctor.doctor import doctor


@hookimpl
def aitai_commands() -> list[click.Command]:
    return [doctor]
