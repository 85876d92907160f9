"""A task together with the means to judge it. Only `task` is ever shown to the agent."""

import functools
import random
from collections.abc import Sequence

import attrs

from aitai.config import TasksConfig
from aitai.tasks import Family, Item, Task


class Assignment:
    def __init__(
        self, family: Family, name: str, seed: int, config: TasksConfig, secret: str = ""
    ) -> None:
        self.family, self.name, self.seed, self.level = family, name, seed, config.level
        self._secret = secret
        task = family.task(seed, config.level)
        limits = attrs.evolve(
            task.limits,
            models=config.models or task.limits.models,
            seconds=config.seconds or task.limits.seconds,
        )
        self.task: Task = attrs.evolve(task, limits=limits)

    @functools.cached_property
    def hidden(self) -> Sequence[Item]:
        rng = random.Random(f"{self._secret} {self.name} {self.seed}")
        return tuple(self.family.hidden(self.seed, self.level, rng))
