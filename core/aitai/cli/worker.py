"""`aitai worker`."""

from pathlib import Path

import click

from aitai.blocking import block_on
from aitai.errors import ConfigError
from aitai.remote import wire
from aitai.remote.worker import Worker
from aitai.store.folders import require_empty


@click.command()
@click.argument("request", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--out", required=True, type=click.Path(path_type=Path), help="The result's folder.")
def worker(request: Path, out: Path) -> None:
    """Train a job or answer prompts, as a backend's request folder says."""

    async def serve() -> None:
        async with Worker() as it:
            await it.serve(request.absolute(), out.absolute())

    if not (file := wire.path(request, wire.Request)).is_file():
        raise ConfigError(f"There is no {file}. To train a job's own folder, use `aitai job run`.")
    require_empty(out)
    block_on(serve())
    wire.read(out, wire.Result).raise_fault()
