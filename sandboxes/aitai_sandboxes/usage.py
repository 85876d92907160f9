"""Keeps a whole program within its memory and disk, by measuring them as it runs.

A cgroup or a disk quota needs root. A resource limit holds for one process only, and counts the
address space that Node and the JVM reserve and never use.
"""

import asyncio
import contextlib
import os
import stat
from asyncio.subprocess import Process
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

POLL_SECONDS = 0.2
LEAST_FILE_BYTES = 4096
"""Empty files use up a disk too."""


async def kill_above(
    process: Process, folders: Sequence[Path], memory_mb: int, disk_mb: int
) -> str:
    """Returns only once it has killed the program, with the limit that was passed."""
    while True:
        await asyncio.sleep(POLL_SECONDS)
        memory, disk = await asyncio.to_thread(_measure, process.pid, folders)
        if process.returncode is None and (memory > memory_mb << 20 or disk > disk_mb << 20):
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            is_memory = memory > memory_mb << 20
            return f"{memory_mb} MB of memory" if is_memory else f"{disk_mb} MB of disk"


def _measure(pid: int, folders: Sequence[Path]) -> tuple[int, int]:
    try:
        processes = psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return 0, 0
    files = {(each.st_dev, each.st_ino): each.st_blocks for each in _files(processes, folders)}
    disk = sum(max(512 * blocks, LEAST_FILE_BYTES) for blocks in files.values())
    return sum(map(_memory, processes)), disk


def _memory(process: psutil.Process) -> int:
    """Pages that processes share count once, where the kernel tells which they are."""
    with contextlib.suppress(psutil.Error):
        used = process.memory_full_info()
        return int(used.pss + used.swap)
    with contextlib.suppress(psutil.Error):
        return int(process.memory_info().rss)
    return 0


def _files(
    processes: Sequence[psutil.Process], folders: Sequence[Path]
) -> Iterator[os.stat_result]:
    """All that is in the folders, and the files that are deleted but still open."""
    waiting = list(map(str, folders))
    while waiting:
        for path, found in _entries(waiting.pop(), follow=False):
            yield found
            waiting += [path] if stat.S_ISDIR(found.st_mode) else []
    for each in processes:
        opened = _entries(f"/proc/{each.pid}/fd", follow=True)
        yield from (found for _, found in opened if not found.st_nlink)


def _entries(folder: str, *, follow: bool) -> Iterator[tuple[str, os.stat_result]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):
                yield entry.path, entry.stat(follow_symlinks=follow)
