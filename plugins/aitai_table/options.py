"""The options that `aitai train` and `aitai predict` share."""

from pathlib import Path

import click

PATH = click.Path(path_type=Path)
encoding_option = click.option(
    "--encoding", metavar="NAME", help="Encoding of a text file.  [default: detected]"
)
sheet_option = click.option(
    "--sheet", metavar="NAME", help="Sheet of a workbook.  [default: the one with the columns]"
)
