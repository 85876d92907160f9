"""The `local` policy trainer: the agent is a LoRA adapter on a Hugging Face model."""

import asyncio
import collections
import io
import itertools
import math
import random
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs
import torch

from aitai import (
    AitaiError,
    ConfigError,
    Context,
    InfraError,
    Message,
    Trajectory,
    Turn,
    TurnRequest,
    Update,
)
from aitai.errors import redact
from aitai_local.agent import builtin, chat, grammar, guide, self_distillation
from aitai_local.model import compute, grpo, lora, models, sft
from aitai_local.model.choosing import Diverged
from aitai_local.model.export import verify
from aitai_local.model.forward import Tokens
from aitai_local.model.sampling import Generation, generate
from aitai_local.options import PolicyOptions

OPTIMIZER = "optimizer.pt"
MAX_NORM = 1.0
GATHER_SECONDS = 0.05
"""A free turn waits this long for others, since a batch costs little more than one reply."""
DEMONSTRATION_ROOM = 3
"""No job trains during a warm start, so its batches are this much larger, and share more."""
KEPT_REPLIES = 8
DIVERGED = "The agent has diverged. Run again with a lower policy.lr."
EXPORT_NOTES = "`aitai eval FOLDER` scores it, and `policy.adapter` starts a local run from it.\n"


