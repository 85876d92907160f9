"""Both loops on this machine, in PyTorch."""

import os

from aitai import Backend, Plugin, PolicyTrainer, hookimpl
from aitai_local.options import BackendOptions, PolicyOptions

# OpenMP's threads spin for milliseconds while they wait for each other. With any other program on
# the same cores, that makes training ten times slower. PyTorch reads this once, as it is imported.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")


def _policy(options: PolicyOptions) -> PolicyTrainer:
    from aitai_local.policy import LocalPolicy

    return LocalPolicy(options)


def _backend(options: BackendOptions) -> Backend:
    from aitai_local.backend import LocalBackend

    return LocalBackend(options)


@hookimpl
def aitai_policy_trainers() -> list[Plugin[PolicyTrainer]]:
    return [Plugin("local", "A LoRA agent on this machine.", _policy, options=PolicyOptions)]


@hookimpl
def aitai_gpu_backends() -> list[Plugin[Backend]]:
    return [Plugin("local", "LoRA GRPO on this CPU or GPU.", _backend, options=BackendOptions)]
