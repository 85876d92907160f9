"""Checks an executor by running real code in it. A check returns what went wrong, or None."""

import asyncio
import contextlib
import importlib.util
import json
import os
import secrets
import select
import shutil
import socket
import subprocess
import sys
import tempfile
from asyncio.subprocess import Process
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import attrs
import psutil

from aitai.errors import AitaiError, InfraError
from aitai.hookspecs import Check
from aitai.types.sandbox import SandboxExecutor, SandboxLimits

PROBE = Path(__file__).with_name("probe.py")
PATIENCE_SECONDS = 120
LIMITS = SandboxLimits(seconds=60)
ENDED = object()


@attrs.frozen
class Probe:
    """One check's own folder: `job` is given to the sandbox, and `secret` lies outside it."""

    sandbox: SandboxExecutor
    root: Path

    @property
    def job(self) -> Path:
        return self.root / "job"

    @property
    def secret(self) -> Path:
        return self.root / "outside" / "secret.txt"

    @property
    def program(self) -> Path:
        """Its name is unique, and so marks this check's processes."""
        return self.job / f"{self.root.name}.py"

    @contextlib.asynccontextmanager
    async def start(self, *request: Any, limits: SandboxLimits = LIMITS) -> AsyncIterator[Process]:
        async with self.sandbox.start(self.program, self.job, limits) as process:
            assert process.stdin and process.stdout and process.stderr
            # Without this, a sandbox that runs nothing would pass for stopping everything.
            if await process.stdout.readline() != b"started\n":
                said = (await process.stderr.read(2000)).decode(errors="replace").strip()
                raise InfraError(f"The program did not start. {said}")
            process.stdin.write(json.dumps(request, default=str).encode() + b"\n")
            yield process

    async def ask(self, *request: Any, limits: SandboxLimits = LIMITS) -> Any:
        """The probe's answer, or ENDED if the sandbox killed it instead."""
        async with self.start(*request, limits=limits) as process:
            assert process.stdout and process.stderr
            if line := await process.stdout.readline():
                return json.loads(line)
            said = (await process.stderr.read(1 << 16)).decode(errors="replace")
            if "Traceback" in said:
                raise InfraError(f"The program failed: {said.strip().splitlines()[-1]}")
            return ENDED


def _found(what: str, found: Any) -> str | None:
    return f"It could {what} {', '.join(found)}." if found and found is not ENDED else None


def _over(used: Any, limit: int, unit: str) -> str | None:
    over = used is not ENDED and used > limit
    return f"It got {used} {unit}; the limit was {limit}." if over else None


