"""One plugin of each kind. Every aitai command imports this module, so it stays light."""

import aitai
from aitai_example.bandit import Bandit, BanditOptions
from aitai_example.larger import Larger
from aitai_example.polite import Polite, PoliteOptions


def _backend(options: object) -> aitai.Backend:
    from aitai_example.backend import PeftBackend

    return PeftBackend()


@aitai.hookimpl
def aitai_policy_trainers() -> list[aitai.Plugin[aitai.Policy]]:
    return [aitai.Plugin("bandit", "Learns a job's settings.", Bandit, options=BanditOptions)]


@aitai.hookimpl
def aitai_gpu_backends() -> list[aitai.Plugin[aitai.Backend]]:
    about, tables = "GRPO in plain transformers and peft.", ("sft", "trainer.scheduler")
    return [aitai.Plugin("peft", about, _backend, job_tables=tables)]


@aitai.hookimpl
def aitai_sandbox_executors() -> list[aitai.Plugin[aitai.SandboxExecutor]]:
    return [aitai.Plugin("polite", "Job code yields the CPU.", Polite, options=PoliteOptions)]


@aitai.hookimpl
def aitai_task_families() -> list[aitai.Plugin[aitai.Family]]:
    return [aitai.Plugin("larger", "Say which of two numbers is larger.", lambda _: Larger())]
