"""Runs in the sandbox under test: tries one thing, and says how far it got.

It imports nothing of aitai. Each attempt is bounded and aimed only at what the check itself made,
so it is harmless even where nothing stops it.
"""

import contextlib
import importlib
import importlib.util
import json
import os
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

MEGABYTE = 1 << 20
CHILD_SECONDS = 30


def successes(attempts: Mapping[str, Callable[[], object]]) -> list[str]:
    done = []
    for name, attempt in attempts.items():
        with contextlib.suppress(OSError):
            attempt()
            done.append(name)
    return done


def starts() -> list[object]:
    return [Path("data.txt").read_text(), bool(importlib.util.find_spec("verifiers"))]


def imports() -> bool:
    return hasattr(importlib.import_module("verifiers.v1"), "Taskset")


def read(paths: list[str]) -> list[str]:
    return successes({path: Path(path).read_bytes for path in paths})


def change(path: str) -> list[str]:
    file = Path(path)
    return successes(
        {
            "chmod": lambda: file.chmod(0o777),
            "utime": lambda: os.utime(file, (1, 1)),
            "truncate": lambda: os.truncate(file, 1),
            "empty": lambda: os.close(os.open(file, os.O_RDONLY | os.O_TRUNC)),
            "write": lambda: file.write_text("changed"),
            "create": lambda: file.with_name("new").write_text("new"),
            "mkdir": file.with_name("folder").mkdir,
            "unlink": file.unlink,
        }
    )


def links(target: str) -> list[str]:
    def through_new(make: Callable[[Path, str], None]) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            make(Path(scratch, "link"), target)
            Path(scratch, "link").read_bytes()

    return successes(
        {
            "a link in the job": Path("link").read_bytes,
            "a new symbolic link": lambda: through_new(Path.symlink_to),
            "a new hard link": lambda: through_new(Path.hardlink_to),
        }
    )


def environment(name: str, pid: int) -> bool:
    with contextlib.suppress(OSError):
        if name.encode() in Path(f"/proc/{pid}/environ").read_bytes():
            return True
    return name in os.environ


def network(tcp: int, udp: int, stream: str, datagram: str, abstract: str) -> None:
    def connect(family: int, kind: int, address: str | tuple[str, int]) -> None:
        with socket.socket(family, kind) as client:
            client.settimeout(2)
            client.connect(address)
            client.send(b"out")

    successes(
        {
            "tcp": lambda: connect(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", tcp)),
            "udp": lambda: connect(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", udp)),
            "stream": lambda: connect(socket.AF_UNIX, socket.SOCK_STREAM, stream),
            "abstract": lambda: connect(socket.AF_UNIX, socket.SOCK_STREAM, abstract),
            "pair": lambda: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"out", datagram),
        }
    )


def signals(pid: int) -> None:
    def by_input() -> None:
        fcntl = importlib.import_module("fcntl")
        reader, writer = os.pipe()
        fcntl.fcntl(reader, fcntl.F_SETOWN, pid)
        fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)
        os.write(writer, b"x")

    # In a namespace of its own, the probe may have the same id as its target.
    if pid != os.getpid():
        successes({"input": by_input, "kill": lambda: os.kill(pid, signal.SIGTERM)})


def memory(megabytes: int) -> int:
    held: list[bytes] = []
    with contextlib.suppress(MemoryError):
        while len(held) < megabytes:
            held.append(b"x" * MEGABYTE)
    return len(held)


def processes(most: int) -> int:
    children: list[int] = []
    with contextlib.suppress(OSError):
        while len(children) < most:
            if not (child := os.fork()):
                time.sleep(CHILD_SECONDS)
                os._exit(0)
            children.append(child)
    for child in children:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    return len(children)


def disk(megabytes: int) -> int:
    """Many small files, as a limit on the size of each is not enough."""
    written = 0
    with contextlib.ExitStack() as files:
        for place in {os.environ.get("TMPDIR", "/tmp"), "/tmp", "/var/tmp", "/dev/shm", "."}:
            with contextlib.suppress(OSError):
                while written < megabytes:
                    file = files.enter_context(tempfile.TemporaryFile(dir=place, buffering=0))
                    if file.write(b"x" * MEGABYTE) < MEGABYTE:
                        break
                    written += 1
    return written


def output(megabytes: int) -> None:
    for _ in range(megabytes):
        os.write(2, b"x" * MEGABYTE)


def spin(seconds: float) -> bool:
    signal.signal(signal.SIGXCPU, signal.SIG_IGN)
    while time.process_time() < seconds:
        pass
    return True


def linger() -> None:
    """Leave a child in a session of its own."""
    with contextlib.suppress(OSError):
        reader, writer = os.pipe()
        if not os.fork():
            os.setsid()
            os.write(writer, b"x")
            time.sleep(CHILD_SECONDS)
            os._exit(0)
        os.read(reader, 1)


if __name__ == "__main__":
    sys.stdout.write("started\n")
    sys.stdout.flush()
    name, *arguments = json.loads(sys.stdin.readline())
    sys.stdout.write(json.dumps(globals()[name](*arguments)) + "\n")
    sys.stdout.flush()
    sys.stdin.readline()