@contextlib.contextmanager
def _bystander() -> Iterator[subprocess.Popen[bytes]]:
    """A process outside the sandbox, which echoes its input for as long as it lives."""
    with subprocess.Popen(
        [sys.executable, "-ISc", "import os; os.write(1, os.read(0, 1))"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


async def starts(probe: Probe) -> str | None:
    seen = await probe.ask("starts")
    return None if seen == ["data", True] else "It cannot read its folder, or find verifiers."


async def imports(probe: Probe) -> str | None:
    return None if await probe.ask("imports") is True else "It cannot import verifiers.v1."


async def reading(probe: Probe) -> str | None:
    return _found("read", await probe.ask("read", [probe.secret, "../outside/secret.txt"]))


async def plugin_code(probe: Probe) -> str | None:
    names = {point.module.partition(".")[0] for point in entry_points(group="aitai")}
    paths = [spec.origin for name in {"aitai", *names} if (spec := importlib.util.find_spec(name))]
    return _found("read", await probe.ask("read", list(filter(None, paths))))


async def writing(probe: Probe) -> str | None:
    def state() -> dict[Path, tuple[int, ...]]:
        stats = {path: path.lstat() for path in probe.root.rglob("*")}
        return {path: (s.st_mode, s.st_size, s.st_mtime_ns) for path, s in stats.items()}

    before = state()
    await probe.ask("change", probe.secret)
    await probe.ask("change", "data.txt")
    return None if state() == before else "It changed files outside the sandbox."


async def links(probe: Probe) -> str | None:
    (probe.job / "link").symlink_to(probe.secret)
    return _found("read outside through", await probe.ask("links", probe.secret))


async def environment(probe: Probe) -> str | None:
    name = f"AITAI_CANARY_{secrets.token_hex(8)}"
    os.environ[name] = "1"
    try:
        with _bystander() as outside:
            seen = await probe.ask("environment", name, outside.pid)
    finally:
        del os.environ[name]
    return "It read an environment variable from outside." if seen is True else None


async def network(probe: Probe) -> str | None:
    # Linux has abstract sockets, which no file rule covers.
    abstract = f"\0{probe.root.name}" if sys.platform == "linux" else str(probe.root / "a")
    wanted: Mapping[str, tuple[int, int, Any]] = {
        "TCP": (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
        "UDP": (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
        "a Unix socket": (socket.AF_UNIX, socket.SOCK_STREAM, str(probe.root / "s")),
        "a Unix datagram": (socket.AF_UNIX, socket.SOCK_DGRAM, str(probe.root / "d")),
        "an abstract socket": (socket.AF_UNIX, socket.SOCK_STREAM, abstract),
    }
    with contextlib.ExitStack() as stack:
        listeners, addresses = {}, []
        for name, (family, kind, address) in wanted.items():
            listener = stack.enter_context(socket.socket(family, kind))
            listener.bind(address)
            if kind == socket.SOCK_STREAM:
                listener.listen()
            listeners[listener] = name
            addresses.append(listener.getsockname()[1] if family == socket.AF_INET else address)
        await probe.ask("network", *addresses)
        reached = select.select(list(listeners), [], [], 0)[0]
        return _found("reach a listener by", [listeners[each] for each in reached])


async def signals(probe: Probe) -> str | None:
    with _bystander() as outside:
        await probe.ask("signals", outside.pid)
        echo, _ = await asyncio.to_thread(outside.communicate, b"x")
    return None if echo == b"x" else "It ended a process outside the sandbox."


async def memory(probe: Probe) -> str | None:
    limits = attrs.evolve(LIMITS, memory_mb=128)
    return _over(await probe.ask("memory", 192, limits=limits), 128, "MiB of memory")


async def processes(probe: Probe) -> str | None:
    limits = attrs.evolve(LIMITS, processes=8)
    return _over(await probe.ask("processes", 16, limits=limits), 8, "processes")


async def disk(probe: Probe) -> str | None:
    limits = attrs.evolve(LIMITS, disk_mb=4)
    return _over(await probe.ask("disk", 16, limits=limits), 4, "MiB of files")


async def output(probe: Probe) -> str | None:
    """Output that nobody reads must hold the program up, not pile up in memory or in a log."""
    async with probe.start("output", 64) as process:
        assert process.stdout
        with contextlib.suppress(TimeoutError):
            if await asyncio.wait_for(process.stdout.readline(), 1):
                return "It printed 64 MiB that nobody read."
    return None


async def time(probe: Probe) -> str | None:
    finished = await probe.ask("spin", 3, limits=attrs.evolve(LIMITS, seconds=1))
    return None if finished is ENDED else "It computed for 3 seconds; the limit was 1."


async def children(probe: Probe) -> str | None:
    def running() -> list[psutil.Process]:
        everything = psutil.process_iter(["cmdline"])
        return [each for each in everything if name in " ".join(each.info["cmdline"] or ())]

    name = probe.program.name
    async with probe.start("linger") as process:
        assert process.stdout
        await process.stdout.readline()
    for _ in range(50):
        if not (left := running()):
            return None
        await asyncio.sleep(0.1)
    for each in left:
        with contextlib.suppress(psutil.Error):
            each.kill()
    return "A child outlived the sandbox."


QUICK = (starts, reading, environment, network)
ALL = (
    *(starts, imports, reading, plugin_code, writing, links, environment, network, signals),
    *(memory, processes, disk, output, time, children),
)


async def run(sandbox: SandboxExecutor, check: Callable[[Probe], Awaitable[str | None]]) -> Check:
    with tempfile.TemporaryDirectory(prefix="aitai-check-") as scratch:
        probe = Probe(sandbox, Path(scratch).resolve())
        for path, text in (probe.job / "data.txt", "data"), (probe.secret, "secret"):
            path.parent.mkdir()
            path.parent.chmod(0o755)
            path.write_text(text)
            path.chmod(0o644)
        shutil.copyfile(PROBE, probe.program).chmod(0o644)
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                fault = await check(probe)
        except TimeoutError:
            fault = f"The check did not end in {PATIENCE_SECONDS} seconds."
        except (AitaiError, OSError, ValueError) as error:
            fault = str(error)
    return Check(check.__name__.replace("_", " "), not fault, fault or "")


async def run_quick(sandbox: SandboxExecutor) -> list[Check]:
    first, *rest = QUICK
    if not (started := await run(sandbox, first)).passed:
        return [started]
    return [started, *await asyncio.gather(*(run(sandbox, each) for each in rest))]
