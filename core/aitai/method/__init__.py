"""The method of the outer loop: its algorithms and its rewards."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from aitai.hookspecs import Plugin, hookimpl
from aitai.method import files, rewards
from aitai.method.algorithms import Grpo, RestEm, RiskSeeking
from aitai.method.rewards import WeightedReward, Weights
from aitai.types.method import Algorithm, RewardFunction


@hookimpl
def aitai_algorithms() -> list[Plugin[Algorithm]]:
    return [
        Plugin("grpo", "Each reward minus its group's mean.", lambda _: Grpo()),
        Plugin("risk-seeking", "GRPO that favours a rare good job.", lambda _: RiskSeeking()),
        Plugin("rest-em", "Imitates the best episodes of each group.", lambda _: RestEm()),
    ]


@hookimpl
def aitai_rewards() -> list[Plugin[RewardFunction]]:
    return [
        Plugin(
            "teaching",
            "Pays for a score above both the base model's and a blind guess's.",
            functools.partial(WeightedReward, rewards.for_teaching, rewards.FOR_TEACHING),
            options=Weights,
        ),
        Plugin(
            "ai-trains-ai",
            "The formula of the system that aitai reproduces.",
            functools.partial(WeightedReward, rewards.as_reported, rewards.AS_REPORTED),
            options=Weights,
        ),
    ]


@hookimpl
def aitai_find_plugin(kind: str, name: str, locate: Callable[[str], Path]) -> Plugin[Any] | None:
    is_file = kind in files.METHODS and name.endswith(".py")
    return files.from_file(kind, locate(name)) if is_file else None


@hookimpl(trylast=True)
def aitai_defaults() -> dict[str, str]:
    return {"algorithm.name": "grpo", "reward.name": "teaching"}
