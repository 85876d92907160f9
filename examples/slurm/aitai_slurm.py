"""A Slurm backend. The nodes need this Python with aitai, and must share `folder` with the run."""

import asyncio
import contextlib
import math
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import attrs

import aitai

PASSED_ON = ("PATH", "HOME", "LD_LIBRARY_PATH", "HF_HOME", "HF_HUB_OFFLINE", "XDG_CACHE_HOME")
"""With Slurm's own, these are all the variables that a node gets. Your keys stay here."""


@attrs.frozen(kw_only=True)
class Options:
    srun: tuple[str, ...] = ("--cpus-per-task=2",)
    """More arguments, such as "--partition=gpu" and "--gpus=1"."""
    jobs: int = 4
    """The most that are queued or running at once."""
    folder: str | None = None
    """By default, one within the run's."""
    usd_per_hour: float = 0


class Slurm(aitai.CommandBackend):
    def __init__(self, options: Options) -> None:
        super().__init__(
            most=options.jobs,
            folder=Path(options.folder) if options.folder else None,
            linger_seconds=3,
            usd_per_hour=options.usd_per_hour,
        )
        self._srun = options.srun

    async def run(self, arguments: Sequence[str], folder: Path, seconds: float) -> None:
        name = f"--job-name={folder.name}"
        process = await asyncio.create_subprocess_exec(
            *("srun", name, "--ntasks=1", f"--time={math.ceil(seconds / 60)}", *self._srun),
            *(sys.executable, "-m", "aitai", *arguments),
            cwd=folder,
            env={k: v for k, v in os.environ.items() if k in PASSED_ON or k.startswith("SLURM_")},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            # Ctrl-C goes to aitai alone, which then cancels this call.
            start_new_session=True,
        )
        try:
            printed, _ = await process.communicate()
        except asyncio.CancelledError:
            # srun takes its job with it, whether that is queued or running.
            with contextlib.suppress(ProcessLookupError):
                process.terminate()
            await process.communicate()
            raise
        if process.returncode:
            raise aitai.InfraError(
                f"srun failed: {printed.decode(errors='replace')[-500:].strip()}"
            )


@aitai.hookimpl
def aitai_gpu_backends() -> list[aitai.Plugin[aitai.Backend]]:
    return [
        aitai.Plugin(
            "slurm",
            "The local backend on the nodes of a Slurm cluster.",
            Slurm,
            options=Options,
            unavailable=lambda: None if shutil.which("srun") else "srun is not on the PATH.",
            resumable=tuple(attrs.fields_dict(Options)),
            job_tables=("sft", "trainer.scheduler"),
        )
    ]
