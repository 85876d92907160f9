"""`aitai mcp`."""

import json
from pathlib import Path

import click

from aitai import Level, block_on, cli

PATH = click.Path(path_type=Path)


@click.command()
@click.option("--family", required=True, help="Family to take the task from.")
@cli.seed_option
@cli.level_option
@cli.kind_option
@click.option(
    "--out", type=PATH, metavar="RUN", help="Folder of the run.  [default: runs/mcp/TIME]"
)
@click.option("--config", type=PATH, help="Run config to take the backend and the limits from.")
@cli.set_option
def mcp(
    family: str,
    seed: int,
    level: Level | None,
    kinds: tuple[str, ...],
    out: Path | None,
    config: Path | None,
    settings: tuple[str, ...],
) -> None:
    """Offer one episode to an MCP client, on standard input and output.

    Started again with the same --out, it goes on with that episode.
    """
    from aitai_mcp.stdio import StdioEpisode

    settings += (f"tasks.train={json.dumps([family], ensure_ascii=False)}", f"seed={seed}")
    settings += cli.task_settings(level, kinds)
    block_on(StdioEpisode(out or cli.new_folder(Path("runs/mcp")), config, settings).serve())
