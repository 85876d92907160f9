"""Both loops on this machine, in PyTorch."""

import contextlib
import json
import os
import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import psutil
import structlog

from aitai import Backend, Check, ConfigError, Plugin, PolicyTrainer, hookimpl
from aitai.config.run import read_table
from aitai_local.agent import builtin
from aitai_local.options import BackendOptions, PolicyOptions, ruled_out

log = structlog.get_logger()

# OpenMP's threads spin for milliseconds while they wait for each other. With any other program on
# the same cores, that makes training ten times slower. PyTorch reads this once, as it is imported.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
# oneDNN compiles a product for each number of rows, and would keep 1,024 of them: 700 MB a thread.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")
os.environ.setdefault("LRU_CACHE_CAPACITY", "128")

MEMORY_GB = 8


def _policy(options: PolicyOptions) -> PolicyTrainer:
    from aitai_local.agent.policy import LocalPolicy

    return LocalPolicy(options)


def _backend(options: BackendOptions) -> Backend:
    from aitai_local.inner.backend import LocalBackend

    return LocalBackend(options)


def _adapter(place: str) -> dict[str, Any] | None:
    if place == builtin.START:
        return {"adapter": place}
    if place == builtin.TRAINED:
        return {"adapter": place, "temperature": builtin.TRAINED_TEMPERATURE}
    folder = Path(place).resolve()
    try:
        config = json.loads((folder / "adapter_config.json").read_bytes())
        model = config.get("base_model_name_or_path")
    except (OSError, ValueError, AttributeError):
        return None
    options = {"adapter": str(folder), **({"model": model} if model else {})}
    # An export has its run's config, and plays in that run's mode.
    with contextlib.suppress(ConfigError, KeyError, TypeError):
        options["mode"] = read_table(folder / "config.toml")["policy"]["mode"]
    return options


async def _doctor(options: object) -> AsyncIterator[Check]:
    memory = psutil.virtual_memory().total / 1e9
    detail = f"{memory:.0f} GB; the default models want {MEMORY_GB} GB."
    yield Check("memory", memory >= MEMORY_GB, detail)


def _policy_defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    given = {k.removeprefix("policy."): v for k, v in settings.items() if k.startswith("policy.")}
    changes, why = ruled_out(given, research=settings["episode.experiments"] > 1)
    if changes:
        keys = ", ".join(f"policy.{key} = {json.dumps(value)}" for key, value in changes.items())
        log.info(f"Defaults changed, since {why}: {keys}.")
    return changes


def _policy_conflict(settings: Mapping[str, Any]) -> str | None:
    adapter = settings["policy.adapter"]
    if adapter is not False and not (builtin.folder(adapter) / "adapter_config.json").is_file():
        return (
            f"policy.adapter is {adapter!r}, which is not the folder of a LoRA adapter. Give one, "
            f"{builtin.START} or {builtin.TRAINED}, or false for no adapter."
        )
    is_builtin = adapter in (builtin.START, builtin.TRAINED)
    if is_builtin and settings["episode.experiments"] > 1 and settings["policy.mode"] == "free":
        return f'{adapter} cannot run experiments by itself. Set policy.mode = "guided".'
    if is_builtin and settings["policy.model"] != builtin.MODEL:
        return f"{adapter} is an adapter of {builtin.MODEL}. Leave out policy.model."
    return _misnamed("policy.model", [settings["policy.model"]])


def _misnamed(key: str, models: Iterable[str]) -> str | None:
    for model in models:
        if not (re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model) or (model and Path(model).is_dir())):
            return f"{key} has {model!r}. Give a model's name on huggingface.co, or its folder."
    return None


@hookimpl
def aitai_policy_trainers() -> list[Plugin[PolicyTrainer]]:
    about = "A LoRA agent on this machine."
    return [
        Plugin(
            "local",
            about,
            _policy,
            options=PolicyOptions,
            doctor=_doctor,
            conflict=_policy_conflict,
            defaults=_policy_defaults,
            resumable=("device",),
            opens=_adapter,
            starts_from="adapter",
        )
    ]


@hookimpl
def aitai_gpu_backends() -> list[Plugin[Backend]]:
    about = "LoRA GRPO on this CPU or GPU."
    return [
        Plugin(
            "local",
            about,
            _backend,
            options=BackendOptions,
            doctor=_doctor,
            conflict=lambda settings: _misnamed("tasks.models", settings.get("tasks.models", ())),
            resumable=("device", "jobs"),
            job_tables=("sft", "trainer.scheduler"),
        )
    ]


@hookimpl(trylast=True)
def aitai_export(folder: Path) -> Callable[[Path], None] | None:
    """Any LoRA adapter is merged into its base model."""
    if not (folder / "adapter_config.json").is_file():
        return None
    from aitai_local.model.export import merge_adapter

    return lambda out: merge_adapter(folder, out)


@hookimpl(trylast=True)
def aitai_defaults() -> dict[str, str]:
    return {"policy.name": "local", "backend.name": "local"}
