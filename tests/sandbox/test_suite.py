"""The checks that an executor must pass, one at a time, and the table behind the seccomp filter."""

import asyncio
import ctypes
from contextlib import asynccontextmanager

import pytest

from aitai import create_plugin
from aitai.sandbox import checks as conformance
from aitai.testing import check_sandbox_executor
from aitai_sandboxes import guard


def test_the_executor_passes_the_suite(aitai, name):
    report = aitai.json("sandbox", "check", name)
    assert (report["passed"], len(report["checks"])) == (True, len(conformance.ALL))


def test_an_executor_that_swallows_output_fails_that_check():
    class Swallowing:
        @asynccontextmanager
        async def start(self, *arguments):
            async with create_plugin("sandbox_executor", "host").start(*arguments) as process:
                reading = asyncio.create_task(process.stderr.read())
                yield process
                reading.cancel()

    assert "nobody read" in asyncio.run(conformance.run(Swallowing(), conformance.output)).detail


def test_an_executor_that_runs_nothing_passes_nothing(tmp_path):
    class Idle:
        def start(self, program, folder, limits):
            host = create_plugin("sandbox_executor", "host")
            return host.start(tmp_path / "empty.py", folder, limits)

    (tmp_path / "empty.py").touch()
    for each in conformance.ALL:
        assert "did not start" in asyncio.run(conformance.run(Idle(), each)).detail


def test_an_executor_that_confines_nothing_fails(monkeypatch):
    monkeypatch.setattr(conformance, "ALL", (conformance.starts, conformance.reading))
    with pytest.raises(AssertionError, match=r"^reading: It could read"):
        check_sandbox_executor(lambda: create_plugin("sandbox_executor", "host"))


@pytest.mark.parametrize("name", ["container"], indirect=True)
def test_call_numbers_are_those_of_libseccomp(name):
    """Podman brings the library."""
    resolve = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name_arch
    for call, numbers in guard.CALLS.items():
        found = [resolve(ctypes.c_uint32(a), call.encode()) for a in guard.ARCHITECTURES.values()]
        assert numbers == tuple(each if each >= 0 else None for each in found), call
