"""The file system of an executor that has a root of its own."""

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

import attrs

from aitai import SandboxLimits
from aitai_sandboxes.launch import GUARD, guarded
from aitai_sandboxes.view import view

JOB = Path("/job")
OWN = Path("/sandbox")


@attrs.frozen
class Layout:
    mounts: Mapping[Path, Path]
    """Each path inside, parents first, and the real one to show there, read-only."""
    command: list[str]


@contextlib.asynccontextmanager
async def layout(program: Path, folder: Path, limits: SandboxLimits) -> AsyncIterator[Layout]:
    seen = await asyncio.to_thread(view)
    guard, inner, packages = OWN / GUARD.name, OWN / "program" / program.name, OWN / "packages"
    # A folder covers what is hidden, as Podman fills a tmpfs with whatever lies beneath it.
    with tempfile.TemporaryDirectory(prefix="aitai-sandbox-") as empty:
        mounts = {each: Path(empty) for root in seen.roots for each in seen.hidden_in(root)}
        mounts |= {root: root for root in seen.roots}
        mounts |= {packages / name: path for name, path in seen.packages.items()}
        mounts |= {JOB: folder, guard: GUARD, inner: program}
        yield Layout(
            {inside: mounts[inside].resolve() for inside in sorted(mounts)},
            guarded(guard, inner, JOB, packages, limits),
        )
