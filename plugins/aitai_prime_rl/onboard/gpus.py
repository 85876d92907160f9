"""Finds the machine's GPUs."""

import subprocess

from .protocol import Fault

MIN_SHARED_MIB = 20_000


def listed() -> dict[str, str]:
    """The memory of each GPU in MiB, by its index."""
    query = ["nvidia-smi", "--query-gpu=index,memory.total", "--format=csv,noheader,nounits"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        raise Fault("machine", f"No NVIDIA GPU answers: {error}") from error
    return dict(line.split(", ") for line in listing.stdout.splitlines())


def choose(wanted: list[str]) -> list[str]:
    """The GPUs for one job at a time: those wanted, or else the first two."""
    memory = listed()
    gpus = wanted or list(memory)[:2]
    if not gpus or not set(gpus) <= set(memory):
        raise Fault("setup", f"The machine has the GPUs {list(memory)}, not {wanted or 'any'}.")
    if len(gpus) == 1 and (size := memory[gpus[0]]).isdigit() and int(size) < MIN_SHARED_MIB:
        message = f"The sampler and the trainer need {MIN_SHARED_MIB:,} MiB to share a GPU"
        raise Fault("setup", f"{message}, and this one has {size}. Use two, or a larger.")
    return gpus
