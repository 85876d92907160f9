"""The inner loop on a GPU machine, which samples and learns. The job's code stays here."""

import dataclasses
from collections.abc import Mapping, Sequence

from aitai import Completion, Example, JobSpec, SftSpec
from aitai.types.policy import Chat
from aitai_prime_rl.link import Link
from aitai_prime_rl.onboard.protocol import Step


class RemoteTrainer:
    """An `InnerTrainer` on a machine that has begun the job."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self.mismatches: list[float] = []
        """The KL divergence from the sampler to the trainer, at each step of RL that was taken."""

    async def begin(self, stage: SftSpec | JobSpec, examples: Sequence[Example]) -> None:
        """The machine resets its optimizer by itself, at its first step of RL."""
        self._stage = stage

    async def imitate(self, batch: Sequence[Example], lr: float) -> None:
        examples = [(each.task, as_json(each.chat), each.completion) for each in batch]
        await self._link.call("teach", None, examples=examples, step=self._step(lr))

    async def sample(self, chats: Mapping[int, Chat]) -> dict[int, Completion]:
        # The rollouts of a group share their first chat, which is sent once.
        waiting: dict[Chat, list[int]] = {}
        for rollout, chat in chats.items():
            waiting.setdefault(chat, []).append(rollout)
        sent = [(as_json(chat), rollouts) for chat, rollouts in waiting.items()]
        replies = await self._link.call("sample", None, chats=sent)
        return {rollout: Completion(**said) for rollout, said in replies}

    async def reinforce(self, advantages: Sequence[float], lr: float) -> None:
        mismatch = await self._link.call("learn", None, advantages=advantages, step=self._step(lr))
        if mismatch is not None:
            self.mismatches.append(mismatch)

    def _step(self, lr: float) -> dict[str, float]:
        return dataclasses.asdict(Step(lr, self._stage.weight_decay, self._stage.max_norm))


def as_json(chat: Chat) -> list[dict[str, str]]:
    return [{"role": message.role, "content": message.content} for message in chat]
