"""Starts and stops prime-rl's programs."""

import asyncio
import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from .protocol import Fault

# prime-rl's launcher sets the first three.
ENVIRONMENT = {
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    "PYTHONUNBUFFERED": "1",
    "OMP_NUM_THREADS": "1",
    "WANDB_MODE": "disabled",
    "VLLM_NO_USAGE_STATS": "1",
    "PRIME_LOG_LEVEL": "info",
    "PRIME_VF_LOG_LEVEL": "warning",
}


def _die_with_parent() -> None:
    set_death_signal = 1
    ctypes.CDLL(None).prctl(set_death_signal, signal.SIGKILL)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Program:
    def __init__(
        self, module: str, folder: Path, file: str, *flags: str, environment: Mapping[str, str]
    ) -> None:
        self._module = module
        config = folder / file
        self.log = config.with_suffix(".log")
        # vLLM builds kernels with tools from this environment, and the bridge lies in `folder`.
        paths = {"PATH": Path(sys.executable).parent, "PYTHONPATH": folder}
        searched = {k: f"{v}:{os.environ.get(k, '')}".rstrip(":") for k, v in paths.items()}
        with self.log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", f"prime_rl.{module}", "@", config, *flags],
                cwd=folder,
                env={**os.environ, **searched, **ENVIRONMENT, **environment},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=_die_with_parent,
            )

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def fault(self, what: str) -> Fault:
        tail = self.log.read_text(errors="replace")[-3000:]
        return Fault("machine", f"prime-rl's {self._module} {what}. Its log ends:\n{tail}")

    def check(self) -> None:
        if code := self._process.poll():
            raise self.fault(f"ended with status {code}")

    async def finish(self) -> None:
        while self.running:
            await asyncio.sleep(0.05)
        self.check()

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
