"""Locks its own process down for good, then runs a program in it.

This file starts inside the sandbox, so it imports only the standard library. What it leaves is
one thread that can read, compute and use its pipes. With no way to fork, write a file or open a
socket, there is no process or disk quota to keep, and the resource limits of one process are those
of the whole sandbox, for root too.
"""

import ctypes
import errno
import json
import os
import resource
import runpy
import signal
import site
import struct
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}

# Every call that is allowed, with its number on each architecture. Naming what may be done keeps
# out whatever the kernel gains next.
# fmt: off
CALLS: Mapping[str, tuple[int, int | None]] = {
    "read": (0, 63), "write": (1, 64), "readv": (19, 65), "writev": (20, 66), "pread64": (17, 67),
    "lseek": (8, 62), "close": (3, 57), "dup": (32, 23), "dup2": (33, None), "dup3": (292, 24),
    "pipe2": (293, 59), "openat": (257, 56), "fcntl": (72, 25), "ioctl": (16, 29),

    "stat": (4, None), "lstat": (6, None), "fstat": (5, 80), "newfstatat": (262, 79),
    "statx": (332, 291), "access": (21, None), "faccessat": (269, 48), "faccessat2": (439, 439),
    "readlink": (89, None), "readlinkat": (267, 78), "getdents64": (217, 61), "getcwd": (79, 17),
    "chdir": (80, 49),

    "brk": (12, 214), "mmap": (9, 222), "munmap": (11, 215), "mremap": (25, 216),
    "mprotect": (10, 226), "futex": (202, 98), "prlimit64": (302, 261),

    "rt_sigaction": (13, 134), "rt_sigprocmask": (14, 135), "rt_sigreturn": (15, 139),
    "sigaltstack": (131, 132), "restart_syscall": (219, 128), "alarm": (37, None),
    "setitimer": (38, 103), "getitimer": (36, 102), "kill": (62, 129), "tgkill": (234, 131),

    "poll": (7, None), "ppoll": (271, 73), "select": (23, None), "pselect6": (270, 72),
    "epoll_create1": (291, 20), "epoll_ctl": (233, 21), "epoll_wait": (232, None),
    "epoll_pwait": (281, 22), "socketpair": (53, 199), "sendto": (44, 206), "recvfrom": (45, 207),
    "getsockname": (51, 204),

    "clock_gettime": (228, 113), "clock_getres": (229, 114), "gettimeofday": (96, 169),
    "time": (201, None), "times": (100, 153), "getrusage": (98, 165), "nanosleep": (35, 101),
    "clock_nanosleep": (230, 115), "sched_yield": (24, 124), "sched_getaffinity": (204, 123),

    "getrandom": (318, 278), "getpid": (39, 172), "getppid": (110, 173), "gettid": (186, 178),
    "getuid": (102, 174), "geteuid": (107, 175), "getgid": (104, 176), "getegid": (108, 177),
    "uname": (63, 160), "sysinfo": (99, 179), "exit": (60, 93), "exit_group": (231, 94),
}
# fmt: on

LOAD, AND, JUMP_IF_EQUAL, RETURN = 0x20, 0x54, 0x15, 0x06
ALLOW, REFUSE, KILL = 0x7FFF0000, 0x00050000 | errno.EPERM, 0x80000000
PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS = 1, 4, 22, 38
LANDLOCK_CREATE_RULESET, LANDLOCK_ADD_RULE, LANDLOCK_RESTRICT_SELF = 444, 445, 446
READ_FILE, READ_DIR, ALL_FILE_RIGHTS = 1 << 2, 1 << 3, (1 << 13) - 1
WHOLE = 0xFFFFFFFF
OPEN_FILES = 128

