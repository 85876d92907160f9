"""The ledger, and the rule that keeps work within its budget."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence

from aitai.errors import AitaiError
from aitai.run.schedule import step_of
from aitai.store.writer import RunWriter
from aitai.types.money import Quote

ROUNDING_USD = 1e-9


class Budget:
    """Before an episode starts, the most that it can cost is set aside."""

    def __init__(self, limit: float | None, quotes: Iterable[Quote], reserved: int = 0) -> None:
        """Money for `reserved` episodes is set aside from the start."""
        self._limit, self._quotes = math.inf if limit is None else limit, list(quotes)
        self._episode_usd = sum(quote.episode_usd for quote in self._quotes)
        self._reserved = reserved
        self._held: dict[str, float] = {}
        self._store: RunWriter | None = None
        self.spent = 0.0
        self._standing = self._standing_left = sum(quote.standing_usd for quote in self._quotes)
        self._is_starting = True

    def keep_in(self, store: RunWriter) -> None:
        """Count what a run has spent so far, and record each further charge in it."""
        self._store, self.spent = store, store.spent_usd()

    def charge(self, item: str, quantity: float, usd: float, episode: str | None = None) -> None:
        self.spent += usd
        if episode in self._held:
            self._held[episode] = max(0.0, self._held[episode] - usd)
        elif self._is_starting:
            # The standing cost includes starting up, which the first episodes must not pay twice.
            self._standing_left = max(0.0, self._standing_left - usd)
        if self._store:
            step = step_of(episode) if episode else self._store.steps_done() + 1
            self._store.charge(step, episode, item, quantity, usd)

    def needed(self, episodes: Iterable[str] = ()) -> float:
        """The budget that would allow these episodes, beside those under way or reserved."""
        held = self._held | dict.fromkeys(episodes, self._episode_usd)
        standing = self._standing_left if self._is_starting else self._standing
        return self.spent + standing + sum(held.values()) + self._reserved * self._episode_usd

    def hold(self, episodes: Sequence[str]) -> bool:
        """Set aside money for all of the episodes, or for none."""
        if episodes and self.needed(episodes) > self._limit + ROUNDING_USD:
            return False
        self._held |= dict.fromkeys(episodes, self._episode_usd)
        return True

    def release(self, episodes: Iterable[str]) -> None:
        for episode in episodes:
            self._held.pop(episode, None)
            self._is_starting = False

    @contextlib.contextmanager
    def spending(self, episode: str) -> Iterator[None]:
        """Give an episode one of the reservations. Any further episode must be affordable."""
        reserved, self._reserved = self._reserved > 0, max(0, self._reserved - 1)
        if reserved:
            self._held[episode] = self._episode_usd
        elif not self.hold([episode]):
            raise AitaiError(f"One more episode needs budget_usd of {self.needed([episode]):.2f}.")
        try:
            yield
        finally:
            self.release([episode])
