"""`job.toml`: the keys of prime-rl's RL config that a job may set, and the task's limits."""

import difflib
import functools
import re
import tomllib
from collections.abc import Container, Iterator, Mapping
from typing import Any

import attrs

from aitai.config.options import structure
from aitai.config.toml import TextError, decode, parse_toml
from aitai.errors import ConfigError, Problem
from aitai.types.backend import JobSpec, Scheduler, SftSpec
from aitai.types.tasks import Limits

FILE = "job.toml"
MAX_PATTERNS, MAX_PATTERN_LENGTH = 32, 200
NOT_OFFERED = "Remove it: the harness sets that key itself, or does not offer it."
USUAL_NAMES = {"learning_rate": "lr", "max_tokens": "max_completion_tokens", "r": "rank"}

NO_RL = {"max_steps": 0, "batch_size": 2, "group_size": 2, "max_completion_tokens": 1}
"""What a job that has only a supervised stage gets for the required keys of RL."""
BOTH_STAGES = ("model.name", "seq_len", "trainer.model.")
TABLES = {"sft": SftSpec, "sft.scheduler": Scheduler, "trainer.scheduler": Scheduler}


def _fields(kind: type, prefix: str = "") -> dict[str, Any]:
    fields = {prefix + field.metadata["key"]: field for field in attrs.fields(kind)}
    return {key: field for key, field in fields.items() if key not in TABLES}


KEYS = _fields(JobSpec) | {
    k: v for name, kind in TABLES.items() for k, v in _fields(kind, f"{name}.").items()
}


def read_spec(data: bytes, limits: Limits) -> JobSpec | list[Problem]:
    """The spec, or everything that is wrong with it."""
    try:
        given = dict(_flatten(parse_toml(data)))
    except TextError as error:
        return [Problem(FILE, error.line, str(error))]
    for table in ("sft", "trainer.scheduler"):
        if table not in limits.job_tables and any(key.startswith(f"{table}.") for key in given):
            message = f"This task, or its backend, does not offer [{table}]. Remove it."
            return [Problem(FILE, None, message)]
    has_sft = any(key.startswith("sft.") for key in given)
    has_rl = not has_sft or given.get("max_steps", 0) != 0
    values, faults = {}, {}
    for key, value in given.items():
        try:
            if has_rl or key != "max_steps":
                values[key] = _check(key, value, limits)
                if not (has_rl or "max_steps" in given or key.startswith(("sft.", *BOTH_STAGES))):
                    raise ConfigError(f"{key} is for RL. Remove it, or add max_steps.")
        except ConfigError as error:
            faults[key] = str(error)
    for key, field in KEYS.items():
        wanted = has_sft if key.startswith("sft.") else has_rl or key.startswith(BOTH_STAGES)
        if wanted and field.default is attrs.NOTHING and key not in given:
            faults[key] = f"{key} is missing. Add it."
    if not faults:
        spec = _build(values, has_sft, has_rl)
        faults = dict(_conflicts(spec, limits, given))
        if not faults:
            return spec
    lines = _lines(data)
    return [Problem(FILE, lines.get(key), message) for key, message in faults.items()]


def _build(values: Mapping[str, Any], has_sft: bool, has_rl: bool) -> JobSpec:
    def part(kind: Any, prefix: str, **more: Any) -> Any:
        own = {f.name: values[key] for key, f in _fields(kind, prefix).items() if key in values}
        return kind(**own | more)

    sft = has_sft and part(SftSpec, "sft.", scheduler=part(Scheduler, "sft.scheduler."))
    rl = {"scheduler": part(Scheduler, "trainer.scheduler.")} if has_rl else NO_RL
    spec: JobSpec = part(JobSpec, "", sft=sft or None, **rl)
    return spec


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        # To prime-rl a quoted "a.b" is one unknown key, not a path.
        key = prefix + (f'"{name}"' if "." in name else name)
        on_a_path = any(known.startswith(f"{key}.") for known in KEYS)
        if isinstance(value, dict) and (value or on_a_path):
            yield from _flatten(value, f"{key}.")
        else:
            yield key, value


def _check(key: str, value: Any, limits: Limits) -> Any:
    if key not in KEYS:
        alike = sorted(KEYS, key=lambda known: known.startswith("sft.") != key.startswith("sft."))
        meant = next((known for known in alike if _may_mean(key[:200], known)), None)
        hint = f"Did you mean {meant}?" if meant else NOT_OFFERED
        raise ConfigError(f"A job may not set {key[:200]}. {hint}")
    value = structure(value, KEYS[key].type, key)
    low, high = KEYS[key].metadata["low"], KEYS[key].metadata["high"]
    high = getattr(limits, high) if isinstance(high, str) else high
    if isinstance(value, str):
        if key == "model.name" and value not in limits.models:
            raise ConfigError(f"{key} must be {' or '.join(limits.models)}, not {value[:200]!r}.")
    elif isinstance(value, tuple):
        _check_patterns(key, value)
    elif not low <= value <= high:
        raise ConfigError(f"{key} must be from {low:g} to {high:g}, not {str(value)[:40]}.")
    return value


