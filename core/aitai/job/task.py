"""One task of a family, with the items that test it."""

import functools
import random
from collections.abc import Sequence

import attrs

from aitai.config.run import Config
from aitai.errors import AitaiError
from aitai.job.seeds import hidden_seed
from aitai.types.tasks import Family, Item, Task


class TaskInstance:
    """The task that a family makes from one seed, and its tests. The agent sees only `task`."""

    def __init__(
        self, family: Family, name: str, seed: int, config: Config, secret: str | None = None
    ) -> None:
        self.family, self.name, self.seed, self.level = family, name, seed, config.tasks.level
        self._secret, self._run_seed = secret, config.seed
        task = family.task(seed, self.level)
        limits = attrs.evolve(
            task.limits,
            models=config.tasks.models or task.limits.models,
            seconds=config.tasks.seconds or task.limits.seconds,
        )
        self.task: Task = attrs.evolve(task, limits=limits)

    def _draw(self, suffix: str = "") -> tuple[Item, ...]:
        secret = hidden_seed(self._run_seed) if self._secret is None else self._secret
        rng = random.Random(f"{secret} {self.name} {self.seed}{suffix}")
        return tuple(self.family.hidden(self.seed, self.level, rng))

    @functools.cached_property
    def hidden(self) -> Sequence[Item]:
        """The items on which a submitted job is scored."""
        return self._draw()

    @functools.cached_property
    def development(self) -> Sequence[Item]:
        """The items on which an experiment is scored: like the hidden ones, and none of them."""
        taken = {item.prompt for item in self.hidden}
        if not (items := [item for item in self._draw(" development") if item.prompt not in taken]):
            raise AitaiError(
                f"The family {self.name} has too few distinct prompts for a development split. "
                "Vary them, or set episode.experiments = 1."
            )
        return items
