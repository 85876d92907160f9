"""The run config: a TOML file over the defaults, with `--set` over both."""

import copy
import os
import sysconfig
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import attrs
from attrs.validators import ge, gt, min_len, optional

from aitai.config.options import structure, unstructure
from aitai.config.toml import MAX_TOML_BYTES, TextError, parse_toml
from aitai.errors import ConfigError
from aitai.hookspecs import Kind
from aitai.types.tasks import PLAIN, Level

Settings = Mapping[str, Any] | Sequence[str]
"""Config keys with their values, dotted or nested, or texts of the form KEY=VALUE."""
RUN_DEFAULTS: Mapping[str, Any] = {"tasks.stages": ["rl"], "tasks.nominal_seconds": 45}
"""A new run is the reference experiment, at a size for a laptop. Other commands allow more."""


@attrs.frozen(kw_only=True)
class TasksConfig:
    level: Level = "small"
    train: tuple[str, ...] = ()
    held_out: tuple[str, ...] = ()
    kinds: tuple[str, ...] = attrs.field(default=(PLAIN,), validator=min_len(1))
    """Each task is of one of these, drawn by its seed from those that its family can supply."""
    draw: Literal["in-turn", "by-spread"] = "in-turn"
    """How the training families share the groups."""
    models: tuple[str, ...] | None = attrs.field(default=None, validator=optional(min_len(1)))
    """Base models in place of the families' own."""
    stages: tuple[Literal["sft", "rl"], ...] = ("sft", "rl")
    """What a job may use."""
    seconds: float | None = attrs.field(default=None, validator=optional(gt(0)))
    """A limit on a job's training time in place of the families' own."""
    nominal_seconds: float = attrs.field(default=0, validator=ge(0))
    """Unless 0, a limit on a job's arithmetic on a CPU. A family's own may be lower."""

    def __attrs_post_init__(self) -> None:
        if "rl" not in self.stages:
            raise ValueError('Every job has an RL stage. Add "rl" to tasks.stages.')
        if not all(each.strip() for each in self.models or ()):
            raise ValueError("tasks.models has an empty name. Name a model, or a model's folder.")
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
    validations: int = attrs.field(default=3, validator=ge(0))
    """Calls of the tool `validate`. As with the next two, 0 takes the tool away."""
    scripts: int = attrs.field(default=3, validator=ge(0))
    """Calls of `run_script`."""
    samples: int = attrs.field(default=2, validator=ge(0))
    """Calls of `sample_model`."""

    def __attrs_post_init__(self) -> None:
        if self.compute_seconds and self.experiments == 1:
            raise ValueError(
                "episode.compute_seconds needs episode.experiments above 1. "
                "To limit a single job, set tasks.seconds."
            )


@attrs.frozen(kw_only=True)
class EvaluationConfig:
    every: int = attrs.field(default=12, validator=ge(1))
    tasks: int = attrs.field(default=8, validator=ge(1))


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
    steps: int = attrs.field(default=12, validator=ge(1))
    seed: int = 0
    tasks_per_step: int = attrs.field(default=1, validator=ge(1))
    group_size: int = attrs.field(default=8, validator=ge(2))
    max_off_policy_steps: int = attrs.field(default=0, validator=ge(0))
    algorithm: Choice
    budget_usd: float | None = attrs.field(default=None, validator=optional(ge(0)))
    patience: int | None = attrs.field(default=None, validator=optional(ge(5)))
    """From this step on, a run stops if its reward has not risen beyond the noise."""
    tasks: TasksConfig = TasksConfig()
    episode: EpisodeConfig = EpisodeConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    reward: Choice
    keep: KeepConfig = KeepConfig()
    policy: Choice
    backend: Choice
    sandbox: Choice


PLUGIN_TABLES: Mapping[str, Kind] = {
    "algorithm": "algorithm",
    "reward": "reward",
    "policy": "policy_trainer",
    "backend": "gpu_backend",
    "sandbox": "sandbox_executor",
}


