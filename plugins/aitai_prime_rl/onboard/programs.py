"""Starts and stops prime-rl's programs."""

import contextlib
import os
import re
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
    "HF_HUB_OFFLINE": "1",
    "WANDB_MODE": "disabled",
    "VLLM_NO_USAGE_STATS": "1",
    "PRIME_LOG_LEVEL": "info",
}
# Standard input is a pipe from the worker, which closes however the worker dies. The program's
# whole process group is then killed, since vLLM's children would outlive it and hold the GPU.
LIFELINE = 'exec 3<&0 </dev/null; (read -r _ <&3; kill -KILL 0) & exec "$@" 3<&-'
WARNING = re.compile(r"^.*\bWARNING\b.*$", re.MULTILINE)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Program:
    """A Python module that runs on a TOML config, and logs beside it."""

    def __init__(self, module: str, config: Path, environment: Mapping[str, str]) -> None:
        self._name, self._log = config.stem, config.with_suffix(".log")
        # vLLM builds kernels with tools from this environment.
        paths = {"PATH": Path(sys.executable).parent, "PYTHONPATH": Path(__file__).parents[1]}
        searched = {k: f"{v}:{os.environ.get(k, '')}".rstrip(":") for k, v in paths.items()}
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", LIFELINE, "sh", sys.executable, "-m", module, "@", config],
                cwd=config.parent,
                env={**os.environ, **searched, **ENVIRONMENT, **environment},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def has_logged(self, pattern: str) -> bool:
        return re.search(pattern.encode(), self._log.read_bytes()) is not None

    def fault(self, what: str) -> Fault:
        """When a worker of vLLM dies, the cause is far above the end of the log."""
        log = self._log.read_text(errors="replace")
        first = re.search(r"\b\w*(?:Error|Exception): .{1,500}", WARNING.sub("", log[-100_000:]))
        cause = f" The first error was {first[0]}\n" if first else " "
        said = f"{what}.{cause}Its log ends:\n{log[-3000:]}"
        return Fault("machine", f"prime-rl's {self._name} program {said}")

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
