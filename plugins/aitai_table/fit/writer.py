"""A model that writes its answer: a job's supervised stage, on the top layers."""

import math
import random
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs
import torch
from torch import Tensor

from aitai import Message
from aitai_local.model import grpo, lora, models, sft
from aitai_local.model.forward import Tokens, batches
from aitai_local.model.sampling import Generation, generate
from aitai_table.fit import controls
from aitai_table.fit.learner import Check, Example, attach, switched_off
from aitai_table.job import TRAINED
from aitai_table.saved import ADAPTER

PLACE = "\0"


def frame(model: models.Model, question: str, lead_in: str) -> tuple[str, str]:
    """What stands before and after a text, in the model's chat template."""
    before, _, after = model.render([Message("user", question + PLACE)]).rpartition(PLACE)
    return before, after + lead_in


class Writer:
    lr = 1e-3

    def __init__(
        self,
        model: models.Model,
        question: str,
        lead_in: str,
        tokens: int,
        start: Path | int,
        is_literal: bool,
    ) -> None:
        """`start` is a saved model's folder, or the seed of a new one. `tokens` bounds a reply.

        With `is_literal`, text that looks like a control token stays text.
        """
        self.model, self.escapes = model, controls.escapes(model) if is_literal else {}
        self.frame = frame(model, controls.escaped(question, self.escapes), lead_in)
        self.tokens = min(tokens, model.context // 2)
        self.prompt_tokens = model.context - self.tokens - 1
        if isinstance(start, Path):
            self._adapter = lora.Adapter.open(model, start / ADAPTER)
            lora.merge(model)
        else:
            self._adapter = attach(model, round(models.depth(model.name) * TRAINED), start)
        self.forward = model.forward(whole=True)

    @property
    def tensors(self) -> Mapping[str, Tensor]:
        return self._adapter.weights

    def _prompt(self, text: str) -> Tokens:
        prompt = controls.escaped(text, self.escapes).join(self.frame)
        return self.model.encode(prompt)[-self.prompt_tokens :]

    def _reply(self, target: str) -> Tokens:
        as_text = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        return (*self.model.tokenizer.encode(f" {target}", **as_text), self.model.end)

    def _samples(self, examples: Sequence[Example]) -> list[grpo.Sample]:
        return [sft.sample(self._prompt(text), self._reply(to)) for text, to in examples]

    def begin(self, examples: Sequence[Example], seconds: float) -> int:
        return 0

    def accumulate(self, examples: Sequence[Example], rng: random.Random) -> float:
        return sft.accumulate(self.forward, self._samples(examples))

    @torch.no_grad()
    def check(self, examples: Sequence[Example]) -> Check:
        """Greedy decoding gives a target just when each of its tokens is the likeliest."""
        samples, right, losses = self._samples(examples), 0, [0.0] * len(examples)
        inputs = [each.tokens[:-1] for each in samples]
        for batch in batches(self.forward, inputs, min(self.forward.train_tokens, 512)):
            places = [[choice.position - 1 for choice in samples[n].choices] for n in batch]
            features, rows = self.forward.at([inputs[n] for n in batch], places)
            together = self.forward.logits(features[rows]).float()
            each_logits = torch.split(together, list(map(len, places)))
            for n, logits in zip(batch, each_logits, strict=True):
                wanted = torch.tensor(samples[n].tokens[-len(logits) :], device=logits.device)
                right += logits.argmax(1).equal(wanted)
                losses[n] = torch.nn.functional.cross_entropy(logits, wanted).item()
        return Check(right / len(examples), losses)

    def predict(self, texts: Sequence[str], tokens: int | None = None) -> list[tuple[str, float]]:
        replies = [Generation(self._prompt(text), tokens or self.tokens) for text in texts]
        # Whatever it trains in, it answers as the saved model will.
        exact = attrs.evolve(self.model, arithmetic="float32")
        generate(exact.forward(), replies, self.model.stops)
        return [(self.model.decode(each.tokens), math.exp(sum(each.logprobs))) for each in replies]

    def guess(self, texts: Sequence[str], targets: Sequence[str]) -> list[str]:
        """An untrained model rarely stops, so it is cut off soon after the longest target."""
        longest = max(len(self._reply(each)) for each in targets)
        with switched_off(self._adapter):
            return [reply for reply, _ in self.predict(texts, min(longest + 1, self.tokens))]

    def save(self, folder: Path) -> None:
        (folder / ADAPTER).mkdir()
        self._adapter.save(folder / ADAPTER)
