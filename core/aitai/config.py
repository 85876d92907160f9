"""The run config: TOML over built-in defaults, with `--set` over both."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
from attrs.validators import ge, gt, min_len, optional

from aitai.errors import ConfigError
from aitai.options import structure
from aitai.registry import Kind, Registry
from aitai.reward import Algorithm, RewardWeights
from aitai.tasks import Level
from aitai.text import MAX_TOML_BYTES, TextError, parse_toml


@attrs.frozen(kw_only=True)
class TasksConfig:
    level: Level = "small"
    train: tuple[str, ...] = ("multi-hop",)
    held_out: tuple[str, ...] = ("triage",)
    models: tuple[str, ...] | None = attrs.field(default=None, validator=optional(min_len(1)))
    """Base models in place of the families' own."""
    seconds: float | None = attrs.field(default=None, validator=optional(gt(0)))
    """A limit on a job's training time in place of the families' own."""

    def __attrs_post_init__(self) -> None:
        if not self.train:
            raise ValueError("tasks.train is empty. Name a family from `aitai family list`.")
        if both := set(self.train) & set(self.held_out):
            raise ValueError(
                f"{', '.join(sorted(both))} is in both tasks.train and tasks.held_out. "
                "A held-out family is never trained on: remove it from one of them."
            )


@attrs.frozen(kw_only=True)
class EpisodeConfig:
    max_turns: int = attrs.field(default=20, validator=ge(1))
    max_tokens: int = attrs.field(default=16384, validator=ge(1))
    max_retries: int = attrs.field(default=2, validator=ge(0))
    experiments: int = attrs.field(default=1, validator=ge(1))
    """Above 1, the agent runs jobs, reads their results, and submits one of them."""
    compute_seconds: float | None = attrs.field(default=None, validator=optional(gt(0)))
    """The training time of all those experiments together."""

    def __attrs_post_init__(self) -> None:
        if self.compute_seconds and self.experiments == 1:
            raise ValueError(
                "episode.compute_seconds needs episode.experiments above 1. "
                "To limit a single job, set tasks.seconds."
            )


@attrs.frozen(kw_only=True)
class EvaluationConfig:
    every: int = attrs.field(default=10, validator=ge(1))
    tasks: int = attrs.field(default=2, validator=ge(1))


@attrs.frozen(kw_only=True)
class KeepConfig:
    """How many of the best, and as many of the latest, stay on disk."""

    checkpoints: int = attrs.field(default=10, validator=ge(1))
    adapters: int = attrs.field(default=20, validator=ge(0))


@attrs.frozen
class Choice:
    """A plugin's table: its `name`, and its own options beside that."""

    name: str
    options: Mapping[str, Any] = attrs.Factory(dict)


@attrs.frozen(kw_only=True)
class Config:
    steps: int = attrs.field(default=3, validator=ge(1))
    seed: int = 0
    tasks_per_step: int = attrs.field(default=1, validator=ge(1))
    group_size: int = attrs.field(default=4, validator=ge(2))
    max_off_policy_steps: int = attrs.field(default=0, validator=ge(0))
    algorithm: Algorithm = "grpo"
    budget_usd: float | None = attrs.field(default=None, validator=optional(ge(0)))
    tasks: TasksConfig = TasksConfig()
    episode: EpisodeConfig = EpisodeConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    reward: RewardWeights = attrs.Factory(RewardWeights)
    keep: KeepConfig = KeepConfig()
    policy: Choice = Choice("local")
    backend: Choice = Choice("local")
    sandbox: Choice = Choice("auto")


PLUGIN_TABLES: Mapping[str, Kind] = {
    "policy": "policy_trainer",
    "backend": "gpu_backend",
    "sandbox": "sandbox_executor",
}


def read_table(path: Path | None) -> dict[str, Any]:
    if path is None:
        return {}
    try:
        with path.open("rb") as file:
            return parse_toml(file.read(MAX_TOML_BYTES + 1))
    except OSError as error:
        raise ConfigError(f"Cannot read the config {path}: {error.strerror}.") from error
    except TextError as error:
        raise ConfigError(f"{path}{f':{error.line}' if error.line else ''}: {error}") from error


def override(table: Mapping[str, Any], settings: Sequence[str]) -> dict[str, Any]:
    """Apply `KEY=VALUE` settings. A value is read as TOML, or else as plain text."""
    result = dict(table)
    for setting in settings:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not equals or not key:
            raise ConfigError(f"--set takes KEY=VALUE, such as steps=10, not {setting!r}.")
        *parents, name = key.split(".")
        inner = result
        for parent in parents:
            if not isinstance(inner.setdefault(parent, {}), dict):
                raise ConfigError(f"Cannot set {key}: {parent} is not a table.")
            inner[parent] = inner = dict(inner[parent])
        inner[name] = _value(text)
    return result


def _value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        # A shell strips the quotes from ["a","b"].
        if text.startswith("[") and text.endswith("]"):
            return [each.strip() for each in text[1:-1].split(",")]
        return text


def from_table(table: Mapping[str, Any]) -> Config:
    table = dict(table)
    for key in PLUGIN_TABLES.keys() & table.keys():
        if not isinstance(table[key], Mapping):
            raise ConfigError(f"{key} must be a table. To choose a plugin, set {key}.name.")
        options = dict(table[key])
        table[key] = {"name": options.pop("name", getattr(Config(), key).name), "options": options}
    return structure(table, Config)


def resolve(table: Mapping[str, Any], registry: Registry) -> Config:
    """Check a config against the installed plugins, and spell out their defaults."""
    config = from_table(table)
    for family in (*config.tasks.train, *config.tasks.held_out):
        registry.get("task_family", family)
    choices: dict[str, Any] = {}
    for key, kind in PLUGIN_TABLES.items():
        choice = getattr(config, key)
        if (key, choice.name) != ("sandbox", "auto"):
            options = registry.options(kind, choice.name, choice.options)
            choices[key] = Choice(choice.name, _plain(options))
        elif choice.options:
            raise ConfigError(
                f"sandbox.{next(iter(choice.options))} needs a named executor: set sandbox.name."
            )
    return attrs.evolve(config, **choices)


def to_table(config: Config) -> dict[str, Any]:
    table = _plain(config)
    for key in PLUGIN_TABLES:
        table[key] = {"name": table[key]["name"], **table[key]["options"]}
    return table


def to_keys(config: Config) -> dict[str, Any]:
    """By dotted key, as `--set` takes them."""
    flat = _flat(to_table(config))
    return {key: list(value) if isinstance(value, tuple) else value for key, value in flat.items()}


def differences(old: Config, new: Config) -> dict[str, tuple[Any, Any]]:
    before, after = to_keys(old), to_keys(new)
    pairs = {key: (before.get(key), after.get(key)) for key in before | after}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _plain(value: Any) -> dict[str, Any]:
    """TOML has no null, so what is None is left out."""
    return attrs.asdict(value, filter=lambda _, each: each is not None)


def _flat(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= (
            _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat
