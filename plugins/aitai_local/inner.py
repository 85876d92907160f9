"""The inner loop: LoRA GRPO on one job, a step at a time."""

import random
import statistics
from collections.abc import Iterator, Mapping, Sequence

import jinja2
import torch

from aitai import JobError, JobSpec, Message, advantages
from aitai_local import grpo, lora
from aitai_local.forward import Tokens
from aitai_local.models import Model
from aitai_local.prefix_cache import PrefixCache
from aitai_local.sampling import Reply, generate

LAPTOP_FLOPS = 60e9
"""About what two cores sustain over a whole job."""
PRELOADED_PROMPTS = 2000

Chat = tuple[Message, ...]


class Training:
    """Attaches fresh LoRA layers to `model`, and trains them."""

    def __init__(
        self,
        model: Model,
        spec: JobSpec,
        chats: Sequence[Chat],
        lead_in: str,
        seed: int,
        cache: PrefixCache,
    ) -> None:
        self._model, self._spec, self._chats, self._lead_in = model, spec, chats, lead_in
        self._rng = random.Random(seed)
        self._order = self._epochs(random.Random(self._rng.random()))
        self._replies: list[tuple[int, Reply]] = []
        self._room = min(spec.seq_len, model.context)
        targets = lora.matching(model, spec.target_modules)
        self.adapter = lora.Adapter(model, targets, spec.rank, spec.alpha, seed)
        self._forward = model.forward()
        visits = spec.max_steps * spec.batch_size // spec.group_size
        if len(chats) <= min(visits * 5 // 4, PRELOADED_PROMPTS):
            self._forward.preload([self._prompt(index) for index in range(len(chats))], cache)
        self._optimizer = torch.optim.AdamW(
            self.adapter.weights.values(), spec.lr, weight_decay=spec.weight_decay, fused=True
        )

    @property
    def nominal_seconds(self) -> float | None:
        on_cpu = self._model.network.device.type == "cpu"
        return self._forward.flops / LAPTOP_FLOPS if on_cpu else None

    def _epochs(self, rng: random.Random) -> Iterator[int]:
        while True:
            yield from rng.sample(range(len(self._chats)), len(self._chats))

    def _encode(self, chat: Chat) -> Tokens:
        try:
            return self._model.encode(self._model.render(chat) + self._lead_in)
        except jinja2.TemplateError as error:
            message = f"The model's chat template refuses a prompt: {error}"
            raise JobError(message, "taskset.py") from error

    def _prompt(self, index: int) -> Tokens:
        prompt = self._encode(self._chats[index])
        if len(prompt) >= self._room:
            raise JobError(
                f"The prompt of task {index} has {len(prompt)} tokens, which leaves no room for a "
                f"reply in seq_len = {self._spec.seq_len}. Raise seq_len or shorten the prompts.",
                "job.toml",
            )
        return prompt

    def next_tasks(self) -> list[int]:
        """Begin a batch: the task of each of its rollouts, group by group."""
        spec, self._replies = self._spec, []
        groups = [next(self._order) for _ in range(spec.batch_size // spec.group_size)]
        for index in groups:
            self._prompt(index)
        return [index for index in groups for _ in range(spec.group_size)]

    def sample(self, chats: Mapping[int, Chat]) -> dict[int, str]:
        """The next reply of each rollout that has room for one."""
        spec, replies = self._spec, {}
        prompts = {chat: self._encode(chat) for chat in set(chats.values())}
        for rollout, chat in chats.items():
            if (room := self._room - len(prompts[chat])) > 0:
                rng = random.Random(self._rng.random())
                replies[rollout] = Reply(prompts[chat], min(spec.max_completion_tokens, room), rng)
        if replies:
            generate(self._forward, list(replies.values()), self._model.stops, spec.temperature)
        self._replies += replies.items()
        return {rollout: self._model.decode(reply.tokens) for rollout, reply in replies.items()}

    def learn(self, rewards: Sequence[float]) -> float:
        """Take one step on the batch, and return its mean reward.

        Each turn is a sample of its own, with the very tokens that the model saw. So only its
        replies bear a loss, whatever the chat template does to earlier turns.
        """
        size, samples = self._spec.group_size, []
        groups = (rewards[start : start + size] for start in range(0, len(rewards), size))
        relative = [each for group in groups for each in advantages(group)]
        for rollout, reply in self._replies:
            if advantage := relative[rollout]:
                places = enumerate(reply.logprobs, len(reply.prompt))
                choices = [grpo.Choice(*place) for place in places]
                samples.append(grpo.Sample((*reply.prompt, *reply.tokens), choices, advantage))
        if samples:
            grpo.accumulate(self._forward, samples, self._spec.temperature)
            grpo.step(self._optimizer, self._forward, self._spec.max_norm)
        return statistics.fmean(rewards)


def answer(
    model: Model,
    chats: Sequence[Chat],
    lead_in: str,
    max_tokens: int,
    cache: PrefixCache,
) -> list[str]:
    """The greedy reply to each chat."""
    encoded = [model.encode(model.render(chat) + lead_in) for chat in chats]
    replies = [Reply(each, min(max_tokens, model.context - len(each))) for each in encoded]
    forward = model.forward()
    forward.preload(encoded, cache)
    generate(forward, replies, model.stops)
    return [model.decode(reply.tokens) for reply in replies]
