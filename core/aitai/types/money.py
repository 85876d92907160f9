"""What a trainer or backend is told about the work that it serves, and how it charges for it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

import attrs

from aitai.types.sandbox import SandboxExecutor
from aitai.types.tasks import Level


class Ledger(Protocol):
    def charge(self, item: str, quantity: float, usd: float, episode: str | None = None) -> None:
        """Record money spent on `quantity` of `item`, such as "gpu_seconds", as it is spent."""


@attrs.frozen(kw_only=True)
class Context:
    run: str
    """An id of lower-case letters and digits, unique to the run and kept when it resumes."""
    folder: Path
    """A folder for this plugin's own state, kept when the run resumes."""
    seed: int
    models: tuple[str, ...]
    """The base models that jobs may name."""
    sandbox: SandboxExecutor
    ledger: Ledger


@attrs.frozen(kw_only=True)
class Workload:
    """The size of a run."""

    level: Level
    models: tuple[str, ...]
    steps: int
    episodes: int
    in_flight: int
    """The most episodes that are under way at once."""
    max_turns: int
    max_tokens: int
    """The most that the agent samples in an episode."""
    job_seconds: float
    """The limit on one job's training time."""
    experiments: int = 1
    """The most jobs in an episode. Above 1, each is scored, and the submitted one once more."""
    job_turns: int = 1
    """The most calls of `generate` that it takes to score a model."""
    samples: int = 0
    """The most calls of `generate` that the agent makes for itself in an episode."""
    usual_job_seconds: float | None = None
    """The time for which a job keeps a machine, if a calibration has measured it."""


@attrs.frozen(kw_only=True)
class Quote:
    expected_usd: float
    """An estimate for the whole workload."""
    episode_usd: float
    """The most that one episode can cost. The loop sets it aside until the episode is done."""
    standing_usd: float = 0.0
    """The most that can be owed to no episode before `close` returns: boot and idle time."""
    basis: str = ""
    """The prices and assumptions behind the figures, in a sentence or two."""
    expected_seconds: float | None = None
    """How long a backend's machines would take over the whole workload, if it can tell."""


@runtime_checkable
class Paid(Protocol):
    """A policy trainer or backend that costs money. Neither method needs `open`."""

    def quote(self, workload: Workload) -> Quote:
        """Price the workload, with no key and no network."""

    async def preflight(self, workload: Workload) -> Sequence[str]:
        """Check keys, models and supply without spending. Return each problem, with its fix."""


@runtime_checkable
class LivePriced(Protocol):
    """A `Paid` plugin whose service tells its prices."""

    async def fetch_prices(self) -> None:
        """Have `quote` estimate by today's prices, if they can be had. Its bounds do not change."""
