"""The inner loop: one job's supervised stage and GRPO, on one LoRA adapter, a step at a time."""

import functools
import itertools
import random
import statistics
from collections.abc import Iterator, Mapping, Sequence

import jinja2

from aitai import Completion, JobError, JobSpec, Message, advantages
from aitai.job import problems
from aitai_local.model import grpo, lora, sft
from aitai_local.model.forward import Forward, Tokens, batches
from aitai_local.model.models import Model
from aitai_local.model.sampling import Generation, generate
from aitai_local.model.tree.prefix_cache import PrefixCache

LAPTOP_FLOPS = 60e9
"""About what two cores sustain over a whole job."""
PRELOADED_PROMPTS = 2000

Chat = tuple[Message, ...]


def epochs(count: int, seed: float) -> Iterator[int]:
    """Every index below `count`, again and again, in a new order each time."""
    rng = random.Random(seed)
    while True:
        yield from rng.sample(range(count), count)


def _encode(model: Model, lead_in: str, chat: Chat) -> Tokens:
    try:
        return model.encode(model.render(chat) + lead_in)
    except jinja2.TemplateError as error:
        message = f"The model's chat template refuses a prompt: {error}"
        raise JobError(message, "taskset.py") from error


def attach(model: Model, spec: JobSpec, seed: int) -> lora.Adapter:
    """Fresh LoRA layers, as the job wants them."""
    targets = lora.matching(model, spec.target_modules)
    return lora.Adapter(model, targets, spec.rank, spec.alpha, seed)


class Training:
    """Trains a fresh adapter."""

    def __init__(
        self,
        adapter: lora.Adapter,
        spec: JobSpec,
        chats: Sequence[Chat],
        lead_in: str,
        seed: int,
        cache: PrefixCache,
    ) -> None:
        self.adapter, self._spec, self._chats = adapter, spec, chats
        self._model = model = adapter.model
        self._seed, self._rng = seed, random.Random(seed)
        self._order, self._preview = itertools.tee(epochs(len(chats), self._rng.random()))
        self._replies: list[tuple[int, Generation]] = []
        self._room = min(spec.seq_len, model.context)
        self._optimizer = self.adapter.optimizer(spec.weight_decay)
        self._cache, self._steps, self._supervised_flops = cache, 0, 0
        # A cache of the bound method would keep this object, and its memory, in a cycle.
        encode = functools.partial(_encode, model, lead_in)
        self._encode = functools.lru_cache(PRELOADED_PROMPTS)(encode)

    @functools.cached_property
    def _forward(self) -> Forward:
        """Made as RL begins, so that a job without RL never pays for its prompts."""
        spec, count, forward = self._spec, len(self._chats), self._model.forward()
        visits = spec.max_steps * spec.batch_size // spec.group_size
        first = itertools.islice(self._preview, min(count, visits, PRELOADED_PROMPTS))
        forward.preload([self._prompt(index) for index in first], self._cache, "training")
        return forward

    @property
    def nominal_seconds(self) -> float | None:
        on_cpu = self._model.network.device.type == "cpu"
        flops = self._supervised_flops + (self._forward.flops if self._steps else 0)
        return flops / LAPTOP_FLOPS if on_cpu else None

    def supervise(self, completions: Mapping[int, str]) -> Iterator[float]:
        """Take the steps of the supervised stage, and give the loss of each."""
        stage = self._spec.sft
        assert stage
        examples = []
        for index, text in completions.items():
            examples.append(sft.example(self._model, self._encode(self._chats[index]), text))
            if (length := len(examples[-1].tokens) - 1) >= self._room:
                raise problems.too_long(index, length, self._room, with_completion=True)
        order, preview = itertools.tee(epochs(len(examples), self._seed))
        first = itertools.islice(preview, min(len(examples), stage.max_steps * stage.batch_size))
        forward = self._for_examples([examples[index].tokens[:-1] for index in first])
        optimizer = self.adapter.optimizer(stage.weight_decay)
        for step in range(stage.max_steps):
            loss = sft.accumulate(forward, [examples[next(order)] for _ in range(stage.batch_size)])
            lr = stage.scheduler.rate(stage.lr, step, stage.max_steps)
            grpo.step(optimizer, forward, stage.max_norm, lr)
            self._supervised_flops = forward.flops
            yield loss

    def _for_examples(self, inputs: Sequence[Tokens]) -> Forward:
        """If they fit, the frozen layers' work is shared between jobs."""
        forward = self._model.forward()
        if len(batches(forward, inputs, forward.sample_tokens * 3 // 4)) > 1:
            return self._model.forward(whole=True)
        forward.preload(inputs, self._cache, "training")
        return forward

    def _prompt(self, index: int) -> Tokens:
        prompt = self._encode(self._chats[index])
        if len(prompt) >= self._room:
            raise problems.too_long(index, len(prompt), self._room)
        return prompt

    def next_tasks(self) -> list[int]:
        """Begin a batch: the task of each of its rollouts, group by group."""
        spec, self._replies = self._spec, []
        groups = [next(self._order) for _ in range(spec.batch_size // spec.group_size)]
        for index in groups:
            self._prompt(index)
        return [index for index in groups for _ in range(spec.group_size)]

    def sample(self, chats: Mapping[int, Chat]) -> dict[int, Completion]:
        """The next reply of each rollout that has room for one."""
        spec, replies = self._spec, {}
        prompts = {chat: self._encode(chat) for chat in set(chats.values())}
        for rollout, chat in chats.items():
            if (room := self._room - len(prompts[chat])) > 0:
                rng = random.Random(self._rng.random())
                replies[rollout] = Generation(
                    prompts[chat], min(spec.max_completion_tokens, room), rng
                )
        if replies and spec.max_completion_tokens == 1:
            self._forward.rehearse(sorted({reply.prompt for reply in replies.values()}))
        if replies:
            generate(self._forward, list(replies.values()), self._model.stops, spec.temperature)
        self._replies += replies.items()
        decode = functools.cache(self._model.decode)
        return {
            rollout: Completion(
                decode(tuple(reply.tokens)),
                prompt_tokens=len(reply.prompt),
                tokens=len(reply.tokens),
                truncated=reply.tokens[-1] not in self._model.stops,
            )
            for rollout, reply in replies.items()
        }

    def learn(self, rewards: Sequence[float]) -> float:
        """Take one step on the batch, and return its mean reward.

        Each turn is a sample of its own, with the very tokens that the model saw. So only its
        replies bear a loss, whatever the chat template does to earlier turns.
        """
        spec, size, samples = self._spec, self._spec.group_size, []
        groups = (rewards[start : start + size] for start in range(0, len(rewards), size))
        relative = [each for group in groups for each in advantages(group)]
        for rollout, reply in self._replies:
            if advantage := relative[rollout]:
                places = enumerate(reply.logprobs, len(reply.prompt))
                choices = [grpo.Choice(*place) for place in places]
                samples.append(grpo.Sample((*reply.prompt, *reply.tokens), choices, advantage))
        if samples:
            grpo.accumulate(self._forward, samples, spec.temperature)
            lr = spec.scheduler.rate(spec.lr, self._steps, spec.max_steps)
            grpo.step(self._optimizer, self._forward, spec.max_norm, lr)
        self._steps += 1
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
    replies = [Generation(each, min(max_tokens, model.context - len(each))) for each in encoded]
    forward = model.forward()
    forward.preload(sorted(encoded), cache, "answering", replies=True)
    generate(forward, replies, model.stops)
    return [model.decode(reply.tokens) for reply in replies]
