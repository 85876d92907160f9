"""The ledger, and the rule that keeps a run within its budget."""

import math
from collections.abc import Iterable, Sequence

from aitai.money import Quote
from aitai.run.schedule import step_of
from aitai.store.writer import RunWriter


class Budget:
    """Before an episode starts, the most that it can cost is set aside."""

    def __init__(self, store: RunWriter, limit: float | None, quotes: Sequence[Quote]) -> None:
        self._store = store
        self._limit = math.inf if limit is None else limit
        self._episode_usd = sum(quote.episode_usd for quote in quotes)
        self._standing_usd = sum(quote.standing_usd for quote in quotes)
        self._held: dict[str, float] = {}
        self.spent = store.spent_usd()

    def charge(self, item: str, quantity: float, usd: float, episode: str | None = None) -> None:
        self.spent += usd
        if episode in self._held:
            self._held[episode] = max(0.0, self._held[episode] - usd)
        step = step_of(episode) if episode else self._store.steps_done() + 1
        self._store.charge(step, episode, item, quantity, usd)

    def needed(self, episodes: Iterable[str]) -> float:
        """The budget that would allow these episodes, beside those under way."""
        held = self._held | dict.fromkeys(episodes, self._episode_usd)
        return self.spent + self._standing_usd + sum(held.values())

    def hold(self, episodes: Sequence[str]) -> bool:
        """Set aside money for all of the episodes, or for none."""
        if episodes and self.needed(episodes) > self._limit:
            return False
        self._held |= dict.fromkeys(episodes, self._episode_usd)
        return True

    def release(self, episodes: Iterable[str]) -> None:
        for episode in episodes:
            self._held.pop(episode, None)
