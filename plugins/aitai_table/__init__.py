"""`aitai train`: a small model for the user's own table."""

import click

from aitai import hookimpl


@hookimpl
def aitai_commands() -> list[click.Command]:
    from aitai_table.command import train

    return [train]
