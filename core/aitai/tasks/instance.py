"""One task of a family, with the items that test it."""

import functools
import random
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import cast

import attrs

from aitai.config.run import Config
from aitai.errors import AitaiError, ConfigError
from aitai.seeds import digest, task_secret
from aitai.tasks.guard import GuardedFamily
from aitai.types.tasks import PLAIN, Family, Item, Task, TaskKind


class TaskInstance:
    """The task that a family makes from one seed, and its tests. The agent sees only `task`."""

    def __init__(
        self,
        family: Family,
        name: str,
        seed: int,
        config: Config,
        secret: str | None = None,
        kinds: Mapping[str, TaskKind] | None = None,
        job_tables: Collection[str] | None = None,
    ) -> None:
        self.family = family = cast(Family, GuardedFamily(family, name))
        self.name, self.seed, self.level = name, seed, config.tasks.level
        self.version = str(getattr(family, "version", 1))
        self._secret, self._run_seed = secret, config.seed
        task = family.task(seed, self.level)
        tables = [
            each for each in task.limits.job_tables if job_tables is None or each in job_tables
        ]
        if "sft" not in config.tasks.stages:
            tables = [each for each in tables if each != "sft"]
        nominal = task.limits.nominal_seconds, config.tasks.nominal_seconds
        limits = attrs.evolve(
            task.limits,
            models=config.tasks.models or task.limits.models,
            seconds=config.tasks.seconds or task.limits.seconds,
            nominal_seconds=min(filter(None, nominal), default=0),
            job_tables=tuple(tables),
        )
        self.plain = attrs.evolve(task, limits=limits)
        """The task as its family made it, before a kind changed it."""
        self.task, self._reference = self._of_kind(config.tasks.kinds, kinds or {})
        self.kind_version = str(getattr((kinds or {}).get(self.task.kind), "version", 1))

    def _of_kind(
        self, wanted: Sequence[str], kinds: Mapping[str, TaskKind]
    ) -> tuple[Task, Mapping[str, str] | None]:
        for kind in random.Random(f"kind {self.seed}").sample(wanted, len(wanted)):
            if kind in (PLAIN, self.plain.kind):
                return self.plain, None
            plain = attrs.evolve(self.plain, kind=kind)
            if found := kinds[kind](self.family, self.seed, self.level, plain):
                return found
        raise ConfigError(
            f"The family {self.name} has no task of the kind {' or '.join(wanted)}. Add {PLAIN} to "
            "tasks.kinds, or see docs/families.md for what a family needs for each kind."
        )

    @property
    def reference_job(self) -> Mapping[str, str]:
        """The files of a job that works on this task, less the task's own."""
        offered = getattr(self.family, "reference_job", lambda _: None)
        if not (files := self._reference or offered(self.task)):
            raise ConfigError(
                f"The family {self.name} has no reference job. Give it a method reference_job, "
                "such as plain_job from aitai_families."
            )
        return files

    @functools.cached_property
    def sample(self) -> Sequence[Item]:
        """Items like the hidden ones, drawn with no secret."""
        return tuple(self.family.hidden(self.seed, self.level, random.Random("sample")))

    @property
    def fingerprint(self) -> str:
        """The same for one family, seed and level, whatever the family is called."""
        items = [(item.prompt, item.answer) for item in self.sample]
        return digest((self.plain.brief, sorted(self.plain.files.items()), items))[:16]

    def _draw(self, method: Callable[..., Sequence[Item]], suffix: str = "") -> tuple[Item, ...]:
        if (secret := self._secret) is None:
            secret = task_secret(self._run_seed, self.name, self.seed)
        rng = random.Random(f"{secret} {self.name} {self.seed}{suffix}")
        return tuple(method(self.seed, self.level, rng))

    @functools.cached_property
    def hidden(self) -> Sequence[Item]:
        """The items on which a submitted job is scored."""
        return self._draw(self.family.hidden)

    @functools.cached_property
    def development(self) -> Sequence[Item]:
        """The items on which an experiment is scored: like the hidden ones, and none of them."""
        taken = {item.prompt for item in self.hidden}
        drawn = self._draw(getattr(self.family, "development", self.family.hidden), " development")
        if not (items := [item for item in drawn if item.prompt not in taken]):
            raise AitaiError(
                f"The family {self.name} has too few distinct prompts for a development split. "
                "Vary them, give it a method `development`, or set episode.experiments = 1."
            )
        return items
