"""Confines the calling process for good: it may then compute, and read what any user may read.

A rented container gets no namespaces, mounts or firewall. It can change its user and load a seccomp
filter, so those two do all the work. Run as a module, this tries each barrier and lists the gaps.
"""

import contextlib
import ctypes
import errno
import importlib.util
import json
import os
import resource
import signal
import socket
import sys
import tempfile
import termios
from collections.abc import Callable
from pathlib import Path

MEMORY_BYTES = 4 * 2**30
MAX_THREADS = 64

FREE = """
access arch_prctl brk chdir clock_getres clock_gettime clock_nanosleep close close_range dup dup2
dup3 epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd2 exit
exit_group faccessat faccessat2 fchdir fcntl fstat fstatfs futex getcpu getcwd getdents64 getegid
geteuid getgid getgroups getitimer getpgrp getpid getppid getrandom getrlimit getrusage getpeername
getsockname getsockopt gettid gettimeofday getuid lseek lstat madvise mmap mprotect mremap munmap
nanosleep newfstatat pause pipe pipe2 poll ppoll pread64 pselect6 read readlink readlinkat readv
recvfrom restart_syscall rseq rt_sigaction rt_sigprocmask rt_sigreturn rt_sigtimedwait
sched_getaffinity sched_yield select sendto set_robust_list setitimer alarm shutdown sigaltstack
stat statfs statx sysinfo time times uname write writev
"""

_ALLOW, _FAIL, _MASKED_EQUAL = 0x7FFF0000, 0x00050000, 7
_SET_DEATH_SIGNAL, _CLONE_THREAD, _WORD = 1, 0x10000, 0xFFFFFFFF


class _Condition(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


def user_for(worker: int) -> int:
    """An id in the range that distributions keep for passing users, one for each worker."""
    return 61184 + worker % 4096


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_SET_DEATH_SIGNAL, signal.SIGKILL)


def enter(user: int) -> list[str]:
    """Raise every barrier that this machine allows, and say why any other could not be raised."""
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + MEMORY_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    causes = []
    try:
        os.setgroups([])
        os.setresgid(user, user, user)
        os.setresuid(user, user, user)
        resource.setrlimit(resource.RLIMIT_NPROC, (MAX_THREADS,) * 2)
    except OSError as error:
        causes.append(f"changing user takes root or passwordless sudo: {error}")
    die_with_parent()
    try:
        _filter_system_calls()
    except OSError as error:
        causes.append(f"the filter takes libseccomp2 and a kernel with seccomp: {error}")
    return causes


def _filter_system_calls() -> None:
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(_FAIL | errno.EPERM))

    def check(code: int) -> None:
        if code < 0:
            raise OSError(-code, os.strerror(-code))

    def add(name: str, *only: tuple[int, int, int], action: int = _ALLOW) -> None:
        # A negative number is a call that this processor or this libseccomp does not have.
        if (number := seccomp.seccomp_syscall_resolve_name(name.encode())) >= 0:
            conditions = [_Condition(n, _MASKED_EQUAL, mask, value) for n, mask, value in only]
            array = (_Condition * len(only))(*conditions)
            check(seccomp.seccomp_rule_add_array(rules, action, number, len(only), array))

    for name in FREE.split():
        add(name)
    writing = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
    add("open", (1, writing, 0))
    add("openat", (2, writing, 0))
    add("clone", (0, _CLONE_THREAD, _CLONE_THREAD))
    # A filter cannot see clone3's flags. This answer makes the C library fall back to clone.
    add("clone3", action=_FAIL | errno.ENOSYS)
    # asyncio wakes itself through such a pair, which can reach nothing else.
    add("socketpair", (0, _WORD, socket.AF_UNIX), (1, 0xF, socket.SOCK_STREAM))
    for request in (termios.FIONBIO, termios.FIOCLEX, termios.FIONCLEX):
        add("ioctl", (1, _WORD, request))
    add("prlimit64", (0, _WORD, 0))
    add("tgkill", (0, _WORD, os.getpid()))
    # Threads that a library has started already must be filtered too.
    synchronise_threads = 4
    check(seccomp.seccomp_attr_set(rules, synchronise_threads, 1))
    check(seccomp.seccomp_load(rules))


def _possible(attempt: Callable[[], object]) -> bool:
    with contextlib.suppress(OSError):
        attempt()
        return True
    return False


def _probe(user: int, private: Path) -> None:
    library = importlib.util.find_spec("verifiers")
    needed = [os.__file__, *([library.origin] if library and library.origin else [])]
    shared = tempfile.gettempdir()
    causes = "; ".join(enter(user))
    attempts: dict[str, Callable[[], object]] = {
        "read the login's files and keys": lambda: list(private.iterdir()),
        "use the network": lambda: socket.socket().close(),
        "write files": lambda: os.close(os.open(shared, os.O_WRONLY | os.O_TMPFILE)),
        "start processes": lambda: os.fork() or os._exit(0),
    }
    gaps = [f"{what} ({causes})" for what, attempt in attempts.items() if _possible(attempt)]
    unreadable = [path for path in needed if not _possible(Path(path).read_bytes)]
    sys.stdout.write(json.dumps({"gaps": gaps, "unreadable": unreadable}))


if __name__ == "__main__":
    _probe(int(sys.argv[1]), Path(sys.argv[2]))
