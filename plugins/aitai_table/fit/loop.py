"""Trains a learner in two phases, and can be resumed.

The search trains at a constant rate, and checks the validation rows now and then. It ends when its
steps or its time run out, when the model is sure of every row, or when it has been clearly worse
twice in a row. The finish goes back to the last model that was not clearly worse, adds the
validation rows to the training rows, and brings the rate down to zero.
"""

import io
import itertools
import math
import pickle
import random
import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import attrs
import torch
from torch import Tensor

from aitai import AitaiError, ConfigError
from aitai.job.inner import epochs
from aitai_local.model import grpo
from aitai_local.model.choosing import Diverged
from aitai_table.fit.learner import Example, Learner

SEARCH = 2 / 3
"""Its share of the steps and of the time."""
CHECKS, PATIENCE, WARMUP_STEPS = 4, 2, 10
SOLVED_ROWS, SOLVED_LOSS = 100, 0.01
"""With this many validation rows, all right, and at most this mean loss, the search is over."""
SAVE_SECONDS = 30
CHECK_SECONDS = 120
"""The clock alone asks for checks no closer than this, or they would use up a short budget."""


class Step(NamedTuple):
    number: int
    steps: int
    """As far as is known. The clock or the validation rows may lower it."""
    loss: float | None = None
    accuracy: float | None = None
    """On the validation rows, if they were checked."""
    is_best: bool = False


@attrs.define
class State:
    step: int = 0
    seconds: float = 0.0
    first_rows: int = 0
    """The rows that were read before the first step."""
    best: dict[str, Tensor] = attrs.Factory(dict)
    best_step: int = 0
    lowest: list[float] = attrs.Factory(list)
    """Each validation row's loss, at the check where their mean was lowest."""
    worse: int = 0
    is_solved: bool = False
    checked_step: int = 0
    finish: tuple[int, int] | None = None
    """The step at which the finish began, and its number of steps."""
    notes: list[float] = attrs.Factory(list)
    """What the caller learned between the phases, to be kept in the checkpoint."""


