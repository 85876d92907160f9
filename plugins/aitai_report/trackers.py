"""Sends each step's metrics to the trackers that AITAI_TRACK names."""

import os
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Protocol

import structlog

from aitai import (
    EvaluationFinished,
    Event,
    Run,
    RunEnded,
    RunStarted,
    StepFinished,
    Summary,
    read_run,
)

log = structlog.get_logger()


class Tracker(Protocol):
    def write(self, step: int, values: Mapping[str, float]) -> None: ...

    def close(self, finished: bool) -> None: ...


class TensorBoard:
    def __init__(self, run: Run) -> None:
        from tensorboard.summary import Writer

        self._writer = Writer(str(run.folder / "tensorboard"))

    def write(self, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._writer.add_scalar(name, value, step)
        self._writer.flush()

    def close(self, finished: bool) -> None:
        self._writer.close()


class Wandb:
    def __init__(self, run: Run) -> None:
        import wandb

        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "aitai"),
            id=run.id,
            name=run.folder.resolve().name,
            config=dict(run.config),
            dir=run.folder,
            resume="allow",
            # Left on, it takes over standard output and error.
            settings=wandb.Settings(console="off"),
        )
        # An evaluation may end after a later step, and W&B's own step cannot go back.
        self._run.define_metric("*", step_metric="step")

    def write(self, step: int, values: Mapping[str, float]) -> None:
        self._run.log({"step": step, **values})

    def close(self, finished: bool) -> None:
        self._run.finish(exit_code=0 if finished else 1)


KINDS: Mapping[str, Callable[[Run], Tracker]] = {"tensorboard": TensorBoard, "wandb": Wandb}


class Trackers:
    def __init__(self) -> None:
        self._open: list[Tracker] = []

    def watch(self, event: Event) -> None:
        match event:
            case RunStarted():
                for name in os.environ.get("AITAI_TRACK", "").replace(",", " ").split():
                    self._start(name, event)
            case StepFinished():
                self._write("train", event.summary, spent_usd=event.spent_usd)
            case EvaluationFinished():
                self._write("held_out", event.summary)
            case RunEnded():
                closing, self._open = self._open, []
                for tracker in closing:
                    tracker.close(event.state == "finished")

    def _start(self, name: str, event: RunStarted) -> None:
        if name not in KINDS:
            log.warning(f"AITAI_TRACK names {name!r}. Choose from: {', '.join(KINDS)}.")
        elif not find_spec(name):
            log.warning(f'{name} is not installed. In the checkout, run: pip install ".[{name}]"')
        else:
            try:
                self._open.append(KINDS[name](read_run(event.folder)))
            except Exception as error:
                log.warning("the run goes on without a tracker", tracker=name, error=str(error))

    def _write(self, prefix: str, summary: Summary, **more: float) -> None:
        names = ("reward", "valid_rate", "gain", "infra_failed", "entropy", "kl")
        values = {name: getattr(summary, name) for name in names} | more
        for tracker in self._open:
            tracker.write(
                summary.step, {f"{prefix}/{k}": v for k, v in values.items() if v is not None}
            )
