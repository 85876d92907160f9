import asyncio
import importlib.metadata
import importlib.util
import os
import signal
import site
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import aitai

NOBODY = 65534


def test_host_fails_every_check_that_a_bare_pipe_does_not_pass(aitai):
    report = aitai.json("sandbox", "check", "host", code=1)
    passed = [each["name"] for each in report["checks"] if each["passed"]]
    assert (report["passed"], passed) == (False, ["starts", "imports", "output"])


def as_nobody():
    """A command prefix. Its private mounts show Python and aitai where only root could look."""
    if os.getuid() != 0:
        return []
    needed = {Path(each) for each in (sys.base_prefix, sys.prefix, Path(aitai.__file__).parents[2])}
    closed = {up for each in needed for up in each.parents if not up.stat().st_mode & 0o001}
    prefix = ["bwrap", "--dev-bind", "/", "/"]
    for folder in sorted(closed):
        prefix += ["--tmpfs", folder]
    for folder in sorted(needed):
        for parent in reversed(folder.parents):
            prefix += ["--dir", parent]
        prefix += ["--ro-bind", folder, folder]
    return [*prefix, "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]


@pytest.mark.parametrize("name", ["bubblewrap"], indirect=True)
def test_landlock_passes_as_an_ordinary_user(name, landlock):
    code = "import os, aitai.cli; assert os.getuid() != 0; aitai.cli.main()"
    done = subprocess.run(
        [*as_nobody(), sys.executable, "-c", code, "sandbox", "check", "landlock"],
        env={"HOME": "/nonexistent", "PATH": os.environ["PATH"]},
        cwd="/",
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "landlock passed 15 of 15" in done.stdout


def test_a_job_can_look_up_the_version_of_a_package(run_program):
    printed = run_program("import importlib.metadata as m; print(m.version('verifiers'))")
    assert printed.strip() == importlib.metadata.version("verifiers")


def test_only_verifiers_and_what_it_needs_are_in_sight(run_program):
    beside_verifiers = importlib.util.find_spec("pytest").origin
    # These lie beneath folders that the sandbox does get.
    folders = [*site.getsitepackages([sys.base_prefix]), "/usr/lib/python3/dist-packages"]
    files = [beside_verifiers, *(str(f) for each in folders for f in Path(each).glob("*/*.py"))]
    printed = run_program(f"""
        import importlib.util
        for name in "aitai", "aitai_families", "pytest", "torch", "numpy", "verifiers":
            if importlib.util.find_spec(name):
                print(name)
        for path in {files!r}:
            try:
                open(path)
                print(path)
            except OSError:
                pass
    """)
    assert printed.split() == ["numpy", "verifiers"]


def test_calls_that_could_get_round_the_limits_are_refused(run_program):
    printed = run_program("""
        import ctypes, fcntl, mmap, os, resource, threading
        libc = ctypes.CDLL(None)
        attempts = {
            "shared memory": lambda: mmap.mmap(-1, 4096),
            "thread": lambda: threading.Thread(target=int).start(),
            "raise a limit": lambda: resource.setrlimit(resource.RLIMIT_AS, (-1, -1)),
            "lock": lambda: fcntl.lockf(open("program.py"), fcntl.LOCK_SH),
            "xattr": lambda: os.setxattr("program.py", "user.x", b"x"),
            "exec": lambda: os.execv("/proc/self/exe", ["python", "-V"]),
        }
        for name, attempt in attempts.items():
            try:
                attempt()
                print(name)
            except (OSError, RuntimeError, ValueError):
                pass
        # Outliving the parent, tracing, namespaces, io_uring and a file in memory.
        ring = ctypes.create_string_buffer(120)
        print(libc.prctl(1, 0), libc.ptrace(0, 0, 0, 0), libc.unshare(0), end=" ")
        print(libc.syscall(425, 1, ring), libc.memfd_create(b"x", 0))
    """)
    assert printed == "-1 -1 -1 -1 -1\n"


def test_a_folder_name_stays_a_name(run_program):
    assert run_program("print(6 * 7)", folder="a b,ro=false:\"é'$(x)") == "42\n"


def test_nothing_is_loaded_from_the_job_before_it_is_confined(run_program, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", ":")
    (tmp_path / "job").mkdir()
    (tmp_path / "job" / "libc.so.6").write_text("not a library")
    assert run_program("print(6 * 7)") == "42\n"


ORCHESTRATOR = """
import asyncio, sys
from pathlib import Path
from aitai import SandboxLimits
from aitai import create_plugin, list_plugins

async def main():
    sandbox, program = create_plugin("sandbox_executor", sys.argv[1]), Path(sys.argv[2])
    async with sandbox.start(program, program.parent, SandboxLimits(seconds=60)) as process:
        print((await process.stdout.readline()).decode(), end="", flush=True)
        await asyncio.sleep(60)

asyncio.run(main())
"""


@pytest.mark.parametrize("name", ["landlock", "bubblewrap", "container", "host"], indirect=True)
def test_a_sandbox_has_its_own_session_and_dies_with_the_orchestrator(name, tmp_path):
    (tmp_path / "job").mkdir()
    program = tmp_path / "job" / f"sleeper_{os.getpid()}.py"
    program.write_text("import time; print('asleep', flush=True); time.sleep(120)")

    def sleepers():
        everything = psutil.process_iter(["cmdline"])
        found = [
            each for each in everything if program.name in " ".join(each.info["cmdline"] or ())
        ]
        return [each.pid for each in found if each.pid != orchestrator.pid]

    with subprocess.Popen(
        [sys.executable, "-c", ORCHESTRATOR, name, program],
        stdout=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(tmp_path)},
    ) as orchestrator:
        try:
            assert orchestrator.stdout.readline() == b"asleep\n"
            sessions = set(map(os.getsid, sleepers()))
            assert sessions and os.getsid(orchestrator.pid) not in sessions
        finally:
            orchestrator.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 50
    while sleepers() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert sleepers() == []


@pytest.mark.parametrize("name", ["container"], indirect=True)
def test_a_stop_at_any_moment_of_a_containers_start_leaves_nothing(name, tmp_path):
    sandbox, program = aitai.create_plugin("sandbox_executor", name), tmp_path / "sleeper.py"
    program.write_text("import time; print(flush=True); time.sleep(120)")
    # The engine's helpers name the test's own store in their commands.
    store = str(Path(os.environ["CONTAINERS_STORAGE_CONF"]).parent)

    async def start():
        async with sandbox.start(program, tmp_path, aitai.SandboxLimits(seconds=60)) as process:
            await process.stdout.readline()
            return time.monotonic()

    async def stop_at_each_moment():
        await start()
        began = time.monotonic()
        seconds = await start() - began
        for tenths in range(3, 10):
            starting = asyncio.create_task(start())
            await asyncio.sleep(seconds * tenths / 10)
            while starting.cancel():
                await asyncio.sleep(0.02)

    def left():
        commands = (" ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"]))
        return [each for each in commands if store in each]

    asyncio.run(stop_at_each_moment())
    deadline = time.monotonic() + 20
    while left() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert (left(), subprocess.check_output(["podman", "ps", "--all", "--quiet"])) == ([], b"")
