import asyncio
import os
import shutil
import subprocess
import tempfile
import textwrap
from pathlib import Path

import pytest

from aitai import SandboxLimits, create_plugin, list_plugins
from sandbox import base_image

HEAD = """\
import verifiers.v1 as vf
__all__ = ["Set"]
class Row(vf.TaskData):
    answer: str = "yes"
class One(vf.Task[Row]):
    @vf.reward
    async def right(self, trace):
"""


def need(reason):
    if reason:
        pytest.skip(reason)


@pytest.fixture(scope="session")
def podman_store():
    """An image store of the tests' own, so the user's images and containers are left alone."""
    need(None if shutil.which("podman") else "Podman is not installed.")
    # Podman refuses a long path for its sockets, so this is not under pytest's folder.
    root = Path(tempfile.mkdtemp(prefix="aitai-"))
    config = root / "storage.conf"
    config.write_text(
        f'[storage]\ndriver = "overlay"\ngraphroot = "{root}/g"\nrunroot = "{root}/r"\n'
    )
    environment = {"CONTAINERS_STORAGE_CONF": str(config), "DOCKER_HOST": f"unix://{root}/none"}
    base_image.install(os.environ | environment)
    yield environment
    remove = ["podman", "rmi", "--all", "--force"]
    subprocess.run(remove, env=os.environ | environment, capture_output=True)
    subprocess.run(["umount", root / "g/overlay"], capture_output=True)
    shutil.rmtree(root, ignore_errors=True)


@pytest.fixture
def image(podman_store, monkeypatch):
    for name, value in podman_store.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(params=["landlock", "bubblewrap", "container"])
def name(request):
    """The name of each executor that confines."""
    if request.param == "container":
        request.getfixturevalue("image")
    need(list_plugins("sandbox_executor")[request.param].unavailable())
    return request.param


@pytest.fixture(scope="session")
def landlock():
    need(list_plugins("sandbox_executor")["landlock"].unavailable())
    return create_plugin("sandbox_executor", "landlock")


@pytest.fixture
def run_program(name, tmp_path):
    """Runs Python source in each executor, and gives what it printed."""
    sandbox = create_plugin("sandbox_executor", name)

    async def run(source, folder):
        folder.mkdir(exist_ok=True)
        (folder / "program.py").write_text(textwrap.dedent(source))
        async with sandbox.start(folder / "program.py", folder, SandboxLimits(seconds=60)) as child:
            printed, errors = await asyncio.gather(child.stdout.read(), child.stderr.read())
        assert b"Traceback" not in errors, errors.decode()
        return printed.decode()

    return lambda source, folder="job": asyncio.run(run(source, tmp_path / folder))


@pytest.fixture(scope="session")
def taskset():
    """Makes a taskset.py whose reward's body starts on line 8."""

    def make(reward="return 1.0", rows='[Row(prompt="Say yes.")]', end=""):
        load = f"        return (One(row, self.config.task) for row in {rows})\n"
        tail = "class Set(vf.Taskset[One, vf.TasksetConfig]):\n    def load(self):\n" + load
        body = textwrap.indent(textwrap.dedent(reward).strip(), " " * 8)
        return f"{HEAD}{body}\n{tail}{textwrap.dedent(end)}\n".encode()

    return make
