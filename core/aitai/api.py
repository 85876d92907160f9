"""What the command line does, as functions.

`settings` are config keys, such as {"policy.lr": 1e-4}. `plugins` are modules or objects with
hooks, which count for that call beside the installed ones.
"""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from aitai.blocking import block_on
from aitai.config.run import Settings
from aitai.errors import ConfigError, Problem
from aitai.hookspecs import Check, Kind, Plugin
from aitai.registry import installed
from aitai.run import loop
from aitai.run.evaluation import Evaluation, EvaluationReport
from aitai.run.results.status import RunStatus, read_status
from aitai.run.setup import StrPath, create, load_setup, resumed_setup, run_setup
from aitai.run.single_job import SingleJob
from aitai.store.folders import new_folder
from aitai.types.events import JobResult
from aitai.types.sandbox import SandboxExecutor


def train_agent(
    config: StrPath | None = None,
    *,
    out: StrPath | None = None,
    settings: Settings | None = None,
    resume: bool = False,
    from_step: int | None = None,
    plugins: Iterable[object] = (),
) -> RunStatus:
    """Do what `aitai run` does, and give what `aitai status` shows."""
    if resume and out is None:
        raise ConfigError("resume=True needs the run's folder: pass it as `out`.")
    if from_step is not None and not resume:
        raise ConfigError("Only a run that resumes can go back to a step. Add --resume.")
    folder = Path(out) if out else new_folder()
    if resume:
        setup = resumed_setup(folder, config, settings, plugins)
    else:
        setup = run_setup(config, settings, plugins)
    block_on(loop.train(setup, folder, resume=resume, from_step=from_step))
    return read_status(folder)


def evaluate_agent(
    agent: StrPath | None = None,
    *,
    families: Sequence[str] = (),
    tasks: int = 8,
    episodes: int = 1,
    out: StrPath | None = None,
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    plugins: Iterable[object] = (),
) -> EvaluationReport:
    """Do what `aitai eval` does. `agent` is a run, a checkpoint, an adapter or a server's URL."""
    setup = load_setup(config, settings, agent=agent, plugins=plugins)
    folder = Path(out) if out else new_folder(Path("runs/evals"))
    work = Evaluation(setup, families, tasks, episodes)
    return block_on(work.run(folder, lambda _: None, resume=resume))


def validate_job(
    job: StrPath,
    family: str,
    *,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    plugins: Iterable[object] = (),
) -> list[Problem]:
    """Do what `aitai job check` does. The list is empty for a valid job."""
    setup = load_setup(None, {**(settings or {}), "seed": seed}, plugins=plugins)
    checked = block_on(SingleJob(setup, family, Path(job)).validate())
    return checked if isinstance(checked, list) else []


def run_job(
    job: StrPath,
    family: str,
    *,
    out: StrPath,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    plugins: Iterable[object] = (),
) -> JobResult:
    """Do what `aitai job run` does. A job that succeeds leaves its adapter in `out`/adapter."""
    setup = load_setup(None, {**(settings or {}), "seed": seed}, plugins=plugins)
    result, _ = block_on(SingleJob(setup, family, Path(job)).run(Path(out)))
    return result


def list_plugins(kind: Kind) -> Mapping[str, Plugin[Any]]:
    """The installed plugins of one kind, by name."""
    if kind not in installed().plugins:
        raise ConfigError(f"{kind!r} is not one of {', '.join(installed().plugins)}.")
    return dict(installed().plugins[kind])


def create_plugin(kind: Kind, name: str, /, **options: Any) -> Any:
    """An installed plugin's object, made as a config would make it: to test it, or to wrap it."""
    list_plugins(kind)
    return create(installed(), kind, name, options)


def run_checks(kind: Kind, subject: object) -> AsyncIterator[Check]:
    """Test a task family or a sandbox executor with the checks of every installed plugin."""
    return installed().checks(kind, subject)


async def choose_sandbox(name: str = "auto") -> SandboxExecutor:
    """An executor that has passed its quick checks here: for a backend's other machines."""
    _, sandbox = await load_setup(None, {"sandbox.name": name}).sandbox()
    return sandbox
