"""An executor that starts a Podman or Docker container for each job, and mounts nothing in it."""

import asyncio
import contextlib
import io
import os
import secrets
import zipfile
from asyncio.subprocess import Process
from collections.abc import AsyncIterator
from pathlib import Path, PurePosixPath

import attrs
import click

from aitai import AitaiError, SandboxLimits
from aitai_sandboxes.engine import Engine, image, running_engine
from aitai_sandboxes.launch import ENVIRONMENT, GUARD, guard_limits, lifeline, spawn

# Both engines pass these on unasked, and a proxy's address may hold a password.
PROXIES = [f"{each}_proxy" for each in ("http", "https", "ftp", "all", "no")]
NOBODY = 65534
OWN = PurePosixPath("/sandbox")

UNPACK = """
import io, os, runpy, sys, sysconfig, zipfile
size, own, program, *limits = sys.argv[1:]
archive = io.BytesIO()
while (left := int(size) - archive.tell()) and archive.write(os.read(0, left)): pass
zipfile.ZipFile(archive).extractall(own)
archive.close()
packages = sysconfig.get_path("purelib")
runpy.run_path(f"{own}/guard.py")["main"](program, f"{own}/job", packages, *limits)
"""
"""Runs first in the container. It reads no further than the archive: the rest is the program's."""

SHELL = ("/bin/sh", "-c")
HOLD = 'read -r _ && exec "$@"'
"""Starts the engine's client only once its container is sure to be removed."""
REMOVE = """
for _ in $(seq 1200); do ! "$0" container inspect "$1" && kill -0 "$2" && sleep 0.05 || break; done
"$0" rm --force "$1"
"""
"""Waits until the engine knows the container, or the client has ended, and removes the container.

Only then may the client be killed. If it dies while it starts a container, the engine has no record
of the processes so far, and they stay for good.
"""


def unavailable() -> str | None:
    try:
        running_engine()
    except AitaiError as error:
        return str(error)
    return None


def create() -> "Container":
    engine = running_engine()
    return Container(engine, image(engine))


@attrs.frozen
class Container:
    engine: Engine
    image: str

    @contextlib.asynccontextmanager
    async def start(
        self, program: Path, folder: Path, limits: SandboxLimits
    ) -> AsyncIterator[Process]:
        name = f"aitai-{secrets.token_hex(8)}"
        archive = await asyncio.to_thread(_archive, program, folder)
        command = [*self.engine.command, "run", f"--name={name}", *self._flags(limits), self.image]
        command += ["python", "-SPBc", UNPACK, str(len(archive)), str(OWN)]
        command += [str(OWN / "program" / program.name), *guard_limits(limits)]
        async with (
            spawn([*SHELL, HOLD, "sh", *command], os.environ) as client,
            lifeline([*SHELL, REMOVE, self.engine.command[0], name, str(client.pid)]),
        ):
            assert client.stdin
            client.stdin.write(b"\n" + archive)
            yield client

    def _flags(self, limits: SandboxLimits) -> list[str]:
        """The guard sets no-new-privileges. Asked of snap's Docker, that stops every program."""
        environment = ENVIRONMENT | dict.fromkeys([*PROXIES, *map(str.upper, PROXIES)], "")
        flags = [
            *("--interactive", "--pull=never", "--log-driver=none", "--stop-timeout=0"),
            # While its output is unread a container cannot be removed, so the engine does it later.
            "--rm",
            *("--network=none", "--read-only", "--cap-drop=ALL", f"--user={NOBODY}:{NOBODY}"),
            f"--tmpfs={OWN}:mode=1777",
            # The engines' defaults are above what a machine that is itself confined may grant.
            *("--ulimit=nofile=1024", "--ulimit=nproc=4096"),
            *(f"--env={key}={value}" for key, value in environment.items()),
        ]
        if self.engine.has_cgroups:
            # The runtime starts a few threads of its own before the program.
            flags += [f"--memory={limits.memory_mb}m", f"--pids-limit={limits.processes + 16}"]
        return flags


def _archive(program: Path, folder: Path) -> bytes:
    """Links are left out: they could lead to any file of this machine."""
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr(GUARD.name, GUARD.read_bytes())
        archive.writestr(f"program/{program.name}", program.read_bytes())
        archive.mkdir("job")
        for parent, _, names in os.walk(folder):
            for path in (Path(parent, name) for name in names):
                if path.is_file() and not path.is_symlink():
                    archive.writestr(f"job/{path.relative_to(folder)}", path.read_bytes())
    return data.getvalue()


@click.group("container")
def commands() -> None:
    """Set up the container sandbox."""


@commands.command()
def build() -> None:
    """Build the sandbox's image now, and not at its first use."""
    container = create()
    click.echo(f"{container.engine.name} has {container.image}.")
