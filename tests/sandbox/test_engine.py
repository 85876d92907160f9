"""The container sandbox where the engine is elsewhere, as on a Mac, or lacks something."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import aitai
from pods.container import free_port
from support.cli import sets
from support.waiting import wait_for

PROJECT = Path(aitai.__file__).parents[2]


@pytest.fixture
def service(image, tmp_path, monkeypatch):
    """A Podman service that sees none of aitai's folders, and has yet to build the image."""
    if os.getuid() != 0:
        pytest.skip("Hiding folders from the service needs root.")
    built = subprocess.check_output(["podman", "images", "-q", "localhost/aitai-sandbox"]).split()
    subprocess.run(["podman", "rmi", "--ignore", "none", *built], capture_output=True, check=True)
    address = f"tcp://127.0.0.1:{free_port()}"
    hide = 'for each; do mount -t tmpfs none "$each"; done'
    script = f"{hide}; exec podman --runtime=runc system service --time=0 {address}"
    hidden = [tmp_path, sys.prefix, PROJECT, Path(sys.base_prefix, "lib")]
    hidden = [each for each in hidden if each != Path("/usr/lib")]
    with subprocess.Popen(["unshare", "-m", "sh", "-ec", script, "sh", *hidden], cwd="/") as podman:
        monkeypatch.setenv("CONTAINER_HOST", address)
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        try:
            wait_for(lambda: not subprocess.run(["podman", "info"], capture_output=True).returncode)
            yield
        finally:
            podman.terminate()


def test_a_job_trains_through_a_service_that_shares_no_folder(service, aitai, tmp_path, tiny_model):
    assert aitai.json("sandbox", "check", "container")["passed"]
    arguments = ["job", "--family", "triage", "--sandbox", "container"]
    arguments += sets({"tasks.models": [tiny_model]})
    aitai("job", "new", *arguments)
    job = tmp_path / "job/job.toml"
    job.write_text(re.sub("target_modules.*", "", job.read_text()).replace("= 40", "= 4"))
    result = aitai.json("job", "run", *arguments, "--out", "out")
    assert (result["status"], len(result["curve"])) == ("ok", 4)
    wait_for(lambda: not subprocess.check_output(["podman", "ps", "--all", "--quiet"]))


def engine(tmp_path, monkeypatch, name, script):
    (tmp_path / name).write_text(f'#!/bin/sh\necho "$@" >>{tmp_path}/calls\n{script}\n')
    (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.mark.parametrize("controllers", [[], ["memory", "pids"]])
def test_podman_is_asked_only_for_the_cgroups_that_it_has(
    aitai, tmp_path, monkeypatch, controllers
):
    info = json.dumps({"host": {"cgroupControllers": controllers, "serviceIsRemote": True}})
    engine(tmp_path, monkeypatch, "podman", f"[ $1 != info ] || echo '{info}'")
    aitai.json("sandbox", "check", "container", code=1)
    assert ("--memory=" in (tmp_path / "calls").read_text()) == bool(controllers)


def test_a_build_that_fails_says_what_it_needs(tmp_path, monkeypatch):
    script = "[ $1 = info ] && echo {} && exit; echo 'no such host' >&2; exit 1"
    engine(tmp_path, monkeypatch, "docker", script)
    with pytest.raises(aitai.AitaiError, match=r"download docker.io/library/python.*no such host"):
        aitai.create_plugin("sandbox_executor", "container")


def test_an_engine_that_hangs_is_named(tmp_path, monkeypatch):
    engine(tmp_path, monkeypatch, "docker", "[ $1 = info ] && echo {} || exec /bin/sleep 60")
    monkeypatch.setattr("aitai_sandboxes.engine.ANSWER_SECONDS", 2)
    with pytest.raises(aitai.AitaiError, match="docker gave no answer in 2 s"):
        aitai.create_plugin("sandbox_executor", "container")
