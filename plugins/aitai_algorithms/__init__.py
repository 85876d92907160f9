"""The method of the outer loop: its algorithms and its reward."""

from aitai import Algorithm, Plugin, RewardFunction, hookimpl
from aitai_algorithms.outer import Grpo, RestEm, RiskSeeking
from aitai_algorithms.reward import WeightedReward


@hookimpl
def aitai_algorithms() -> list[Plugin[Algorithm]]:
    return [
        Plugin("grpo", "Each reward minus its group's mean.", lambda _: Grpo()),
        Plugin("risk-seeking", "GRPO that favours a rare good job.", lambda _: RiskSeeking()),
        Plugin("rest-em", "Imitates the best episodes of each group.", lambda _: RestEm()),
    ]


@hookimpl
def aitai_rewards() -> list[Plugin[RewardFunction]]:
    description = "Validation, quality and speed, with the weights of ai-trains-ai."
    return [Plugin("ai-trains-ai", description, lambda weights: weights, options=WeightedReward)]


@hookimpl
def aitai_defaults() -> dict[str, str]:
    return {"algorithm.name": "grpo", "reward.name": "ai-trains-ai"}
