"""The inner loop: LoRA GRPO on one job, a step at a time."""

import random
import statistics
from collections.abc import Iterator, Sequence

import jinja2
import torch

from aitai import JobError, JobSpec, Message, advantages
from aitai_local import grpo, lora
from aitai_local.forward import Tokens
from aitai_local.models import Model
from aitai_local.sampling import Reply, generate
from aitai_local.shelf import Shelf

LAPTOP_FLOPS = 60e9
"""About what two cores sustain over a whole job."""
PRELOADED_PROMPTS = 2000


class Training:
    """Attaches fresh LoRA layers to `model`, and trains them."""

    def __init__(
        self,
        model: Model,
        spec: JobSpec,
        chats: Sequence[Sequence[Message]],
        lead_in: str,
        seed: int,
        shelf: Shelf,
    ) -> None:
        self._model, self._spec, self._chats, self._lead_in = model, spec, chats, lead_in
        self._rng = random.Random(seed)
        self._order = self._epochs(random.Random(self._rng.random()))
        self._replies: list[Reply] = []
        targets = lora.matching(model, spec.target_modules)
        self.adapter = lora.Adapter(model, targets, spec.rank, spec.alpha, seed)
        self._forward = model.forward()
        visits = spec.max_steps * spec.batch_size // spec.group_size
        if len(chats) <= min(visits * 5 // 4, PRELOADED_PROMPTS):
            self._forward.preload([self._prompt(index) for index in range(len(chats))], shelf)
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

    def _prompt(self, index: int) -> Tokens:
        try:
            text = self._model.render(self._chats[index])
        except jinja2.TemplateError as error:
            message = f"The model's chat template refuses the prompt of task {index}: {error}"
            raise JobError(message, "taskset.py") from error
        prompt = self._model.encode(text + self._lead_in)
        if len(prompt) >= min(self._spec.seq_len, self._model.context):
            raise JobError(
                f"The prompt of task {index} has {len(prompt)} tokens, which leaves no room for a "
                f"reply in seq_len = {self._spec.seq_len}. Raise seq_len or shorten the prompts.",
                "job.toml",
            )
        return prompt

    def sample(self) -> list[tuple[int, str]]:
        """Draw the next batch: each reply's task and text, group by group."""
        spec, self._replies, tasks = self._spec, [], []
        for _ in range(spec.batch_size // spec.group_size):
            prompt = self._prompt(index := next(self._order))
            room = min(spec.seq_len, self._model.context) - len(prompt)
            for _ in range(spec.group_size):
                rng = random.Random(self._rng.random())
                self._replies.append(Reply(prompt, min(spec.max_completion_tokens, room), rng))
                tasks.append(index)
        generate(self._forward, self._replies, self._model.stops, spec.temperature)
        return list(zip(tasks, (self._model.decode(r.tokens) for r in self._replies), strict=True))

    def learn(self, rewards: Sequence[float]) -> float:
        """Take one step on the batch just sampled, and return its mean reward."""
        size, samples = self._spec.group_size, []
        for start in range(0, len(rewards), size):
            group = slice(start, start + size)
            for reply, advantage in zip(
                self._replies[group], advantages(rewards[group]), strict=True
            ):
                if advantage:
                    places = enumerate(reply.logprobs, len(reply.prompt))
                    choices = [grpo.Choice(*place) for place in places]
                    samples.append(grpo.Sample((*reply.prompt, *reply.tokens), choices, advantage))
        if samples:
            grpo.accumulate(self._forward, samples, self._spec.temperature)
            grpo.step(self._optimizer, self._forward, self._spec.max_norm)
        return statistics.fmean(rewards)


def answer(
    model: Model,
    prompts: Sequence[str],
    lead_in: str,
    max_tokens: int,
    shelf: Shelf,
) -> list[str]:
    """The greedy reply to each prompt."""
    texts = [model.render([Message("user", prompt)]) + lead_in for prompt in prompts]
    encoded = [model.encode(text) for text in texts]
    replies = [Reply(each, min(max_tokens, model.context - len(each))) for each in encoded]
    forward = model.forward()
    forward.preload(encoded, shelf)
    generate(forward, replies, model.stops)
    return [model.decode(reply.tokens) for reply in replies]
