"""A sandbox for a whole program, such as a coding agent, made by bubblewrap.

Unlike job code, the program may start processes and write to its workspace. It has the system's
programs, a network with nothing on it, and no sight of aitai, its plugins or the user's files.
"""

import asyncio
import contextlib
import functools
import importlib.util
import shlex
import shutil
import subprocess
import tempfile
from asyncio.subprocess import Process
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from importlib.metadata import entry_points
from pathlib import Path

import attrs
import platformdirs

from aitai import ConfigError
from aitai_sandboxes.launch import spawn, unguardable
from aitai_sandboxes.usage import kill_above
from aitai_sandboxes.view import PYTHON, view

WORKSPACE, OWN = Path("/workspace"), Path("/sandbox")
SYSTEM = [
    *["/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/libexec", "/usr/share", "/usr/include"],
    *["/usr/local/bin", "/usr/local/share", "/etc/alternatives", "/etc/hosts", "/etc/passwd"],
    *["/etc/ssl/certs", "/etc/pki/tls/certs", "/etc/pki/ca-trust"],
]
ISOLATION = ["--unshare-all", "--unshare-user", "--uid", "1000", "--cap-drop", "ALL"]
ISOLATION += ["--die-with-parent"]
DEVICES = ["--proc", "/proc", "--dev", "/dev"]
TEMPORARY = {"/tmp": "tmp", "/home/agent": "home", "/dev/shm": "shm"}


@functools.cache
def no_program_sandbox() -> str | None:
    """Why `start_program` cannot work on this machine, and how to fix that."""
    if reason := unguardable():
        return reason
    if not shutil.which("bwrap"):
        return "It needs bubblewrap. Install it: `apt install bubblewrap`."
    trial = ["bwrap", *ISOLATION, "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    done = subprocess.run(trial, capture_output=True, text=True, check=False)
    return f"It needs user namespaces. {done.stderr.strip()}" if done.returncode else None


@contextlib.asynccontextmanager
async def start_program(
    command: Sequence[str],
    workspace: Path,
    *,
    readable: Mapping[Path, Path],
    private: Sequence[Path],
    environment: Mapping[str, str],
    memory_mb: int,
    disk_mb: int,
) -> AsyncIterator[tuple[Process, asyncio.Task[str]]]:
    """Run `command` in `workspace`. Leaving the context ends it and all that it started.

    `readable` gives further paths inside, each with the real one to show there. One that would show
    aitai's code, its key or anything `private` is refused. `/sandbox/aitai-python` is a Python with
    the packages that job code may import. The task that comes with the process kills it if it
    passes a limit, and only then is done, with that limit in words.
    """
    seen = await asyncio.to_thread(view)
    secret = [*_own_folders(), *(each.resolve() for each in private)]
    for real in map(Path.resolve, readable.values()):
        for each in secret:
            if real.is_relative_to(each) or each.is_relative_to(real):
                raise ConfigError(f"The agent may not read {real}: it would see into {each}.")
    with tempfile.TemporaryDirectory(prefix="aitai-sandbox-") as scratch:
        (empty := Path(scratch, "empty")).mkdir()
        python = f'PYTHONPATH={OWN}/packages exec {shlex.quote(str(PYTHON))} -SB "$@"'
        Path(scratch, "python").write_text(f"#!/bin/sh\n{python}\n")
        Path(scratch, "python").chmod(0o755)
        roots = [*seen.roots, *filter(Path.exists, map(Path, SYSTEM))]
        covered = attrs.evolve(seen, hidden=(*seen.hidden, *filter(Path.is_dir, secret)))
        mounts = {each: empty for root in roots for each in covered.hidden_in(root)}
        mounts |= {root: root for root in roots} | dict(readable)
        mounts |= {OWN / "packages" / name: path for name, path in seen.packages.items()}
        mounts[OWN / "aitai-python"] = Path(scratch, "python")
        arguments = [shutil.which("bwrap") or "bwrap", *ISOLATION, *DEVICES]
        for place, name in TEMPORARY.items():
            Path(scratch, name).mkdir()
            arguments += ["--bind", str(Path(scratch, name)), place]
        for inside in sorted(mounts):
            arguments += ["--ro-bind", str(mounts[inside].resolve()), str(inside)]
        arguments += ["--bind", str(workspace), str(WORKSPACE), "--chdir", str(WORKSPACE)]
        path = [OWN, *(bin for each in readable for bin in (each / "bin", each))]
        search = ":".join([*map(str, path), "/usr/local/bin:/usr/bin:/bin"])
        usual = {"HOME": "/home/agent", "LANG": "C.UTF-8", "PATH": search}
        arguments += ["--remount-ro", "/dev", "--remount-ro", "/", "--", *command]
        async with spawn(arguments, usual | dict(environment)) as process:
            folders = [workspace, Path(scratch)]
            watching = asyncio.create_task(kill_above(process, folders, memory_mb, disk_mb))
            try:
                yield process, watching
            finally:
                watching.cancel()


def _own_folders() -> Iterator[Path]:
    """The code of aitai and of every plugin, a checkout's history, and the hidden items' key."""
    yield platformdirs.user_state_path("aitai").resolve()
    for name in {"aitai", *(each.module.partition(".")[0] for each in entry_points(group="aitai"))}:
        if (spec := importlib.util.find_spec(name)) and spec.origin:
            source = Path(spec.origin).resolve()
            yield source.parent if spec.submodule_search_locations else source
            yield from (each / ".git" for each in source.parents[:3] if (each / ".git").exists())
