"""What the command line does, as functions. Each imports what it needs, so `aitai` loads fast."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aitai.blocking import block_on
from aitai.errors import ConfigError
from aitai.events import JobResult
from aitai.sandbox.executor import SandboxExecutor

if TYPE_CHECKING:
    from aitai.registry import Kind, Registry
    from aitai.run.status import RunStatus

StrPath = str | os.PathLike[str]


def train_agent(
    config: StrPath | None = None,
    *,
    out: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    plugins: Iterable[object] = (),
) -> "RunStatus":
    """Do what `aitai run` does, and give what `aitai status` shows.

    `settings` are config keys, such as {"policy.lr": 1e-4}. `plugins` are modules or objects with
    hooks, which count for this call beside the installed ones.
    """
    from aitai.run.start import load_config, new_folder, train
    from aitai.run.status import read_status

    if resume and out is None:
        raise ConfigError("resume=True needs the run's folder: pass it as `out`.")
    registry, folder = _prepare(plugins), Path(out) if out else new_folder()
    path = Path(config) if config else None
    resolved = load_config(path, _as_text(settings), registry, folder if resume else None)
    block_on(train(resolved, folder, registry, resume=resume))
    return read_status(folder)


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
    from aitai.job.trial import Trial
    from aitai.run.start import load_config

    if not Path(job).is_dir():
        raise ConfigError(f"There is no folder {job}. `aitai job new` writes a job.")
    registry = _prepare(plugins)
    trial = Trial(load_config(None, _as_text(settings), registry), registry, family, seed)
    return block_on(trial.run(Path(job), Path(out)))


def create_plugin(kind: "Kind", name: str, /, **options: Any) -> Any:
    """An installed plugin's object, made as a config would make it: to test it, or to wrap it."""
    from aitai.registry import installed

    if kind not in installed().entries:
        raise ConfigError(f"{kind!r} is not one of {', '.join(installed().entries)}.")
    return installed().create(kind, name, options)


async def choose_sandbox(name: str = "auto") -> SandboxExecutor:
    """An executor that has passed its quick checks here: for a backend's other machines."""
    from aitai.registry import installed
    from aitai.sandbox.choose import choose

    return (await choose(installed(), name, {}))[1]


def _prepare(plugins: Iterable[object]) -> "Registry":
    import structlog

    from aitai import logs
    from aitai.registry import Registry

    if not structlog.is_configured():
        logs.configure()
    registry = Registry()
    for each in plugins:
        registry.add(each, "this program")
    return registry


def _as_text(settings: Mapping[str, Any] | None, prefix: str = "") -> list[str]:
    """As `--set` takes them, so that both have one set of rules."""
    import tomli_w

    texts = []
    for key, value in (settings or {}).items():
        if isinstance(value, Mapping):
            texts += _as_text(value, f"{prefix}{key}.")
            continue
        try:
            line = tomli_w.dumps({"value": _plain(value)})
        except TypeError:
            raise ConfigError(
                f"{prefix}{key} is {value!r}. Give a number, a bool, text, a path or a list."
            ) from None
        texts.append(f"{prefix}{key}={line.removeprefix('value = ')}")
    return texts


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    # A sweep's values often come from numpy.
    return value.tolist() if hasattr(value, "tolist") else value
