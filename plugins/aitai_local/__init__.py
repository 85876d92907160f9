"""Both loops on this machine, in PyTorch."""

import json
import os
from collections.abc import AsyncIterator
from pathlib import Path

import psutil

from aitai import Backend, Check, Plugin, PolicyTrainer, hookimpl
from aitai_local.options import BackendOptions, PolicyOptions

# OpenMP's threads spin for milliseconds while they wait for each other. With any other program on
# the same cores, that makes training ten times slower. PyTorch reads this once, as it is imported.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")

MEMORY_GB = 6


def _policy(options: PolicyOptions) -> PolicyTrainer:
    from aitai_local.policy import LocalPolicy

    return LocalPolicy(options)


def _backend(options: BackendOptions) -> Backend:
    from aitai_local.backend import LocalBackend

    return LocalBackend(options)


def _adapter(place: str) -> dict[str, str] | None:
    folder = Path(place).resolve()
    try:
        config = json.loads((folder / "adapter_config.json").read_bytes())
        model = config.get("base_model_name_or_path")
    except (OSError, ValueError, AttributeError):
        return None
    return {"adapter": str(folder), **({"model": model} if model else {})}


async def _doctor(options: object) -> AsyncIterator[Check]:
    memory = psutil.virtual_memory().total / 1e9
    detail = f"{memory:.0f} GB; the default models want {MEMORY_GB} GB."
    yield Check("memory", memory >= MEMORY_GB, detail)


@hookimpl
def aitai_policy_trainers() -> list[Plugin[PolicyTrainer]]:
    about = "A LoRA agent on this machine."
    return [Plugin("local", about, _policy, options=PolicyOptions, doctor=_doctor, opens=_adapter)]


@hookimpl
def aitai_gpu_backends() -> list[Plugin[Backend]]:
    about = "LoRA GRPO on this CPU or GPU."
    return [Plugin("local", about, _backend, options=BackendOptions, doctor=_doctor)]


@hookimpl
def aitai_defaults() -> dict[str, str]:
    return {"policy.name": "local", "backend.name": "local"}