class LocalPolicy:
    def __init__(self, options: PolicyOptions) -> None:
        self._options = options
        self._waiting: list[Generation] = []
        self._replies: collections.deque[Tokens] = collections.deque(maxlen=KEPT_REPLIES)

    async def open(self, context: Context) -> None:
        async with compute.lock():
            await compute.run(lambda: self._open(context))

    def _open(self, context: Context) -> None:
        options = self._options
        # In a guided run the jobs take nearly all the time, so there is nothing to gain.
        arithmetic = options.precision if options.mode == "free" else "float32"
        self._model = model = models.borrow(options.model, options.device, arithmetic=arithmetic)
        self._adapter = self._attach(context.seed)
        self._forward = model.forward()
        if options.adapter:
            self._read_replies(builtin.folder(options.adapter))
        # Over several steps on one batch, long momentum would carry the weights too far.
        betas = (0.9 if options.epochs == 1 else 0.5, 0.95)
        self._optimizer = torch.optim.AdamW(
            self._adapter.weights.values(), options.lr, betas=betas, weight_decay=0
        )
        if options.mode == "guided":
            self._vocabulary = guide.vocabulary(model)
            self._depths = {name: models.depth(name) for name in context.models}

    def _attach(self, seed: int) -> lora.Adapter:
        model, options = self._model, self._options
        top = lora.top_layers(model, options.layers or models.depth(options.model))
        if not options.adapter:
            return lora.Adapter(model, top, options.rank, 4 * options.rank, seed)
        try:
            adapter = lora.Adapter.open(model, builtin.folder(options.adapter))
        except InfraError as error:
            raise ConfigError(
                f"{error} Give policy.adapter the folder of a LoRA adapter of policy.model."
            ) from error
        if options.layers:
            adapter.train_only(top)
        if not any(each.requires_grad for each in adapter.weights.values()):
            raise ConfigError(
                f"policy.adapter has no weights on the top {options.layers} layers. Set "
                "policy.layers = 0 to train those that it has."
            )
        return adapter

    def _read_replies(self, folder: Path) -> None:
        if (speculator := self._forward.speculator) and (
            path := folder / builtin.REPLIES
        ).is_file():
            texts = path.read_text("utf-8", "replace").split(builtin.BETWEEN_REPLIES)
            self._replies.extend(map(self._model.encode, texts[-KEPT_REPLIES:]))
            for reply in self._replies:
                speculator.read(reply)

    async def sample(self, request: TurnRequest) -> Turn:
        if self._options.mode == "guided":
            request = grammar.narrowed(request)
        prompt = chat.prompt(self._model, request)
        room = min(request.max_tokens, self._model.context - len(prompt))
        if most := self._options.max_tokens:
            if (left := most - sum(each.length for each in request.earlier)) <= 0:
                return Turn(Message("assistant", "The agent ran out of tokens."), prompt, (), ())
            room = min(room, left)
        reply, pattern = Generation(prompt, room, random.Random(request.seed)), ""
        if self._options.mode == "guided":
            pattern = grammar.turn_pattern(request, self._depths)
            reply.guide = guide.PatternGuide(self._vocabulary, pattern)
        self._waiting.append(reply)
        await asyncio.sleep(0 if pattern else GATHER_SECONDS)
        async with compute.lock():
            if reply in self._waiting:
                # A guided turn is nearly all forced, and gains little from a batch. Alone, its
                # rounding does not depend on what else was waiting, so a run repeats exactly.
                batch = [reply] if pattern else self._waiting
                self._waiting = [each for each in self._waiting if each not in batch]
                opening = request.earlier[0].prompt_tokens if request.earlier else prompt
                await self._generate(batch, opening if pattern else ())
        if not pattern:
            self._replies.append(tuple(reply.tokens))
        message = chat.parse(self._model.decode(reply.tokens))
        return Turn(message, prompt, tuple(reply.tokens), tuple(reply.logprobs), note=pattern)

    async def _generate(self, batch: list[Generation], opening: Tokens) -> None:
        def work() -> None:
            if 0 < len(opening) < self._model.context:
                self._forward.start_from(opening)
            options = self._options
            generate(self._forward, batch, self._model.stops, options.temperature, options.min_p)

        try:
            await compute.run(work)
        except Diverged:
            raise AitaiError(DIVERGED) from None
        except BaseException:
            # Whoever is next finishes the others' replies.
            self._waiting += batch[1:]
            raise

    async def update(self, trajectories: Sequence[Trajectory]) -> Update:
        async with compute.lock():
            return await compute.run(lambda: self._update(trajectories))

    def _update(self, trajectories: Sequence[Trajectory]) -> Update:
        by_task = itertools.groupby(
            (each for each in trajectories if each.turns), lambda each: each.turns[0].prompt_tokens
        )
        tasks = [
            [
                grpo.Sample(turn.prompt_tokens + turn.tokens, [*self._choices(turn)], e.advantage)
                for e in episodes
                for turn in e.turns
            ]
            for _, episodes in by_task
        ]
        options = self._options
        distills = options.loss == "self-distillation"
        samples = list(
            self_distillation.in_question(tasks) if distills else itertools.chain(*tasks)
        )
        # A guided run repeats exactly. A free one reuses what sampling left of the frozen layers.
        if options.mode == "guided":
            self._forward = self._model.forward()
        try:
            update = self._learn(samples)
            kl = grpo.divergence(self._forward, samples, options.temperature) / len(trajectories)
        finally:
            # The work on these replies is of no further use, and would grow to a gigabyte.
            self._forward.trim()
            compute.release_memory()
        return attrs.evolve(update, kl=kl if update.applied and math.isfinite(kl) else None)

    def _learn(self, samples: Sequence[grpo.Sample]) -> Update:
        forward, options, updates = self._forward, self._options, []
        if options.loss == "self-distillation":
            return self_distillation.fit(
                self._optimizer, forward, samples, options.temperature, options.epochs, MAX_NORM
            )
        try:
            for _ in range(options.epochs):
                updates.append(grpo.accumulate(forward, samples, options.temperature))
                grpo.step(self._optimizer, forward, MAX_NORM)
        except Diverged:
            return attrs.evolve(updates[0], applied=len(updates) > 1)
        return updates[0]

    async def as_turn(self, request: TurnRequest, message: Message) -> Turn:
        tokens = (*self._model.encode(chat.format_reply(message)), self._model.end)
        return Turn(message, chat.prompt(self._model, request), tokens, ())

    async def imitate(self, turns: Sequence[Turn], rate: float) -> float:
        def work() -> float:
            examples = [sft.sample(each.prompt_tokens, each.tokens) for each in turns]
            usual = self._forward.train_tokens
            if self._model.network.device.type == "cpu":
                self._forward.train_tokens *= DEMONSTRATION_ROOM
            try:
                loss = sft.accumulate(self._forward, examples)
            finally:
                self._forward.train_tokens = usual
            grpo.step(self._optimizer, self._forward, MAX_NORM, self._options.lr * rate)
            compute.release_memory()
            return loss

        self._replies.append(max((each.tokens for each in turns), key=len))
        async with compute.lock():
            try:
                return await compute.run(work)
            except Diverged:
                raise AitaiError(DIVERGED) from None

    def _choices(self, turn: Turn) -> Iterator[grpo.Choice]:
        start = len(turn.prompt_tokens)
        if not turn.note:
            yield from (grpo.Choice(*each) for each in enumerate(turn.logprobs, start))
            return
        for index, mask in guide.PatternGuide(self._vocabulary, turn.note).replay(turn.tokens):
            yield grpo.Choice(start + index, turn.logprobs[index], mask)

    async def save(self, folder: Path) -> None:
        self._adapter.save(folder)
        if texts := [self._model.decode(each, keep_stop=True) for each in self._replies]:
            (folder / builtin.REPLIES).write_text(
                redact(builtin.BETWEEN_REPLIES.join(texts)), "utf-8"
            )
        # Given a path, torch would report a full disk as an internal error.
        state = io.BytesIO()
        torch.save(self._optimizer.state_dict(), state)
        (folder / OPTIMIZER).write_bytes(state.getvalue())

    async def load(self, folder: Path) -> None:
        try:
            self._adapter.load(folder)
        except InfraError as error:
            raise ValueError(str(error)) from error
        self._forward = self._model.forward()
        self._read_replies(folder)
        state = torch.load(folder / OPTIMIZER, map_location="cpu", weights_only=True)
        self._optimizer.load_state_dict(state)

    async def export(self, checkpoint: Path, out: Path) -> None:
        # An export may be published, so the replies stay behind: they can quote a user's data.
        for name in (lora.WEIGHTS, lora.CONFIG):
            shutil.copyfile(checkpoint / name, out / name)
        await compute.run(lambda: verify(out))
        (out / "README.md").write_text(EXPORT_NOTES, "utf-8")

    async def close(self) -> None:
        self._waiting.clear()
