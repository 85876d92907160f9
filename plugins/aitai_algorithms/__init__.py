"""The method of the outer loop: its algorithms and its rewards."""

import functools

from aitai import Algorithm, Plugin, RewardFunction, hookimpl
from aitai_algorithms import reward
from aitai_algorithms.outer import Grpo, RestEm, RiskSeeking
from aitai_algorithms.reward import WeightedReward, Weights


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
            functools.partial(WeightedReward, reward.for_teaching, reward.FOR_TEACHING),
            options=Weights,
        ),
        Plugin(
            "ai-trains-ai",
            "The formula of the system that aitai reproduces.",
            functools.partial(WeightedReward, reward.as_reported, reward.AS_REPORTED),
            options=Weights,
        ),
    ]


@hookimpl(trylast=True)
def aitai_defaults() -> dict[str, str]:
    return {"algorithm.name": "risk-seeking", "reward.name": "teaching"}
