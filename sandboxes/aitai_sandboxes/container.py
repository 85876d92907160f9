"""An executor that starts a Podman or Docker container for each job."""

import contextlib
import csv
import io
import os
import secrets
import shutil
import subprocess
import tempfile
from asyncio.subprocess import Process
from collections.abc import AsyncIterator
from pathlib import Path

import attrs
import click

from aitai import AitaiError, SandboxLimits
from aitai_sandboxes.launch import ENVIRONMENT, lifeline, spawn, unguardable
from aitai_sandboxes.mounts import layout

IMAGE = "localhost/aitai-sandbox"
CONTAINERFILE = Path(__file__).with_name("Containerfile")
INSTALL = "Install Podman (`apt install podman`) or Docker."
ANSWER_SECONDS = 10
# Both engines pass these on unasked, and a proxy's address may hold a password.
PROXIES = [f"{each}_proxy" for each in ("http", "https", "ftp", "all", "no")]

SHELL = ("/bin/sh", "-c")
HOLD = 'read -r _ && exec "$@"'
"""Starts the engine's client only once its container is sure to be removed."""
REMOVE = """
for _ in $(seq 1200); do [ ! -s "$2" ] && kill -0 "$3" && sleep 0.05 || break; done
"$0" rm --force "$1"
"""
"""Waits until the client has written the container's id, or has ended, and removes the container.

Only then may the client be killed. If it dies while it starts a container, the engine has no record
of the processes so far, and they stay for good.
"""


def engines() -> list[str]:
    return [path for name in ("podman", "docker") if (path := shutil.which(name))]


def engine_with_image() -> str:
    for engine in engines():
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            command = [engine, "image", "inspect", IMAGE]
            subprocess.run(command, capture_output=True, check=True, timeout=ANSWER_SECONDS)
            return engine
    build = "No running engine has its image. Build it: `aitai container build`."
    raise AitaiError(build if engines() else f"{INSTALL} Then run `aitai container build`.")


def unavailable() -> str | None:
    if reason := unguardable():
        return reason
    try:
        engine_with_image()
    except AitaiError as error:
        return str(error)
    return None


@attrs.frozen
class Container:
    engine: str

    @contextlib.asynccontextmanager
    async def start(
        self, program: Path, folder: Path, limits: SandboxLimits
    ) -> AsyncIterator[Process]:
        name = f"aitai-{secrets.token_hex(8)}"
        async with contextlib.AsyncExitStack() as stack:
            inside = await stack.enter_async_context(layout(program, folder, limits))
            made = f"{stack.enter_context(tempfile.TemporaryDirectory(prefix='aitai-'))}/id"
            command = [self.engine, "run", f"--name={name}", f"--cidfile={made}"]
            command += self._flags(limits)
            command += [_mount(real, path) for path, real in inside.mounts.items()]
            async with (
                spawn([*SHELL, HOLD, "sh", *command, IMAGE, *inside.command], os.environ) as client,
                lifeline([*SHELL, REMOVE, self.engine, name, made, str(client.pid)]),
            ):
                assert client.stdin
                client.stdin.write(b"\n")
                yield client

    def _flags(self, limits: SandboxLimits) -> list[str]:
        environment = ENVIRONMENT | dict.fromkeys([*PROXIES, *map(str.upper, PROXIES)], "")
        flags = [
            *("--interactive", "--pull=never", "--log-driver=none", "--stop-timeout=0"),
            *("--network=none", "--read-only", "--cap-drop=ALL"),
            "--security-opt=no-new-privileges",
            # SELinux would otherwise need the machine's own libraries relabelled.
            "--security-opt=label=disable",
            f"--memory={limits.memory_mb}m",
            # The runtime starts a few threads of its own before the program.
            f"--pids-limit={limits.processes + 16}",
            # The engines' defaults are above what a machine that is itself confined may grant.
            *("--ulimit=nofile=1024", f"--ulimit=nproc={_most_processes()}"),
            *(f"--env={key}={value}" for key, value in environment.items()),
        ]
        if Path(self.engine).name != "podman":
            flags.append(f"--user={os.getuid()}:{os.getgid()}")
        elif Path("/sys/fs/cgroup/unified").exists() and shutil.which("runc"):
            # crun, Podman's first choice, refuses a machine with both kinds of cgroup.
            flags.append("--runtime=runc")
        return flags


def _most_processes() -> int:
    """The count is of all the user's threads, so ask for as many as the engine can grant.

    Podman lowers its own limit to the number of process ids.
    """
    ids, own = int(Path("/proc/sys/kernel/pid_max").read_text()), os.sysconf("SC_CHILD_MAX")
    return min(ids, own) if own > 0 else ids


def _mount(real: Path, inside: Path) -> str:
    """The engines read this flag as CSV, and a path may hold a comma."""
    text = io.StringIO()
    csv.writer(text).writerow(["type=bind", f"source={real}", f"target={inside}", "readonly"])
    return f"--mount={text.getvalue().rstrip()}"


@click.group("container")
def commands() -> None:
    """Set up the container sandbox."""


@commands.command()
def build() -> None:
    """Build the sandbox's image with Podman or Docker. Nothing is downloaded."""
    faults = []
    for engine in engines():
        command = [engine, "build", f"--tag={IMAGE}", f"--file={CONTAINERFILE}", "."]
        done = subprocess.run(command, cwd=CONTAINERFILE.parent, capture_output=True, text=True)
        if done.returncode == 0:
            click.echo(f"Built {IMAGE} with {Path(engine).name}.")
            return
        faults.append(f"{Path(engine).name} could not build the image: {done.stderr.strip()}")
    raise AitaiError("\n".join(faults) or INSTALL)
