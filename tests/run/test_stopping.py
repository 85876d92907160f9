"""The real command line, stopped, doubled and starved of disk."""

import json
import os
import pty
import shlex
import shutil
import signal
import sqlite3
import subprocess
import sys

import psutil
import pytest

from aitai import read_status
from support.cli import sets
from support.plugins import QUICK, Echo, write_job
from support.waiting import assert_gone, wait_for


@pytest.fixture
def running(aitai, tmp_path):
    """A run whose jobs take an hour."""
    with aitai.start("run", "--out", "my run", *sets(QUICK | {"backend.seconds": 3600})) as process:
        try:
            wait_for(lambda: list(tmp_path.glob("my run/episodes/*/adapter")))
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_run_cleanly_and_shows_how_to_resume(aitai, running, number):
    children = [each.pid for each in psutil.Process(running.pid).children(recursive=True)]
    running.send_signal(number)
    _, errors = running.communicate(timeout=120)
    assert running.returncode == 1 and "Traceback" not in errors
    assert "aitai run --out 'my run' --resume" in errors
    assert aitai.json("status", "my run")["state"] == "stopped"
    assert_gone(children)


def test_a_closed_terminal_stops_the_run_cleanly(aitai, tmp_path):
    ours, theirs = pty.openpty()
    # Under nohup, the run would inherit the wish to go on.
    command = ["env", "--default-signal=HUP", "setsid", "--ctty", "--wait"]
    command += [sys.executable, "-m", "aitai", "run", "--out", "run"]
    command += sets(QUICK | {"backend.seconds": 3600})
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | aitai.env, **streams) as process:
        try:
            os.close(theirs)
            wait_for(lambda: list(tmp_path.glob("run/episodes/*/adapter")))
            os.close(ours)
            assert process.wait(120) == 1
        finally:
            process.kill()
    assert read_status(tmp_path / "run").state == "stopped"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_command_that_was_stopped_can_be_given_again_and_loses_nothing(aitai, tmp_path, number):
    write_job(tmp_path / "job", Echo().reference_job(Echo().task(0, "small")))
    command = ["job", "run", "job", "--family", "echo", "--out", "out", *sets(QUICK)]
    with aitai.start(*command, "--set", "backend.seconds=3600") as process:
        try:
            wait_for((tmp_path / "out/adapter").exists)
            if number == signal.SIGKILL:
                assert "Another aitai is writing" in aitai(*command, code=2).stderr
        finally:
            process.send_signal(number)
    assert aitai.json(*command)["status"] == "ok"
    assert list(tmp_path.glob("out/earlier/*/job/job.toml"))
    assert "not an empty folder" in aitai(*command, code=2).stderr


def run_job_check(tmp_path, replacement):
    """`aitai job check`, with other work in the place of validation."""
    program = f"""
import aitai.cli, aitai.blocking, aitai.logs, asyncio, structlog
from aitai.run.single_job import SingleJob
aitai.logs.SILENCE_SECONDS, aitai.blocking.TICKS_A_MINUTE = 0.1, 1
async def validate(_):
    {replacement}
SingleJob.validate = validate
aitai.cli.main()
"""
    command = [sys.executable, "-c", program, "job", "check", ".", "--family", "triage"]
    return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr


def test_long_work_shows_life_when_standard_error_is_no_terminal(tmp_path):
    assert "still working minutes=" in run_job_check(tmp_path, "await asyncio.sleep(1); return []")


def test_running_out_of_memory_is_not_called_a_bug(tmp_path):
    assert run_job_check(tmp_path, "bytearray(2**60)").startswith(
        "Error: The machine ran out of memory"
    )


def test_a_second_signal_stops_at_once():
    program = """
import asyncio
import aitai.cli, sys
from aitai.run.single_job import SingleJob
async def slow_to_close():
    try:
        print(flush=True)
        await asyncio.sleep(3600)
    finally:
        await asyncio.sleep(3600)
SingleJob.validate = lambda _: slow_to_close()
sys.argv = ['aitai', 'job', 'check', '.', '--family', 'triage']
aitai.cli.main()
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert "again" in process.stdout.readline() + process.stdout.readline()
            assert process.poll() is None
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 1
        finally:
            process.kill()


def test_a_live_run_has_one_writer_and_can_be_read_and_copied(aitai, running, tmp_path):
    assert "Another aitai" in aitai("run", "--out", "my run", "--resume", code=2).stderr
    assert "--resume" in aitai("run", "--out", "my run", *sets(QUICK), code=2).stderr
    assert aitai.json("status", "my run")["state"] == "running"
    assert aitai.episodes("my run") == []
    running.kill()
    running.wait()
    shutil.copytree(tmp_path / "my run", tmp_path / "copy")
    assert [aitai.json("status", each)["state"] for each in ("my run", "copy")] == ["crashed"] * 2


def test_a_new_run_never_takes_a_folder_that_holds_anything(aitai, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "not an empty folder" in aitai("run", "--out", ".", *sets(QUICK), code=2).stderr
    assert [each.name for each in tmp_path.iterdir()] == ["notes.txt"]


def test_a_full_disk_stops_the_run_and_loses_nothing(aitai, tmp_path):
    if subprocess.run(["sh", "-c", "unshare -rm true"], capture_output=True).returncode:
        pytest.skip("A small disk of the test's own needs user namespaces.")
    command = shlex.join([sys.executable, "-m", "aitai"])
    script = f"""
        mkdir disk && mount -t tmpfs -o size=260k tmpfs disk || exit
        {command} run --out disk/run {shlex.join(sets(QUICK | {"steps": 4}))} 2>errors && exit 1
        {command} status disk/run --json >stopped
        mount -o remount,size=10m disk
        {command} run --out disk/run --resume && cp -r disk/run run
    """
    environment = psutil.Process().environ() | aitai.env | {"AITAI_HIDDEN_SEED": "of this test"}
    subprocess.run(
        ["unshare", "-rm", "sh", "-c", script], cwd=tmp_path, env=environment, check=True
    )
    errors = (tmp_path / "errors").read_text()
    assert "free space" in errors and "--resume" in errors and "Traceback" not in errors
    assert 0 < len(json.loads((tmp_path / "stopped").read_text())["steps"]) < 4
    assert [each["status"] for each in aitai.episodes("run")] == ["ok"] * 10
    assert sqlite3.connect(tmp_path / "run/run.sqlite").execute(
        "PRAGMA integrity_check"
    ).fetchone() == ("ok",)
