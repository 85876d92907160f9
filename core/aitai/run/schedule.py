"""Which episodes a run plays. It follows from the config and finished steps, so a resume agrees."""

import random
import re
from collections.abc import Mapping, Sequence

import attrs

from aitai.config.run import Config
from aitai.seeds import derive_seed
from aitai.tasks.instance import TaskInstance
from aitai.types.money import Workload

SPREAD_STEPS = 20
LEAST_SPREAD = 0.05
"""Added to each family's spread, so that one with no spread is still tried now and then."""


@attrs.frozen(kw_only=True)
class Planned:
    """An episode of a run, whose task is not yet made."""

    id: str
    step: int
    family: str
    task_seed: int
    seed: int
    held_out: bool = False


def groups(config: Config, step: int, spreads: Mapping[str, float]) -> list[list[Planned]]:
    """The training episodes of a step: a group for each fresh task.

    The families take turns, unless `spreads` has all of them. Each is then drawn in proportion.
    """
    names, count = config.tasks.train, config.tasks_per_step
    families = [names[each % len(names)] for each in range((step - 1) * count, step * count)]
    if spreads.keys() >= set(names):
        rng = random.Random(derive_seed(config.seed, "families", step))
        families = rng.choices(names, [spreads[each] + LEAST_SPREAD for each in names], k=count)
    return [
        [
            Planned(
                id=f"{step:04}-{group:02}-{member:02}",
                step=step,
                family=family,
                task_seed=derive_seed(config.seed, "task", step, group),
                seed=derive_seed(config.seed, "episode", step, group, member),
            )
            for member in range(config.group_size)
        ]
        for group, family in enumerate(families)
    ]


def evaluation(config: Config, step: int) -> list[Planned]:
    """Held-out episodes. Tasks and random numbers never change: only the agent differs."""
    tasks = [(name, i) for name in config.tasks.held_out for i in range(config.evaluation.tasks)]
    return [
        Planned(
            id=f"{step:04}-held-{number:02}",
            step=step,
            family=name,
            task_seed=derive_seed(config.seed, "held-out task", name, index),
            seed=derive_seed(config.seed, "held-out episode", name, index),
            held_out=True,
        )
        for number, (name, index) in enumerate(tasks)
    ]


def count_episodes(config: Config) -> int:
    evaluations = 1 + -(-config.steps // config.evaluation.every)
    training = config.steps * config.tasks_per_step * config.group_size
    return training + evaluations * len(evaluation(config, 0))


def count_first_episodes(config: Config) -> int:
    """Those of the first step and of the evaluation beside it."""
    return config.tasks_per_step * config.group_size + len(evaluation(config, 0))


def workload(
    config: Config, tasks: Sequence[TaskInstance], episodes: int, at_once: int
) -> Workload:
    """The size of some `episodes`, `at_once` at a time. With none, that of the config's run."""
    limits = [each.task.limits for each in tasks]
    ahead = min(config.max_off_policy_steps, config.steps - 1)
    in_flight = count_first_episodes(config) + ahead * config.tasks_per_step * config.group_size
    return Workload(
        level=config.tasks.level,
        models=tuple(dict.fromkeys(model for each in limits for model in each.models)),
        steps=0 if episodes else config.steps,
        episodes=episodes or count_episodes(config),
        in_flight=min(episodes, at_once) if episodes else in_flight,
        max_turns=config.episode.max_turns,
        max_tokens=config.episode.max_tokens,
        job_seconds=max(each.seconds for each in limits),
        experiments=config.episode.experiments,
        samples=config.episode.samples,
        job_turns=max(each.turns for each in limits),
    )


def step_of(episode: str) -> int | None:
    """None for an episode that is no part of a run."""
    return int(episode.partition("-")[0]) if re.fullmatch(r"\d+-(\d+|held)-\d+", episode) else None
