"""Starts SkyRL's Tinker server on loopback, from the environment that scripts/real/skyrl made."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx

from support.waiting import wait_for

SITE = Path(__file__).with_name("site")


@contextlib.contextmanager
def skyrl(model, folder):
    """Gives the server's URL. Its log, database and checkpoints go in `folder`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # JAX compiles once for each shape of batch, so every batch has one sequence.
    backend = {"train_micro_batch_size": 1, "sample_max_num_sequences": 1}
    backend |= {"max_lora_adapters": 16, "max_lora_rank": 8}
    # The server reads its parent's command line, to start its engine through uv in the same way.
    command = ["uv", "run", "--no-project", "-m", "skyrl.tinker.api"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--base-model", model]
    command += ["--backend", "jax", "--backend-config", json.dumps(backend)]
    command += ["--checkpoints-base", str(folder), "--database-url", f"sqlite:///{folder}/sky.db"]
    environment = os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "UV_PYTHON": str(Path(os.environ["AITAI_SKYRL"], "bin", "python")),
        "VIRTUAL_ENV": os.environ["AITAI_SKYRL"],
        "PYTHONPATH": str(SITE / "server"),
        "JAX_PLATFORMS": "cpu",
        "UV_OFFLINE": "1",
        "HF_HUB_OFFLINE": "1",
    }
    url, log = f"http://127.0.0.1:{port}", folder / "skyrl.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=output, process_group=0
        )

    def is_up():
        assert process.poll() is None, log.read_text()
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{url}/api/v1/healthz", trust_env=False).is_success

    try:
        wait_for(is_up)
        yield url
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
