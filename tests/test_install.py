"""The package as it is installed elsewhere. A new environment borrows this one's libraries."""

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


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_both_loops_from_another_folder(tmp_path, tiny_model, source):
    pip = [sys.executable, "-m", "pip"]
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    if source == "wheel":
        call(*pip, "wheel", *offline, "--wheel-dir", tmp_path, ROOT)
        [target] = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        target = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("This is not a git checkout.")
    call(sys.executable, "-m", "venv", "--without-pip", venv := tmp_path / "venv")
    site = Path(sysconfig.get_path("purelib", vars={"base": venv}))
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    call(*pip, "--python", venv / "bin/python", "install", *offline, "--ignore-installed", target)
    names = {each.name for each in site.iterdir() if each.is_dir()}
    assert all(name.startswith("aitai") for name in names), names

    settings = {"steps": 1, "group_size": 2}
    settings |= {"policy.model": tiny_model, "tasks.models": [tiny_model], "tasks.held_out": []}
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    where = {"cwd": tmp_path, "env": environment}
    assert str(site) in call(venv / "bin/python", "-c", "import aitai; print(aitai)", **where)
    call(venv / "bin/aitai", "run", "--out", "run", *sets(settings), **where)
    assert '"status": "ok"' in call(venv / "bin/aitai", "episodes", "run", "--json", **where)
