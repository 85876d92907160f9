"""A policy trainer with no language model: a softmax over the options for each blank of a job.

Its "tokens" are the options that it picked, and it learns from the same advantages as any agent.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import attrs
import numpy as np

import aitai
from aitai_example.job import job_files

OPTIONS = {"steps": (2, 4, 8), "lr": (1e-5, 3e-4, 3e-2), "rank": (4, 8, 16)}


@attrs.frozen(kw_only=True)
class BanditOptions:
    """The keys of `[policy]`. aitai checks their names and types."""

    lr: float = attrs.field(default=4.0, validator=attrs.validators.gt(0))


class Bandit:
    def __init__(self, options: BanditOptions) -> None:
        self._lr = options.lr
        self._logits = np.zeros((len(OPTIONS), 3))

    def _logprobs(self) -> np.ndarray:
        return self._logits - np.logaddexp.reduce(self._logits, axis=1, keepdims=True)

    async def open(self, context: aitai.Context) -> None:
        pass

    async def sample(self, request: aitai.TurnRequest) -> aitai.Turn:
        rng, logprobs = np.random.default_rng(request.seed), self._logprobs()
        picks = tuple(int(rng.choice(3, p=np.exp(row))) for row in logprobs)
        chosen = {name: OPTIONS[name][pick] for name, pick in zip(OPTIONS, picks, strict=True)}
        calls = [
            aitai.ToolCall("write_file", json.dumps({"path": path, "content": text}))
            for path, text in job_files(request.task, **chosen).items()
        ]
        message = aitai.Message("assistant", "", (*calls, aitai.ToolCall("submit", "{}")))
        chosen = tuple(float(logprobs[blank, pick]) for blank, pick in enumerate(picks))
        return aitai.Turn(message, prompt_tokens=(), tokens=picks, logprobs=chosen)

    async def update(self, trajectories: Sequence[aitai.Trajectory]) -> aitai.Update:
        now, gradient, changes = self._logprobs(), np.zeros_like(self._logits), []
        for each in trajectories:
            for turn in each.turns:
                change = now[range(len(now)), turn.tokens] - turn.logprobs
                direction = np.eye(3)[list(turn.tokens)] - np.exp(now)
                gradient += each.advantage * np.exp(change)[:, None] * direction
                changes += change.tolist()
        self._logits += self._lr * gradient / len(trajectories)
        return aitai.Update(
            tokens=len(changes),
            importance_ratio=float(np.exp(changes).mean()),
            drift=float(np.abs(changes).mean()),
        )

    async def save(self, folder: Path) -> None:
        (folder / "logits.json").write_text(json.dumps(self._logits.tolist()))

    async def load(self, folder: Path) -> None:
        self._logits = np.array(json.loads((folder / "logits.json").read_text()))

    async def close(self) -> None:
        pass