Instruction = tuple[int, int, int, int]
libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | bytes | ctypes.Array[ctypes.c_char]) -> int:
    wide = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = getattr(libc, function)(*wide)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def conditions() -> Mapping[str, tuple[int, int, Sequence[int]]]:
    """For calls that are safe only in part: an argument, a mask, and the values allowed."""
    return {
        "openat": (2, os.O_ACCMODE | os.O_CREAT | os.O_TRUNC, [os.O_RDONLY]),
        # MAP_PRIVATE only: shared memory stays in use when most of it is unmapped, uncounted.
        "mmap": (3, 0xF, [2]),
        # Duplicates and flags. The other commands take locks, or aim signals at any process.
        "fcntl": (1, WHOLE, [0, 1, 2, 3, 4, 1030]),
        # TCGETS, FIONBIO, FIONCLEX and FIOCLEX.
        "ioctl": (1, WHOLE, [0x5401, 0x5421, 0x5450, 0x5451]),
        # asyncio needs a SOCK_STREAM pair. A datagram pair could send to any Unix socket.
        "socketpair": (1, 0xF, [1]),
        "prlimit64": (0, WHOLE, [0]),
        "kill": (0, WHOLE, [os.getpid()]),
        "tgkill": (0, WHOLE, [os.getpid()]),
    }


def instructions(machine: str) -> Iterator[Instruction]:
    """A classic BPF program over struct seccomp_data."""
    yield from [(LOAD, 0, 0, 4), (JUMP_IF_EQUAL, 1, 0, ARCHITECTURES[machine])]
    yield from [(RETURN, 0, 0, KILL), (LOAD, 0, 0, 0)]
    partial = conditions()
    for name, numbers in CALLS.items():
        number = numbers[list(ARCHITECTURES).index(machine)]
        if number is None:
            continue
        body: list[Instruction] = []
        if name in partial:
            argument, mask, values = partial[name]
            body += [(LOAD, 0, 0, 16 + 8 * argument), (AND, 0, 0, mask)]
            body += [(JUMP_IF_EQUAL, len(values) - i, 0, value) for i, value in enumerate(values)]
            body.append((RETURN, 0, 0, REFUSE))
        yield from [(JUMP_IF_EQUAL, 0, len(body) + 1, number), *body, (RETURN, 0, 0, ALLOW)]
    yield RETURN, 0, 0, REFUSE


def filter_calls() -> None:
    program = [struct.pack("HBBI", *each) for each in instructions(os.uname().machine)]
    code = ctypes.create_string_buffer(b"".join(program))
    call("prctl", PR_SET_SECCOMP, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0)


def restrict_reading(files: Sequence[str], listings: Sequence[str]) -> None:
    """Landlock's first version (Linux 5.13) is enough, as the filter refuses every write."""
    ruleset = call("syscall", LANDLOCK_CREATE_RULESET, struct.pack("Q", ALL_FILE_RIGHTS), 8, 0)
    for paths, rights in (files, READ_FILE | READ_DIR), (listings, READ_DIR):
        for path in paths:
            handle = os.open(path, os.O_PATH)
            rule = struct.pack("=Qi", rights if Path(path).is_dir() else READ_FILE, handle)
            call("syscall", LANDLOCK_ADD_RULE, ruleset, 1, rule, 0)
            os.close(handle)
    call("syscall", LANDLOCK_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def drop_capabilities() -> None:
    """Root keeps only the two that let it read packages which another user installed."""
    header = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0))
    held = ctypes.create_string_buffer(24)
    call("capget", header, held)
    kept = struct.unpack_from("I", held)[0] & 0b110
    call("capset", header, struct.pack("6I", kept, kept, 0, 0, 0, 0))


def limit_resources(seconds: int, memory: int) -> None:
    for kind, most in [
        (resource.RLIMIT_CPU, seconds),
        (resource.RLIMIT_AS, memory),
        (resource.RLIMIT_NOFILE, OPEN_FILES),
        (resource.RLIMIT_CORE, 0),
    ]:
        hard = resource.getrlimit(kind)[1]
        value = most if hard == resource.RLIM_INFINITY else min(most, hard)
        resource.setrlimit(kind, (value, value))


def main(
    program: str, folder: str, packages: str, seconds: str, memory: str, readable: str = ""
) -> None:
    limit_resources(int(seconds), int(memory))
    drop_capabilities()
    call("prctl", PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    # A crash must not hand the process to the machine's core-dump collector.
    call("prctl", PR_SET_DUMPABLE, 0, 0, 0, 0)
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    if readable:
        restrict_reading(*json.loads(Path(readable).read_bytes()))
    filter_calls()
    os.chdir(folder)
    # The packages' metadata may be in an archive beside them.
    sys.path += [packages, f"{packages}.zip"]
    site.setquit()
    sys.argv = [program]
    runpy.run_path(program, run_name="__main__")


if __name__ == "__main__":
    main(*sys.argv[1:])
