"""The arithmetic of the inner loop on this machine: one job's steps, and its greedy replies."""

import functools
import random
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

import jinja2
import torch

from aitai import Completion, Example, JobError, JobSpec, SftSpec
from aitai.job import problems
from aitai.job.nominal import LAPTOP_FLOPS
from aitai.types.policy import Chat
from aitai_local.model import compute, grpo, lora, sft
from aitai_local.model.choosing import Diverged
from aitai_local.model.forward import Tokens, batches
from aitai_local.model.models import Model
from aitai_local.model.sampling import Generation, generate
from aitai_local.model.tree.prefix_cache import PrefixCache

PRELOADED_PROMPTS = 2000
DIVERGED = "Training diverged: the model's numbers are not finite. Lower {}.optim.lr."

P = ParamSpec("P")
T = TypeVar("T")


def _on_its_lane(
    work: Callable[Concatenate["LocalTrainer", P], T],
) -> Callable[Concatenate["LocalTrainer", P], Coroutine[Any, Any, T]]:
    """A failure of the arithmetic is the job's fault."""

    @functools.wraps(work)
    def checked(trainer: "LocalTrainer", /, *arguments: P.args, **options: P.kwargs) -> T:
        try:
            return work(trainer, *arguments, **options)
        except Diverged:
            table = "sft" if isinstance(trainer.stage, SftSpec) else "trainer"
            raise JobError(DIVERGED.format(table)) from None
        except torch.OutOfMemoryError:
            raise JobError("The GPU ran out of memory. Use a smaller batch or seq_len.") from None

    return compute.threaded(checked)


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


class LocalTrainer:
    """An `InnerTrainer` of a fresh adapter."""

    def __init__(
        self,
        adapter: lora.Adapter,
        spec: JobSpec,
        lead_in: str,
        seed: int,
        cache: PrefixCache,
        most_seconds: float = 0,
    ) -> None:
        """`most_seconds` are nominal. 0 is no limit."""
        self._most_seconds, self._steps = most_seconds, 0
        self.adapter, self._model, self._spec, self._cache = adapter, adapter.model, spec, cache
        self._rng = random.Random(seed)
        # The seed's first number orders the tasks.
        self._rng.random()
        self._replies: list[tuple[int, Generation]] = []
        self._room = min(spec.seq_len, self._model.context)
        self._forward, self._earlier_flops = self._model.forward(), 0
        # A cache of the bound method would keep this object, and its memory, in a cycle.
        encode = functools.partial(_encode, self._model, lead_in)
        self._encode = functools.lru_cache(PRELOADED_PROMPTS)(encode)

    @property
    def nominal_seconds(self) -> float | None:
        on_cpu = self._model.network.device.type == "cpu"
        return (self._earlier_flops + self._forward.flops) / LAPTOP_FLOPS if on_cpu else None

    def _end_step(self) -> None:
        self._steps += 1
        if 0 < self._most_seconds < (self.nominal_seconds or 0):
            raise JobError(
                f"Training passed the limit of {self._most_seconds:g} nominal seconds in step "
                f"{self._steps}. Use fewer steps, prompts or layers, or a smaller model."
            )

    @_on_its_lane
    def begin(self, stage: SftSpec | JobSpec, examples: Sequence[Example]) -> None:
        self.stage, self._optimizer = stage, self.adapter.optimizer(stage.weight_decay)
        self._earlier_flops += self._forward.flops
        self._forward = forward = self._model.forward()
        if isinstance(stage, SftSpec):
            self._samples = {each.task: self._sample_of(each) for each in examples}
            inputs = [each.tokens[:-1] for each in self._samples.values()]
            # Only if they fit is the frozen layers' work shared between jobs.
            if len(batches(forward, inputs, forward.sample_tokens * 3 // 4)) > 1:
                self._forward = self._model.forward(whole=True)
                return
        else:
            inputs = [self._prompt(each) for each in examples[:PRELOADED_PROMPTS]]
        forward.preload(inputs, self._cache, "training")

    def _sample_of(self, example: Example) -> grpo.Sample:
        sample = sft.example(self._model, self._encode(example.chat), example.completion)
        if (length := len(sample.tokens) - 1) >= self._room:
            raise problems.too_long(example.task, length, self._room, with_completion=True)
        return sample

    def _prompt(self, example: Example) -> Tokens:
        if len(prompt := self._encode(example.chat)) >= self._room:
            raise problems.too_long(example.task, len(prompt), self._room)
        return prompt

    @_on_its_lane
    def imitate(self, batch: Sequence[Example], lr: float) -> float:
        loss = sft.accumulate(self._forward, [self._samples[each.task] for each in batch])
        grpo.step(self._optimizer, self._forward, self.stage.max_norm, lr)
        self._end_step()
        return loss

    @_on_its_lane
    def sample(self, chats: Mapping[int, Chat]) -> dict[int, Completion]:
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

    @_on_its_lane
    def reinforce(self, advantages: Sequence[float], lr: float) -> None:
        """Each turn is a sample of its own, with the very tokens that the model saw.

        So only its replies bear a loss, whatever the chat template does to earlier turns.
        """
        replies, self._replies, samples = self._replies, [], []
        for rollout, reply in replies:
            if advantage := advantages[rollout]:
                places = enumerate(reply.logprobs, len(reply.prompt))
                choices = [grpo.Choice(*place) for place in places]
                samples.append(grpo.Sample((*reply.prompt, *reply.tokens), choices, advantage))
        if samples:
            grpo.accumulate(self._forward, samples, self._spec.temperature)
            grpo.step(self._optimizer, self._forward, self.stage.max_norm, lr)
        self._end_step()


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
