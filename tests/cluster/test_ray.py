"""Real Ray clusters on the loopback address, started by the tests."""

import contextlib
import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from aitai_ray import head
from support.cli import sets
from support.plugins import QUICK
from support.waiting import assert_gone, wait_for

# `ray start` will not join a cluster that listens on the loopback address alone.
NODE = """
import sys, time
from ray._private import node, parameter
options = parameter.RayParams(
    gcs_address=sys.argv[1], num_cpus=1, object_store_memory=2**28, dashboard_agent_listen_port=0
)
joined = node.Node(options, head=False)
print("joined", flush=True)
time.sleep(900)
"""


@pytest.fixture(autouse=True)
def no_web_requests(monkeypatch):
    """Any HTTP request would come to this listener, and Ray must make none."""
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        settings = {"http_proxy": url, "https_proxy": url, "no_proxy": "127.0.0.1,localhost"}
        quick = {"RAY_health_check_period_ms": "1000", "RAY_health_check_initial_delay_ms": "0"}
        monkeypatch.setattr(os, "environ", os.environ.copy() | settings | quick)
        yield
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


def settings(model, **backend):
    options = {f"backend.{key}": value for key, value in backend.items()}
    options |= {"backend.name": "ray", "backend.cpus": 1, "backend.sandbox": "landlock"}
    return QUICK | options | {"tasks.models": [model], "tasks.held_out": []}


def training_under(process):
    with contextlib.suppress(psutil.Error):
        for each in process.children(recursive=True):
            if "confined/worker.py" in " ".join(each.cmdline()):
                return True
    return False


def test_a_run_finishes_on_two_nodes_while_one_is_killed(aitai, tmp_path, tiny_model):
    head.make_private()
    with head.private_cluster(cpus=1) as address:
        command = [sys.executable, "-c", NODE, address]
        options = {"env": os.environ, "stdout": subprocess.PIPE, "start_new_session": True}
        with subprocess.Popen(command, **options) as node:
            try:
                assert b"joined\n" in node.stdout
                config = settings(tiny_model, address=address) | {"steps": 4, "group_size": 3}
                with aitai.start("run", "--out", "run", *sets(config)) as run:
                    wait_for(lambda: training_under(psutil.Process(node.pid)) or run.poll())
                    for each in psutil.Process(node.pid).children(recursive=True):
                        with contextlib.suppress(psutil.NoSuchProcess):
                            each.kill()
                    errors = run.communicate(timeout=600)[1]
            finally:
                os.killpg(node.pid, signal.SIGKILL)
    assert run.returncode == 0 and errors.count("retrying") == 1, errors
    assert [each["status"] for each in aitai.episodes("run")] == ["ok"] * 12


def test_a_private_cluster_keeps_the_contract_and_ends_with_a_killed_owner(tiny_model):
    program = f"""
import asyncio, sys, aitai.testing
backend = aitai.create_plugin("gpu_backend", "ray", workers=1, cpus=1, sandbox="landlock")
backend.close = lambda: asyncio.sleep(0)
aitai.testing.check_gpu_backend(lambda: backend, model={tiny_model!r}, job_tables=["sft"])
print("passed", flush=True)
sys.stdin.read()
"""
    head.make_private()
    command = [sys.executable, "-c", program]
    with subprocess.Popen(
        command, env=os.environ, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as owner:
        try:
            assert b"passed\n" in owner.stdout
            children = psutil.Process(owner.pid).children(recursive=True)
        finally:
            owner.kill()
    assert any("raylet" in each.name() for each in children)
    assert_gone([each.pid for each in children])


def test_a_worker_that_fits_no_node_is_a_config_error(aitai, tiny_model):
    errors = aitai("run", *sets(settings(tiny_model) | {"backend.cpus": 999}), code=2).stderr
    assert "Lower backend.cpus" in errors
