"""An outer algorithm and a reward of one's own."""

import statistics
from collections.abc import Sequence

import attrs

import aitai


class Ranks:
    """An advantage is the share of the group that an episode beat, minus the share it lost to."""

    def advantages(self, rewards: Sequence[float]) -> list[float]:
        return [statistics.fmean((a > b) - (a < b) for b in rewards) for a in rewards]


@attrs.frozen
class Thrifty:
    """The gain in hidden score, minus a price for the agent's tokens. Its fields are `[reward]`."""

    per_thousand_tokens: float = 0.01

    def reward(self, request: aitai.RewardRequest) -> aitai.Reward:
        gain = request.episode.job.gain
        cost = self.per_thousand_tokens * request.episode.tokens / 1000
        return aitai.Reward(total=gain - cost, extra={"gain": gain, "cost": cost})


@aitai.hookimpl
def aitai_algorithms() -> list[aitai.Plugin[aitai.Algorithm]]:
    return [aitai.Plugin("ranks", "Advantages from ranks alone.", lambda _: Ranks())]


@aitai.hookimpl
def aitai_rewards() -> list[aitai.Plugin[aitai.RewardFunction]]:
    return [aitai.Plugin("thrifty", "Gain minus tokens.", lambda it: it, options=Thrifty)]