def _may_mean(key: str, known: str) -> bool:
    """Whether `key` is `known` with a slip in its spelling, or with some of its tables left out.

    prime-rl takes several keys under `trainer` and `orchestrator` alike, so those do not count.
    """
    *tables, name = re.sub(r"^(trainer|orchestrator|sft)\.", "", key).split(".")
    *known_tables, known_name = known.split(".")
    close = functools.partial(difflib.get_close_matches, cutoff=0.8)
    is_named = close(USUAL_NAMES.get(name, name), [known_name])
    return bool(is_named) and all(close(each, known_tables) for each in tables)


def _check_patterns(key: str, patterns: tuple[str, ...]) -> None:
    if not 1 <= len(patterns) <= MAX_PATTERNS or max(map(len, patterns)) > MAX_PATTERN_LENGTH:
        raise ConfigError(
            f"{key} must list 1 to {MAX_PATTERNS} names of up to {MAX_PATTERN_LENGTH} characters."
        )
    for pattern in patterns:
        try:
            re.compile(pattern)
        except (re.error, OverflowError) as error:
            raise ConfigError(f"{key}: {pattern!r} is not a valid pattern: {error}.") from error
        # Some engines unroll counted repeats when they compile, which can take any memory.
        if "{" in pattern:
            raise ConfigError(f"{key}: {pattern!r} has a counted repeat. Write it without braces.")


def _conflicts(spec: JobSpec, limits: Limits, given: Container[str]) -> Iterator[tuple[str, str]]:
    yield from _scheduler_conflicts("trainer.scheduler", spec, given)
    if spec.sft:
        yield from _scheduler_conflicts("sft.scheduler", spec.sft, given)
        if (steps := spec.sft.max_steps + spec.max_steps) > limits.max_steps:
            most = f"{limits.max_steps} in all, not {steps}"
            yield "sft.max_steps", f"sft.max_steps and max_steps may be {most}."
    if spec.batch_size % spec.group_size:
        yield (
            "orchestrator.batch_size",
            f"orchestrator.batch_size ({spec.batch_size}) must be a multiple of "
            f"orchestrator.group_size ({spec.group_size}).",
        )
    if spec.max_completion_tokens >= spec.seq_len:
        yield "seq_len", "seq_len holds the prompt too: raise it above max_completion_tokens."
    if spec.rank > limits.lora_rank:
        key = "trainer.model.lora.rank"
        yield key, f"{key} defaults to {spec.rank}. Set it to {limits.lora_rank} or less."


def _scheduler_conflicts(
    table: str, stage: JobSpec | SftSpec, given: Container[str]
) -> Iterator[tuple[str, str]]:
    plan, kind = stage.scheduler, f"{table}.type"
    unused = {"constant": ("warmup_steps", "decay_steps", "min_lr"), "cosine": ("decay_steps",)}
    for key in (f"{table}.{name}" for name in unused.get(plan.type, ())):
        if key in given:
            yield key, f"A {plan.type} schedule has no {key}. Remove it, or change {kind}."
    needed = plan.warmup_steps + (plan.decay_steps if plan.type == "linear" else 1)
    if plan.type != "constant" and needed > stage.max_steps:
        advice = "Lower warmup_steps or decay_steps, which default to 10."
        yield kind, f"[{table}] needs {needed} steps, and its stage has {stage.max_steps}. {advice}"
    if plan.min_lr > stage.lr:
        yield f"{table}.min_lr", f"{table}.min_lr is above its stage's lr. Lower it."


def _lines(data: bytes) -> dict[str, int]:
    """The line on which each key is set. tomllib keeps no positions, so parse line by line."""
    lines: dict[str, int] = {}
    header = ""
    for number, line in enumerate(decode(data).split("\n"), 1):
        is_header = line.lstrip().startswith("[")
        # The second form places a key whose value runs over several lines.
        for text in [line] if is_header else [header + line, f"{header}{line.split('=')[0]}=0"]:
            try:
                keys = [key for key, _ in _flatten(tomllib.loads(text))]
            except (ValueError, RecursionError):
                continue
            for key in keys:
                lines.setdefault(key, number)
            header = f"{line}\n" if is_header else header
            break
    return lines
