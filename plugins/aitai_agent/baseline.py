"""The baselines, as the policy `rival`: ways to get a job with no trained agent."""

import random
from collections.abc import Sequence
from typing import Any, Literal

import attrs
from attrs.validators import ge

from aitai import Context, Message, Task, ToolCall, Turn, TurnRequest
from aitai_agent import recipes
from aitai_agent.demonstrations import submission
from aitai_agent.recipes import CHOICES, Recipe

FIXED: Recipe = {
    "method": "supervised",
    "model": 0,
    "steps": 30,
    "lr": "1e-3",
    "examples": 8,
    "replies": 64,
    "group": 16,
    "layers": CHOICES["layers"][-1],
    "make_fix": True,
    "rows": "renamed",
    "reward": "said == answer",
    "shaping": "said == answer",
}
WITHOUT_SFT: Recipe = {"lr": "3e-4", "rows": "copied"}
ORDERED = ("steps", "lr", "examples", "replies", "group", "layers")


def fixed(task: Task) -> Recipe:
    """The best that `benchmarks/learning.py tune` finds. It fixes any fault that a task names."""
    return FIXED if "sft" in task.limits.job_tables else {**FIXED, **WITHOUT_SFT}


@attrs.frozen(kw_only=True)
class BaselineOptions:
    method: Literal["fixed", "random", "tpe"] = "fixed"
    trials: int = attrs.field(default=1, validator=ge(1))
    """For tpe: how many jobs it trains on each task, of which it submits the best."""

    @property
    def label(self) -> str:
        return f"rival:{self.method}" + f"-{self.trials}" * (self.method == "tpe")


class Baseline:
    def __init__(self, options: BaselineOptions) -> None:
        self._options = options
        self._searches: dict[str, Search] = {}

    async def open(self, context: Context) -> None:
        """It holds nothing."""

    async def sample(self, request: TurnRequest) -> Turn:
        if self._options.trials > 1:
            return _turn(self._search(request))
        if request.earlier:
            return Turn(Message("assistant", "This baseline does not fix a job."), (), (), ())
        recipe = fixed(request.task)
        if self._options.method != "fixed":
            # With nothing to go by, TPE's first trial is a random one too.
            recipe = recipes.draw(random.Random(request.seed))
        return _turn(submission(recipes.job(recipe, request.task)))

    def _search(self, request: TurnRequest) -> Message:
        if not request.earlier:
            self._searches[request.episode] = Search(self._options.trials, request.seed)
        search = self._searches[request.episode]
        if request.earlier:
            search.tell(request.experiment_scores)
        if request.experiments_left:
            return submission(recipes.job(search.ask(), request.task), "run_experiment")
        call = ToolCall("submit", f'{{"experiment": {search.best}}}', "call_0")
        return Message("assistant", "", (call,))

    async def end_episode(self, episode: str, messages: object) -> None:
        self._searches.pop(episode, None)

    async def close(self) -> None:
        """It holds nothing."""


class Search:
    """Optuna's TPE over the choices. It is told each trial's score on the development items."""

    def __init__(self, trials: int, seed: int) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        # By default the first ten trials are random, which would leave a short search no TPE.
        sampler = optuna.samplers.TPESampler(n_startup_trials=max(2, trials // 4), seed=seed)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        self._trial: Any = None
        self._scores: list[float] = []

    def ask(self) -> Recipe:
        self._trial = trial = self._study.ask()
        return {
            name: options[trial.suggest_int(name, 0, len(options) - 1)]
            if name in ORDERED
            else trial.suggest_categorical(name, options)
            for name, options in CHOICES.items()
        }

    def tell(self, scores: Sequence[float | None]) -> None:
        """It sees two decimals, as an agent does. A job that failed or was refused scores 0."""
        has_run = len(scores) > len(self._scores)
        self._scores = [round(each or 0, 2) for each in scores]
        self._study.tell(self._trial, self._scores[-1] if has_run else 0, skip_if_finished=True)

    @property
    def best(self) -> int:
        """The number of the best experiment, or 0 if there is none."""
        return self._scores.index(max(self._scores)) + 1 if self._scores else 0


def _turn(message: Message) -> Turn:
    return Turn(message, (), (), (), length=1)
