"""Shows that a machine learns, and that what it learns reaches its sampler, before any job."""

import asyncio
import time
from collections.abc import Sequence

import attrs
import structlog

from aitai import AitaiError, Example, JobSpec, Message, Speed
from aitai.types.policy import Chat
from aitai_prime_rl.limits import SELF_TEST_SECONDS
from aitai_prime_rl.machine import Machine
from aitai_prime_rl.onboard import weights
from aitai_prime_rl.onboard.protocol import MOST_MISMATCH, PRIME_RL
from aitai_prime_rl.trainer import RemoteTrainer

log = structlog.get_logger()

CHATS = [(Message("user", f"Invent {n + 2} words."),) for n in range(8)]
EXAMPLES = [Example(n, chat, "Zebra quartz.") for n, chat in enumerate(CHATS)]
"""No model would say this, so learning it moves the probabilities far more than rounding can."""
RL_LR, SUPERVISED_LR, SUPERVISED_STEPS = 1e-5, 1e-3, 6
LEAST_SHIFT = 0.02
TIMED = [
    (Message("user", "Go on counting: " + " ".join(map(str, range(n, n + 100)))),)
    for n in range(16)
]
"""About 300 tokens each, so that the batch fills more than one of the trainer's micro-batches."""


async def self_test(machine: Machine, models: Sequence[str]) -> dict[str, Speed]:
    """Returns the machine's speed with each model."""
    speeds = {}
    # The last model is the one that is loaded.
    for model in reversed(models):
        try:
            async with asyncio.timeout(SELF_TEST_SECONDS):
                speeds[model] = await _try(machine, model)
        except (AitaiError, TimeoutError) as error:
            cause = str(error) or f"It took over {SELF_TEST_SECONDS} s."
            raise AitaiError(
                f"{machine.name} failed its self-test with {model}, so no job was sent to it. "
                f"If the cause is that one machine's, run again with --resume.\n{cause}"
            ) from error
    return speeds


async def _try(machine: Machine, model: str) -> Speed:
    spec = JobSpec(
        model=model,
        max_steps=4 + SUPERVISED_STEPS,
        seq_len=512,
        batch_size=len(CHATS),
        group_size=len(CHATS),
        max_completion_tokens=16,
    )
    trainer = await machine.begin(spec, lead_in="", seed=0)
    await trainer.begin(spec, EXAMPLES)
    # The sampler serves the base model, then an adapter, then a very different one in its place.
    await _rl_step(trainer, CHATS)
    await _rl_step(trainer, CHATS)
    speed = await _rl_step(trainer, TIMED)
    for _ in range(SUPERVISED_STEPS):
        await trainer.imitate(EXAMPLES, SUPERVISED_LR)
    await _rl_step(trainer, CHATS)
    trained = (await machine.adapter())[weights.WEIGHTS]
    await machine.end()
    if not any(values.any() for key, values in weights.tensors(trained) if "lora_B" in key):
        raise AitaiError("Training left the adapter unchanged.")
    shift, mismatch = await machine.shift(CHATS), max(trainer.mismatches)
    log.debug("self-test", model=model, shift=shift, mismatch=mismatch, **attrs.asdict(speed))
    fix = f"Use prime-rl {PRIME_RL}, with the vLLM that it installs."
    if shift < LEAST_SHIFT:
        raise AitaiError(
            f"vLLM ignores the adapter: a trained one moved its log-probabilities by {shift:.3f}, "
            f"and should by over {LEAST_SHIFT}. No job would learn. {fix}"
        )
    if mismatch > MOST_MISMATCH:
        raise AitaiError(
            f"vLLM and the trainer disagree: their mismatch KL is {mismatch:.3g}, and should be "
            f"under {MOST_MISMATCH}. vLLM may hold an old adapter, or a part of one. {fix}"
        )
    return speed


async def _rl_step(trainer: RemoteTrainer, chats: Sequence[Chat]) -> Speed:
    began = time.monotonic()
    replies = (await trainer.sample(dict(enumerate(chats)))).values()
    if not replies:
        raise AitaiError("The model's context has no room for a prompt of 300 tokens.")
    sampled = time.monotonic()
    await trainer.reinforce([(-1.0) ** n for n in range(len(chats))], RL_LR)
    tokens = sum(each.prompt_tokens + each.tokens for each in replies)
    return Speed(
        sampled=max(each.tokens for each in replies) / (sampled - began),
        trained=tokens / (time.monotonic() - sampled),
    )
