"""The file system that bubblewrap shows to a job."""

import asyncio
import contextlib
import functools
import io
import tempfile
import zipfile
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

import attrs

from aitai import SandboxLimits
from aitai_sandboxes.launch import GUARD, guarded
from aitai_sandboxes.view import view

JOB = Path("/job")
OWN = Path("/sandbox")
METADATA = ".dist-info"


@attrs.frozen
class Layout:
    mounts: Mapping[Path, Path]
    """Each path inside, parents first, and the real one to show there, read-only."""
    command: list[str]


@contextlib.asynccontextmanager
async def layout(program: Path, folder: Path, limits: SandboxLimits) -> AsyncIterator[Layout]:
    seen = await asyncio.to_thread(view)
    guard, inner, packages = OWN / GUARD.name, OWN / "program" / program.name, OWN / "packages"
    code = {name: path for name, path in seen.packages.items() if not name.endswith(METADATA)}
    with tempfile.TemporaryDirectory(prefix="aitai-sandbox-") as scratch:
        (empty := Path(scratch, "empty")).mkdir(0o700)
        (metadata := Path(scratch, "metadata.zip")).write_bytes(await asyncio.to_thread(_metadata))
        metadata.chmod(0o644)
        mounts = {each: empty for root in seen.roots for each in seen.hidden_in(root)}
        mounts |= {root: root for root in seen.roots}
        mounts |= {JOB: folder, guard: GUARD, inner: program, OWN / "packages.zip": metadata}
        mounts = {inside: real.resolve() for inside, real in mounts.items()}
        mounts |= {packages / name: path for name, path in code.items()}
        yield Layout(dict(sorted(mounts.items())), guarded(guard, inner, JOB, packages, limits))


@functools.cache
def _metadata() -> bytes:
    """That of all packages, in one archive: each mount takes bubblewrap longer than the last."""
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, path in view().packages.items():
            for each in filter(Path.is_file, path.iterdir()) if name.endswith(METADATA) else ():
                archive.writestr(f"{name}/{each.name}", each.read_bytes())
    return data.getvalue()
