"""Shows a run as it goes: a line for each step, and on a terminal a live bar below them."""

import datetime
import os
import time

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from aitai.cli.shared import describe_episode
from aitai.hookspecs import hookimpl
from aitai.types.events import (
    Alarm,
    EpisodeFinished,
    EvaluationFinished,
    Event,
    RunEnded,
    RunStarted,
    StepFinished,
    Summary,
)


class ProgressDisplay:
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._done = 0
        self._bar = Progress(
            SpinnerColumn(),
            BarColumn(20),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
        )

    def watch(self, event: Event) -> None:
        say = self._console.print
        match event:
            case RunStarted():
                self._run, self._began = event, time.monotonic()
                self._step, self._done = event.steps_done, event.episodes_done
                say(f"Run {event.folder}: {event.steps} steps, {event.episodes} episodes")
                self._task = self._bar.add_task("", total=event.episodes)
                self._bar.start()
            case EpisodeFinished(episode):
                self._done += 1
                say(f"  {describe_episode(episode)}", style="dim")
            case StepFinished(summary=summary):
                self._step = summary.step
                notes = "" if event.updated else "  no update"
                notes += f"  ${event.spent_usd:,.2f} spent" if event.spent_usd else ""
                say(f"step {summary.step}: {_means(summary)}{notes}  {self._place()}", style="bold")
            case EvaluationFinished(summary=summary):
                say(f"held out at step {summary.step}: {_means(summary)}", style="cyan")
            case Alarm():
                say(f"alarm at step {event.step}: {event.message}", style="yellow")
            case RunEnded() if self._bar.live.is_started:
                self._bar.stop()
                self._bar.remove_task(self._task)
        if self._bar.live.is_started:
            text = f"step {min(self._step + 1, self._run.steps)}/{self._run.steps}  {self._place()}"
            self._bar.update(self._task, completed=self._done, description=text)

    def _place(self) -> str:
        total, played = max(self._run.episodes, self._done), self._done - self._run.episodes_done
        text = f"{self._done}/{total} episodes"
        if played:
            left = (time.monotonic() - self._began) / played * (total - self._done)
            text += f", {datetime.timedelta(seconds=round(left))} left"
        return text


_display = ProgressDisplay()


@hookimpl
def aitai_event(event: Event) -> None:
    if os.environ.get("AITAI_PROGRESS") == "1":
        _display.watch(event)


def _means(summary: Summary) -> str:
    means = "reward -  valid -  gain -"
    if summary.reward is not None:
        means = f"reward {summary.reward:.3f}  valid {summary.valid_rate:.0%}"
        means += f"  gain {summary.gain:+.3f}"
    for name, value in ("entropy", summary.entropy), ("KL", summary.kl):
        means += "" if value is None else f"  {name} {value:.1f}"
    return means + (f"  {summary.infra_failed} not scored" if summary.infra_failed else "")
