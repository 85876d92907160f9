"""The executor that needs no root, no system package and no user namespace."""

import asyncio
import contextlib
import json
import mimetypes
import sys
import tempfile
from asyncio.subprocess import Process
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import psutil

from aitai import SandboxLimits
from aitai_sandboxes.launch import GUARD, guarded, spawn, unguardable
from aitai_sandboxes.view import View, view

SHARED = ("9p", "drvfs", "fakeowner")
"""The file systems of a Windows drive in WSL, and of Docker Desktop's bind mounts."""


def unavailable() -> str | None:
    if reason := unguardable():
        return reason
    from aitai_sandboxes import guard

    try:
        guard.call("syscall", guard.LANDLOCK_CREATE_RULESET, 0, 0, 1)
    except OSError:
        return "It needs Linux 5.13 or newer, with Landlock among the kernel's lsm= modules."
    own = [GUARD.resolve(), Path(sys.prefix).resolve()]
    for drive in (each for each in psutil.disk_partitions(all=True) if each.fstype in SHARED):
        if any(each.is_relative_to(drive.mountpoint) for each in own):
            return (
                f"It does not work on {drive.mountpoint}, which another system shares with this "
                "one. Move aitai and its .venv to Linux's own disk, such as your home folder."
            )
    return None


class Landlock:
    @contextlib.asynccontextmanager
    async def start(
        self, program: Path, folder: Path, limits: SandboxLimits
    ) -> AsyncIterator[Process]:
        seen = await asyncio.to_thread(view)
        program, folder = program.resolve(), folder.resolve()
        with tempfile.TemporaryDirectory(prefix="aitai-sandbox-") as scratch:
            # Through links, a package that is not allowed is missing, as optional imports
            # expect, rather than present and unreadable.
            packages, rules = Path(scratch, "packages"), Path(scratch, "rules.json")
            (packages / "__pycache__").mkdir(parents=True)
            for name, path in seen.packages.items():
                (packages / name).symlink_to(path)
            files = [program, folder, packages, *seen.packages.values()]
            files += [each for root in seen.roots for each in _around_hidden(root.resolve(), seen)]
            # verifiers' imports read these if they exist, and Landlock cannot hide that they do.
            files += [each for each in map(Path, mimetypes.knownfiles) if each.is_file()]
            standard_library = Path(json.__file__).parents[1]
            rules.write_text(json.dumps([files, [standard_library]], default=str))
            command = [*guarded(GUARD, program, folder, packages, limits), str(rules)]
            async with spawn(command) as process:
                yield process


def _around_hidden(path: Path, seen: View) -> Iterator[Path]:
    """Landlock only grants, so a folder with something hidden in it is granted piece by piece."""
    if path.is_symlink() or path in seen.hidden:
        return
    if any(str(each).startswith(f"{path}/") for each in seen.hidden):
        for child in path.iterdir():
            yield from _around_hidden(child, seen)
    else:
        yield path
