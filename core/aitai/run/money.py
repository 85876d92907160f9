"""The price of some work, its ledger, and the rule that keeps it within its budget."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from aitai.config.run import Config
from aitai.errors import AitaiError, ConfigError
from aitai.run.schedule import count_first_episodes, step_of
from aitai.store.writer import RunWriter
from aitai.types.money import Paid, Quote, Workload

ROUNDING_USD = 1e-9


class OutOfBudget(Exception):
    """Its message gives the figures as they stand when it is read, after work under way ended."""

    def __init__(self, budget: "Budget", episodes: Sequence[str]) -> None:
        self._budget, self._episodes = budget, episodes

    def __str__(self) -> str:
        return (
            f"${self._budget.spent:,.2f} is spent, and the next episodes could pass the budget. "
            f"To go on, raise budget_usd above {self._budget.needed(self._episodes):.2f}."
        )


class Price:
    """What the paid plugins quote for a workload. A run need only afford its first step."""

    def __init__(self, config: Config, plugins: Mapping[str, object], workload: Workload) -> None:
        self._paid = {table: each for table, each in plugins.items() if isinstance(each, Paid)}
        self._limit, self._workload = config.budget_usd, workload
        quoted = {table: each.quote(workload) for table, each in self._paid.items()}
        self.quotes = {k: v for k, v in quoted.items() if v.episode_usd or v.standing_usd}
        quotes = self.quotes.values()
        episodes = count_first_episodes(config) if workload.steps else workload.episodes
        self.expected_usd = sum(each.expected_usd for each in quotes)
        self.most_usd = sum(each.standing_usd + episodes * each.episode_usd for each in quotes)
        self.budget = Budget(config.budget_usd, quotes)

    def __str__(self) -> str:
        if not self.quotes:
            return "It costs nothing."
        part = "its first step " if self._workload.steps else ""
        return f"It costs about ${self.expected_usd:,.2f}, and {part}at most ${self.most_usd:,.2f}."

    def lacking_budget(self) -> str | None:
        """The least `budget_usd` that would do, as text, if the config's is less."""
        return f"{self.most_usd + 0.005:.2f}" if (self._limit or 0) < self.most_usd else None

    def require_budget(self) -> None:
        if least := self.lacking_budget():
            raise ConfigError(
                f"This work needs a budget. {self} Set budget_usd to the most that it may "
                f"spend, which must be at least {least}, as in --set budget_usd={least}."
            )

    async def preflight(self) -> list[str]:
        """What would stop the paid plugins from working."""
        return [p for each in self._paid.values() for p in await each.preflight(self._workload)]


class Budget:
    """Before an episode starts, the most that it can cost is set aside."""

    def __init__(self, limit: float | None, quotes: Iterable[Quote]) -> None:
        self._limit, self._quotes = math.inf if limit is None else limit, list(quotes)
        self._episode_usd = sum(quote.episode_usd for quote in self._quotes)
        self._reserved = 0
        self._held: dict[str, float] = {}
        self._store: RunWriter | None = None
        self.spent = 0.0
        self._standing = self._standing_left = sum(quote.standing_usd for quote in self._quotes)
        self._is_starting = True

    def keep_in(self, store: RunWriter, episodes: int) -> None:
        """Count what a store has spent so far, and record each further charge in it.

        Money is set aside at once for those of the `episodes` that it has not yet scored.
        """
        self._store, self.spent = store, store.spent_usd()
        self._reserved = max(0, episodes - store.count_episodes(scored=True))
        if self._reserved and self.needed() > self._limit + ROUNDING_USD:
            raise ConfigError(
                f"${self.spent:,.2f} is spent. Raise budget_usd above {self.needed():.2f}."
            )

    def charge(self, item: str, quantity: float, usd: float, episode: str | None = None) -> None:
        self.spent += usd
        if episode in self._held:
            self._held[episode] = max(0.0, self._held[episode] - usd)
        elif self._is_starting:
            # The standing cost includes starting up, which the first episodes must not pay twice.
            self._standing_left = max(0.0, self._standing_left - usd)
        if self._store:
            step = step_of(episode or "")
            self._store.charge(
                self._store.steps_done() + 1 if step is None else step, episode, item, quantity, usd
            )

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

    def require(self, episodes: Sequence[str]) -> None:
        if not self.hold(episodes):
            raise OutOfBudget(self, episodes)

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
