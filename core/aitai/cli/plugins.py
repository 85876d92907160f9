"""`aitai plugins` and `aitai plugin new`."""

import shlex
from pathlib import Path

import click
import structlog

from aitai.cli import scaffold
from aitai.cli.shared import json_option, print_json, print_table
from aitai.errors import ConfigError
from aitai.job.files import encoded, write_folder
from aitai.registry import installed
from aitai.store.folders import require_empty

log = structlog.get_logger()


@click.command()
@json_option
def plugins(as_json: bool) -> None:
    """List the installed plugins, and whether each can run here."""
    rows, lines = [], []
    for kind, offered in installed().plugins.items():
        for name, plugin in offered.items():
            try:
                reason = plugin.unavailable()
            except Exception as error:
                reason = f"Its check failed: {error!r}."
            origin = installed().origin(plugin)
            row = {"kind": kind, "name": name, "package": origin.package, "version": origin.version}
            rows.append({**row, "available": not reason, "reason": reason})
            verdict = f"no: {reason}" if reason else "yes"
            lines.append([kind, name, f"{origin.package} {origin.version}", verdict])
    for fault in installed().faults:
        log.warning(fault)
    if as_json:
        print_json(rows)
    else:
        print_table(["kind", "name", "package", "available"], lines)


@click.group()
def plugin() -> None:
    """Start a plugin of your own."""


@plugin.command()
@click.argument("folder", metavar="NAME", type=click.Path(path_type=Path))
@click.option("--kind", required=True, type=click.Choice(list(scaffold.ARGUMENTS)))
@json_option
def new(folder: Path, kind: str, as_json: bool) -> None:
    """Write a package with a working plugin and its contract test."""
    files = scaffold.package(folder.name, kind)
    if folder.name in installed().plugins[kind]:  # type: ignore[index]
        raise ConfigError(f"There is a {kind} named {folder.name} already. Give another name.")
    require_empty(folder)
    write_folder(folder, encoded(files))
    if as_json:
        print_json({"path": folder, "files": sorted(files)})
    else:
        path = shlex.quote(str(folder))
        click.echo(f"Wrote {', '.join(files)}. Next:\n  pip install -e {path}\n  pytest {path}")
