"""The package as it is installed elsewhere. A new environment borrows this one's libraries."""

import functools
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from support.cli import sets
from support.guides import ROOT


def call(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


PIP = [sys.executable, "-m", "pip"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


def install(target, folder):
    """Gives the `aitai` command of a new environment, to be run from `folder`."""
    call(sys.executable, "-m", "venv", "--without-pip", venv := folder / "venv")
    site = Path(sysconfig.get_path("purelib", vars={"base": venv}))
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    call(*PIP, "--python", venv / "bin/python", "install", *OFFLINE, "--ignore-installed", target)
    names = {each.name for each in site.iterdir() if each.is_dir()}
    assert all(name.startswith("aitai") for name in names), names
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    where = {"cwd": folder, "env": environment}
    assert str(site) in call(venv / "bin/python", "-c", "import aitai; print(aitai)", **where)
    return functools.partial(call, venv / "bin/aitai", **where)


def test_an_installed_wheel_runs_both_loops_from_another_folder(tmp_path, tiny_model):
    call(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, ROOT)
    aitai = install(*tmp_path.glob("*.whl"), tmp_path)
    settings = {"steps": 1, "group_size": 2}
    settings |= {"policy.model": tiny_model, "tasks.models": [tiny_model], "tasks.held_out": []}
    for agent in ("builtin:start", "builtin:trained"):
        assert "free mode" in aitai("eval", agent, "--dry-run")
    assert "54 steps" in aitai("run", "examples/laptop.toml", "--dry-run")
    aitai("run", "--out", "run", *sets(settings))
    assert '"status": "ok"' in aitai("episodes", "run", "--json")


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="This is not a git checkout.")
def test_an_install_from_git_has_every_source_file(tmp_path):
    aitai = install(f"git+{ROOT.as_uri()}", tmp_path)
    roots = ["core", "plugins", "task_families", "sandboxes"]
    sources = call("git", "ls-tree", "-r", "--name-only", "HEAD", *roots, cwd=ROOT).splitlines()
    [site] = tmp_path.glob("venv/lib/*/site-packages")
    assert [each for each in sources if not (site / each.partition("/")[2]).exists()] == []
    assert "triage" in aitai("family", "list")


def test_on_windows_the_first_line_says_to_use_wsl():
    program = "import sys; sys.platform = 'win32'; sys.modules['fcntl'] = None; import aitai"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith("On Windows, run aitai in WSL 2")
