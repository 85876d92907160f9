"""Runs every arm of a sweep on every seed. Each pair is an ordinary run, in a folder of its own."""

import contextlib
import json
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import attrs

from aitai.config.sweep import SweepConfig
from aitai.errors import ConfigError, Halted
from aitai.run import loop, schedule
from aitai.run.calibration import Calibration
from aitai.run.estimate import Duration, by_limits, estimate
from aitai.run.results import stall
from aitai.run.setup import Setup, resumed_setup, run_setup
from aitai.store.folders import require_empty
from aitai.store.reader import DATABASE, RunReader

ARMS, PACE = "arms", "pace.json"


@attrs.frozen(kw_only=True)
class SweepRun:
    """One arm on one seed, as it stood when the sweep was opened."""

    arm: str
    folder: Path
    setup: Setup
    has_begun: bool
    episodes_left: int
    is_done: bool


@attrs.frozen(kw_only=True)
class ArmPlan:
    """The work that is left of one arm."""

    name: str
    seeds: tuple[int, ...]
    runs_left: int
    episodes: int
    expected_seconds: float
    time_basis: str
    expected_usd: float
    cost_basis: str
    least_budget_usd: float
    """What `budget_usd` must be for one of its runs to start."""
    budget_usd: float | None


class Sweep:
    """Every config is checked at once, so that a slip in the last arm wastes none of the first."""

    def __init__(self, config: SweepConfig, folder: Path, *, resume: bool) -> None:
        if resume and not (folder / ARMS).is_dir():
            raise ConfigError(f"{folder} holds no sweep. Leave out --resume, or give its --out.")
        if not resume and (folder / ARMS).is_dir():
            raise ConfigError(f"{folder} holds a sweep. Add --resume, or give another --out.")
        if not resume:
            require_empty(folder)
        self.config, self.folder = config, folder
        # Seed by seed, so that a sweep that stops early has pairs to compare.
        self.runs = [self._open(arm, seed) for seed in config.seeds for arm in config.arms]
        self._plans = {}
        for run in self.runs[: len(config.arms)]:
            with _naming(run.arm):
                self._plans[run.arm] = loop.plan(run.setup)
                run.setup.create("algorithm")
                run.setup.create("reward")

    @property
    def folders(self) -> Mapping[str, list[Path]]:
        """Those of each arm's runs."""
        return {arm: [r.folder for r in self.runs if r.arm == arm] for arm in self.config.arms}

    def _open(self, arm: str, seed: int) -> SweepRun:
        folder = self.folder / ARMS / arm / f"seed-{seed}"
        given = self.config.config, {**self.config.arms[arm], "seed": seed}
        played, is_done = 0, False
        with _naming(arm):
            setup = run_setup(*given)
            if has_begun := (folder / DATABASE).is_file():
                setup = _unchanged(resumed_setup(folder, *given), setup)
                with RunReader(folder) as store:
                    played, state = store.count_episodes(scored=True), store.state()
                    is_finished = state == "finished" and store.steps_done() >= setup.config.steps
                    is_done = is_finished or state == stall.KIND
        return SweepRun(
            arm=arm,
            folder=folder,
            setup=setup,
            has_begun=has_begun,
            episodes_left=0 if is_done else max(0, schedule.count_episodes(setup.config) - played),
            is_done=is_done,
        )

    def require_budgets(self) -> None:
        for arm, plan in self._plans.items():
            if least := plan.price.lacking_budget():
                raise ConfigError(
                    f"The arm {arm} needs a budget. For one seed: {plan.price} In the arm or the "
                    f"shared config, set budget_usd to at least {least}. It caps each of the "
                    f"arm's {len(self.config.seeds)} runs by itself."
                )

    @property
    def most_usd(self) -> float:
        """The budgets of all the paid runs together."""
        paid = [run for run in self.runs if self._plans[run.arm].price.quotes]
        return sum(run.setup.config.budget_usd or 0 for run in paid)

    async def plan(self, measured: Calibration | None) -> list[ArmPlan]:
        found, pace = [], self._pace()
        for arm, plan in self._plans.items():
            with _naming(arm):
                price, duration = await estimate(plan, measured)
            if timed := [pace[arm]] if arm in pace else [] if duration else list(pace.values()):
                seconds, episodes = map(sum, zip(*timed, strict=True))
                duration = Duration(seconds / episodes * plan.workload.episodes, "pace")
            duration = duration or by_limits(plan)
            left = [run.episodes_left for run in self.runs if run.arm == arm and not run.is_done]
            whole_runs = sum(left) / plan.workload.episodes
            found.append(
                ArmPlan(
                    name=arm,
                    seeds=self.config.seeds,
                    runs_left=len(left),
                    episodes=sum(left),
                    expected_seconds=duration.seconds * whole_runs,
                    time_basis=duration.basis,
                    expected_usd=price.expected_usd * whole_runs,
                    cost_basis=" ".join(each.basis for each in price.quotes.values()),
                    least_budget_usd=price.most_usd,
                    budget_usd=plan.setup.config.budget_usd,
                )
            )
        return found

    async def train(self, run: SweepRun) -> None:
        """A run that stalls has its result. Any other halt stops the sweep."""
        (self.folder / ARMS).mkdir(parents=True, exist_ok=True)
        began, before = time.monotonic(), _played(run.folder)
        try:
            await loop.train(run.setup, run.folder, resume=run.has_begun)
        except Halted as halt:
            if halt.state != stall.KIND:
                raise
        if episodes := _played(run.folder) - before:
            pace = self._pace() | {run.arm: (time.monotonic() - began, episodes)}
            (self.folder / PACE).write_text(json.dumps(pace), "utf-8")

    def _pace(self) -> dict[str, tuple[float, float]]:
        """The seconds and the episodes of each arm's latest run. Only an estimate needs them."""
        try:
            return dict(json.loads((self.folder / PACE).read_bytes()))
        except (OSError, ValueError):
            return {}


def _played(folder: Path) -> int:
    if not (folder / DATABASE).is_file():
        return 0
    with RunReader(folder) as store:
        return store.count_episodes(scored=True)


def _unchanged(resumed: Setup, new: Setup) -> Setup:
    """A run keeps the keys and files that it began with, which the arm's other seeds would lack."""
    old, now = resumed.fixed_settings, new.fixed_settings
    changed = [f"\n  {k}: {old.get(k)!r} -> {now.get(k)!r}" for k in old if old[k] != now.get(k)]
    sources = {each.read_bytes() for each in _files(new)}
    changed += [
        f"\n  {each.name}: it began with {each}"
        for each in _files(resumed)
        if each.read_bytes() not in sources
    ]
    if changed:
        raise ConfigError(
            "Its seeds would not all run the same experiment. Restore these, or give the arm a "
            f"new name:{''.join(changed)}"
        )
    return resumed


def _files(setup: Setup) -> list[Path]:
    return [*setup.registry.paths.values(), *setup.imported_files]


@contextlib.contextmanager
def _naming(arm: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"In the arm {arm}: {error}") from error
