"""A task together with the means to judge it. Only `task` is ever shown to the agent."""

import functools
import random
from collections.abc import Sequence

import attrs

from aitai.config import TasksConfig
from aitai.errors import AitaiError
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

    @functools.cached_property
    def development(self) -> Sequence[Item]:
        """Items like the hidden ones, and none of them: what an experiment is scored on."""
        rng = random.Random(f"{self._secret} {self.name} {self.seed} development")
        drawn, hidden = self.family.hidden(self.seed, self.level, rng), self.hidden
        taken = {item.prompt for item in hidden}
        if not (items := tuple(item for item in drawn if item.prompt not in taken)):
            raise AitaiError(
                f"The family {self.name} has too few distinct prompts for a development split. "
                "Vary them, or set episode.experiments = 1."
            )
        return items
