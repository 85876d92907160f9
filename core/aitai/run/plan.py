"""What a config asks for and what it will cost, found with no key and nothing started."""

from collections.abc import Mapping, Sequence

import attrs

from aitai.assignment import Assignment
from aitai.backend import Backend
from aitai.config import Config
from aitai.errors import ConfigError
from aitai.money import Paid, Quote, Workload
from aitai.policy import PolicyTrainer
from aitai.registry import Registry
from aitai.run import schedule
from aitai.tasks import Limits


@attrs.frozen
class Plan:
    config: Config
    workload: Workload
    policy: PolicyTrainer
    backend: Backend
    quotes: Mapping[str, Quote]
    """By table: "policy" and "backend", where they cost money."""

    @property
    def expected_usd(self) -> float:
        return sum(quote.expected_usd for quote in self.quotes.values())

    @property
    def least_budget_usd(self) -> float:
        """What must be set aside for the first step and the evaluation beside it."""
        config = self.config
        first = config.tasks_per_step * config.group_size + len(schedule.evaluation(config, 0))
        return sum(each.standing_usd + first * each.episode_usd for each in self.quotes.values())

    def require_budget(self) -> None:
        if self.quotes and (self.config.budget_usd or 0) < self.least_budget_usd:
            raise ConfigError(
                f"This run costs money, about ${self.expected_usd:,.2f}. Set budget_usd to the "
                f"most that it may spend: at least {self.least_budget_usd + 0.005:.2f}, to cover "
                "the worst case of its first step. --dry-run shows the estimate."
            )

    async def preflight(self) -> list[str]:
        paid = [each for each in (self.policy, self.backend) if isinstance(each, Paid)]
        return [problem for each in paid for problem in await each.preflight(self.workload)]


def size_up(
    config: Config, limits: Sequence[Limits], steps: int, episodes: int, in_flight: int
) -> Workload:
    return Workload(
        level=config.tasks.level,
        models=tuple(dict.fromkeys(model for each in limits for model in each.models)),
        steps=steps,
        episodes=episodes,
        in_flight=in_flight,
        max_turns=config.episode.max_turns,
        max_tokens=config.episode.max_tokens,
        job_seconds=max(each.seconds for each in limits),
        experiments=config.episode.experiments,
        job_turns=max(each.turns for each in limits),
    )


def make_plan(config: Config, registry: Registry) -> Plan:
    families = (*config.tasks.train, *config.tasks.held_out)
    limits = [Assignment(registry.family(n), n, 0, config.tasks).task.limits for n in families]
    batches = min(config.max_off_policy_steps + 1, config.steps)
    in_flight = batches * config.tasks_per_step * config.group_size
    in_flight += len(schedule.evaluation(config, 0))
    workload = size_up(config, limits, config.steps, schedule.count_episodes(config), in_flight)
    policy = registry.create("policy_trainer", config.policy.name, config.policy.options)
    if not isinstance(policy, PolicyTrainer):
        raise ConfigError(
            f"The policy {config.policy.name} only samples, so a run cannot train it. "
            "Score it with `aitai eval`, or choose another policy.name."
        )
    backend = registry.create("gpu_backend", config.backend.name, config.backend.options)
    quotes = {
        table: plugin.quote(workload)
        for table, plugin in (("policy", policy), ("backend", backend))
        if isinstance(plugin, Paid)
    }
    return Plan(config, workload, policy, backend, quotes)
