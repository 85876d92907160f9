"""examples/slurm on a real Slurm of one node, on the loopback address."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from pods.container import free_port
from support import guides
from support.cli import sets
from support.plugins import QUICK
from support.waiting import wait_for

CONFIG = """\
ClusterName=check
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={control}
SlurmdPort={node}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={home}/munge
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/control.pid
SlurmdPidFile={home}/node.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""


def slurm(*words):
    return subprocess.run(words, capture_output=True, text=True).stdout.split()


def queue(states="pending,running,completing"):
    return slurm("squeue", "--noheader", "--format=%i", f"--states={states}")


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with contextlib.ExitStack() as stack:

        def start(*command):
            process = stack.enter_context(subprocess.Popen(command))
            stack.callback(process.terminate)

        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        home.chmod(0o755)
        (key := home / "key").write_bytes(os.urandom(128))
        key.chmod(0o600)
        host = socket.gethostname().partition(".")[0]
        config = CONFIG.format(host=host, home=home, control=free_port(), node=free_port())
        (home / "slurm.conf").write_text(config)
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SLURM_CONF", f"{home}/slurm.conf")
        files = [f"--{each}-file={home}/{each}" for each in ("key", "pid", "seed")]
        start("munged", "--foreground", "--force", f"--socket={home}/munge", *files)
        wait_for((home / "munge").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        wait_for(lambda: slurm("sinfo", "--noheader", "--format=%t") == ["idle"])
        yield


@pytest.fixture
def start(aitai, tmp_path, tiny_model):
    (info := tmp_path / "site/aitai_slurm-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: aitai-slurm\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[aitai]\nslurm = aitai_slurm\n")
    paths = f"{aitai.env['PYTHONPATH']}:{info.parent}:{guides.ROOT}/examples/slurm"
    settings = QUICK | {"tasks.models": [tiny_model], "tasks.held_out": [], "tasks_per_step": 2}
    settings |= {"backend.name": "slurm", "backend.srun": ["--cpus-per-task=2"]}
    return lambda: aitai.start("run", "--out", "run", *sets(settings), env={"PYTHONPATH": paths})


def is_training():
    for each in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            is_job = "confined/worker.py" in " ".join(each.cmdline())
            if is_job and any(parent.name() == "slurmstepd" for parent in each.parents()):
                return True
    return False


def test_a_run_of_two_steps_survives_a_cancelled_job(aitai, start):
    with start() as run:
        wait_for(lambda: is_training() or run.poll())
        slurm("scancel", *queue("running"))
        errors = run.communicate(timeout=600)[1]
    assert run.returncode == 0 and errors.count("retrying") == 1, errors
    assert [each["status"] for each in aitai.episodes("run")] == ["ok"] * 8
    wait_for(lambda: not queue())


def test_ctrl_c_leaves_nothing_in_the_queue(start, tmp_path):
    with start() as run:
        wait_for(lambda: (queue("pending") and queue("running")) or run.poll())
        run.send_signal(signal.SIGINT)
        errors = run.communicate(timeout=120)[1]
    assert "Stopped on request" in errors and not queue("pending,running")
    wait_for(lambda: not queue())
    assert not any((tmp_path / "run/plugins/backend").iterdir())