@attrs.define(kw_only=True)
class SupervisedTraining:
    learner: Learner
    train: Sequence[Example]
    validation: Sequence[Example]
    steps: int
    batch_size: int
    seconds: float
    seed: int
    checkpoint: Path
    state: State = attrs.field(init=False, factory=State)
    _optimizer: torch.optim.Optimizer = attrs.field(init=False)
    _began: float = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        weights = [each for each in self.learner.tensors.values() if each.requires_grad]
        self._optimizer = torch.optim.AdamW(weights, 0, fused=True)
        if self.checkpoint.exists():
            self._resume()
        self._began = time.monotonic() - self.state.seconds

    def search(self) -> Iterator[Step]:
        """It leaves the learner with the best weights."""
        state, last = self.state, max(round(self.steps * SEARCH), 1)
        if not state.best:
            first = list(itertools.islice(self._rows(0), len(self.train)))
            state.first_rows = self.learner.begin(first, self.seconds / 4)
            yield from self._check()
        rows, checked = self._rows(state.step), self._elapsed
        is_late, between = False, max(self.seconds * SEARCH / CHECKS, CHECK_SECONDS)
        while state.step < last and state.worse < PATIENCE and not (is_late or state.is_solved):
            rate = min((state.step + 1) / WARMUP_STEPS, 1)
            loss = self._step(list(itertools.islice(rows, self.batch_size)), rate)
            is_late = self._elapsed > self.seconds * SEARCH
            is_due = state.step >= min(state.checked_step + last / CHECKS, last)
            if is_due or is_late or self._elapsed > checked + between:
                yield from self._check(loss)
                checked = self._elapsed
            else:
                self._save(unless_within=SAVE_SECONDS)
                yield Step(state.step, self.steps, loss)
        self._restore(state.best)

    def finish(self) -> Iterator[Step]:
        state = self.state
        if not state.finish:
            wanted = max(state.best_step / 2, 2 * len(self.validation) / self.batch_size)
            state.finish = state.step, min(math.ceil(wanted), self.steps - state.step)
            self._save()
        (first, steps), size = state.finish, self.batch_size
        rows = self._last_rows()
        peak = min((state.best_step + 1) / WARMUP_STEPS, 1)
        for done in range(state.step - first, steps):
            loss = self._step(rows[done * size : (done + 1) * size], peak * (1 - done / steps))
            self._save(unless_within=SAVE_SECONDS * (done + 1 < steps))
            yield Step(state.step, first + steps, loss)

    @property
    def rows_seen(self) -> int:
        """How many different rows the finished model has learned from."""
        searched = max(self.state.first_rows, self.state.best_step * self.batch_size)
        earlier = itertools.islice(self._rows(0), min(searched, len(self.train)))
        return len({*earlier, *self._last_rows()})

    @property
    def _elapsed(self) -> float:
        return time.monotonic() - self._began

    def _rows(self, step: int) -> Iterator[Example]:
        order = itertools.islice(epochs(len(self.train), self.seed), step * self.batch_size, None)
        return (self.train[each] for each in order)

    def _last_rows(self) -> list[Example]:
        """The validation rows come twice if there is room, as the others have come before."""
        assert self.state.finish
        count = self.state.finish[1] * self.batch_size
        rows = [*self.validation, *self.validation][: count // 2]
        rows += itertools.islice(self._rows(self.state.best_step), count - len(rows))
        return random.Random(self.seed).sample(rows, count)

    def _step(self, examples: Sequence[Example], rate: float) -> float:
        loss = self.learner.accumulate(examples, random.Random(f"{self.seed} {self.state.step}"))
        try:
            grpo.step(self._optimizer, self.learner.forward, 1.0, self.learner.lr * rate)
        except Diverged:
            raise AitaiError("Training diverged. Try another --model.") from None
        self.state.step += 1
        return loss

    def _check(self, loss: float | None = None) -> Iterator[Step]:
        state, (accuracy, losses) = self.state, self.learner.check(self.validation)
        state.worse = state.worse + 1 if is_clearly_higher(losses, state.lowest) else 0
        state.checked_step = state.step
        if not state.worse:
            state.best, state.best_step = self._copy(), state.step
            state.lowest = min(losses, state.lowest or losses, key=sum)
            is_sure = len(losses) >= SOLVED_ROWS and statistics.fmean(losses) <= SOLVED_LOSS
            state.is_solved = is_sure and accuracy == 1
        # The caller keeps a best model before the checkpoint says that it has been found.
        yield Step(state.step, self.steps, loss, accuracy, is_best=not state.worse)
        self._save()

    def _copy(self) -> dict[str, Tensor]:
        return {name: each.detach().clone() for name, each in self.learner.tensors.items()}

    @torch.no_grad()
    def _restore(self, tensors: dict[str, Tensor]) -> None:
        for name, each in self.learner.tensors.items():
            each.copy_(tensors[name])
        self.learner.forward.weights_changed()

    def _save(self, unless_within: float = 0) -> None:
        if self._elapsed >= self.state.seconds + unless_within:
            self.state.seconds = self._elapsed
            state = attrs.asdict(self.state, recurse=False)
            partial = self.checkpoint.with_suffix(".partial")
            # PyTorch's own writer hides a full disk behind a RuntimeError.
            torch.save([state, self._copy(), self._optimizer.state_dict()], data := io.BytesIO())
            partial.write_bytes(data.getbuffer())
            partial.replace(self.checkpoint)

    def _resume(self) -> None:
        try:
            state, tensors, optimizer = torch.load(self.checkpoint, "cpu", weights_only=True)
            self.state = State(**state)
            self._restore(tensors)
            self._optimizer.load_state_dict(optimizer)
        except (
            RuntimeError,
            EOFError,
            KeyError,
            TypeError,
            ValueError,
            pickle.PickleError,
        ) as error:
            raise ConfigError(
                f"{self.checkpoint} is damaged. Delete it to train from the start."
            ) from error


def is_clearly_higher(losses: Sequence[float], others: Sequence[float]) -> bool:
    """By two standard errors. A few hundred rows cannot rank models that are closer than that."""
    if len(others) < 2:
        return False
    rises = [a - b for a, b in zip(losses, others, strict=True)]
    return statistics.fmean(rises) > 2 * statistics.stdev(rises) / math.sqrt(len(rises))
