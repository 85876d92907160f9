"""Trains and evaluates a tiny job on a machine, before the run spends anything else."""

import asyncio
import tempfile
from collections.abc import Sequence
from pathlib import Path

from aitai import AitaiError, GenerateRequest, Job, JobSpec, Message, TrainRequest
from aitai_prime_rl.limits import SELF_TEST_SECONDS
from aitai_prime_rl.machine import Machine
from aitai_prime_rl.onboard import weights

# The reward is a hash, so that any two replies differ in it and every model gets a gradient.
TASKSET = b"""
import zlib

import verifiers.v1 as vf

__all__ = ["Words"]


class Word(vf.Task[vf.TaskData]):
    @vf.reward(weight=1.0)
    async def checksum(self, trace: vf.Trace) -> float:
        return zlib.crc32((trace.last_reply or "").encode()) / 2**32


class Words(vf.Taskset[Word, vf.TasksetConfig]):
    def load(self) -> list[Word]:
        return [Word(vf.TaskData(idx=n, prompt=f"Invent {n + 2} words.")) for n in range(8)]
"""


async def self_test(machine: Machine, models: Sequence[str]) -> None:
    # The last model is the one that is loaded.
    for model in reversed(models):
        try:
            async with asyncio.timeout(SELF_TEST_SECONDS):
                with tempfile.TemporaryDirectory() as folder:
                    await _try(machine, model, Path(folder))
        except (AitaiError, TimeoutError) as error:
            cause = str(error) or f"It took over {SELF_TEST_SECONDS} s."
            raise AitaiError(
                f"{machine.name} failed its self-test with {model}, so no job was sent to it. "
                f"If the cause is that one machine's, run again with --resume.\n{cause}"
            ) from error


async def _try(machine: Machine, model: str, adapter: Path) -> None:
    # Two steps, so that the last batch is sampled from an adapter.
    spec = JobSpec(
        model=model,
        max_steps=2,
        seq_len=256,
        lr=1e-4,
        batch_size=16,
        group_size=8,
        max_completion_tokens=16,
    )
    job = Job({"taskset.py": TASKSET}, spec)
    await machine.train(
        TrainRequest(
            episode="", job=job, lead_in="", seconds=SELF_TEST_SECONDS, seed=0, adapter=adapter
        )
    )
    trained = (adapter / weights.WEIGHTS).read_bytes()
    moved = any(values.any() for key, values in weights.tensors(trained) if "lora_B" in key)
    if not (moved and weights.is_finite(trained)):
        raise AitaiError("Training left the adapter unchanged, or not finite.")
    await machine.generate(
        GenerateRequest(
            episode="",
            model=model,
            adapter=adapter,
            chats=((Message("user", "Hello."),),),
            lead_in="",
            max_tokens=4,
        )
    )