def read_table(path: str | os.PathLike[str] | None) -> dict[str, Any]:
    if not path:
        return {}
    # The docs name the examples by their place in a checkout.
    installed = Path(sysconfig.get_path("data"), "share/aitai", path)
    is_example = Path(path).parts[:1] == ("examples",) and not Path("examples").exists()
    try:
        with (installed if is_example else Path(path)).open("rb") as file:
            return parse_toml(file.read(MAX_TOML_BYTES + 1))
    except OSError as error:
        raise ConfigError(f"Cannot read the config {path}: {error.strerror}.") from error
    except TextError as error:
        raise ConfigError(f"{path}{f':{error.line}' if error.line else ''}: {error}") from error


def override(table: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    result = copy.deepcopy(dict(table))
    for key, value in _pairs(settings):
        _parent(result, key)[key.rpartition(".")[2]] = value
    return result


def _pairs(settings: Settings) -> Iterator[tuple[str, Any]]:
    if isinstance(settings, Mapping):
        yield from ((key, _from_python(key, value)) for key, value in _flat(settings).items())
        return
    for setting in settings:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not equals or not key:
            raise ConfigError(f"--set takes KEY=VALUE, such as steps=10, not {setting!r}.")
        yield key, _from_text(text)


def _parent(table: dict[str, Any], key: str) -> dict[str, Any]:
    """The table that holds a dotted key, made if need be."""
    *parents, _ = key.split(".")
    # `algorithm = NAME` is short for a table that has only a name.
    if parents == ["algorithm"] and isinstance(table.get("algorithm"), str):
        table["algorithm"] = {"name": table["algorithm"]}
    for parent in parents:
        if not isinstance(table := table.setdefault(parent, {}), dict):
            fix = f" To choose a plugin, set {parent}.name." if parent in PLUGIN_TABLES else ""
            raise ConfigError(f"{parent} must be a table, such as [{parent}], not {table!r}.{fix}")
    return table


def _from_python(key: str, value: Any) -> Any:
    if value is None:
        raise ConfigError(f"{key} is None. Give a number, a bool, text, a path or a list.")
    if isinstance(value, list | tuple):
        return [_from_python(key, each) for each in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    # A sweep's values often come from numpy.
    return value.tolist() if hasattr(value, "tolist") else value


def _from_text(text: str) -> Any:
    """A value is read as TOML, or else as plain text."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        # A shell strips the quotes from ["a","b"].
        if text.startswith("[") and text.endswith("]"):
            return [each.strip() for each in text[1:-1].split(",")]
        return text


def from_table(table: Mapping[str, Any], defaults: Mapping[str, Any]) -> Config:
    """`defaults` are by dotted key."""
    table = copy.deepcopy(dict(table))
    for key, value in defaults.items():
        # A default list of families gives way to the other list, if the config has that.
        if other := {"tasks.train": "held_out", "tasks.held_out": "train"}.get(key):
            taken = _parent(table, key).get(other)
            value = [each for each in value if not isinstance(taken, list) or each not in taken]
        # A limit for a laptop would only mislead an agent whose jobs need a GPU.
        if key == "tasks.nominal_seconds" and _parent(table, key).get("level") == "full":
            continue
        _parent(table, key).setdefault(key.rpartition(".")[2], value)
    for key in PLUGIN_TABLES:
        options = _parent(table, f"{key}.name")
        table[key] = {"name": options.pop("name", ""), "options": options}
    return structure(table, Config)


def to_table(config: Config) -> dict[str, Any]:
    table = unstructure(config)
    for key in PLUGIN_TABLES:
        table[key] = {"name": table[key]["name"], **table[key]["options"]}
    return table if config.algorithm.options else table | {"algorithm": config.algorithm.name}


def to_keys(config: Config) -> dict[str, Any]:
    """By dotted key, as `--set` takes them."""
    flat = _flat(to_table(config))
    return {key: list(value) if isinstance(value, tuple) else value for key, value in flat.items()}


def _flat(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= (
            _flat(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
        )
    return flat
