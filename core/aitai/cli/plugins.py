"""`aitai plugins`."""

import click
import structlog

from aitai.cli.shared import json_option, print_json, print_table
from aitai.registry import installed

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
