"""Reads what the agent chose out of a job's files. The code is parsed, never run."""

import ast
import tomllib
import warnings
from pathlib import Path
from typing import Any

from aitai.job.spec import BOTH_STAGES

SETTINGS = {
    "base model": "model.name",
    "learning rate": "trainer.optim.lr",
    "steps": "max_steps",
    "supervised steps": "sft.max_steps",
    "supervised learning rate": "sft.optim.lr",
    "supervised batch size": "sft.data.batch_size",
    "LoRA rank": "trainer.model.lora.rank",
    "batch size": "orchestrator.batch_size",
    "group size": "orchestrator.group_size",
    "trained layers": "trainer.model.lora.target_modules",
    "temperature": "orchestrator.train.sampling.temperature",
    "reply tokens": "orchestrator.train.sampling.max_completion_tokens",
}
NO_RL, NO_SFT = ABSENT = "no RL stage", "no supervised stage"
LONGEST_SOURCE = 100_000


def choices(job: Path) -> dict[str, str]:
    """For a job that passed validation. Empty if its files are gone."""
    try:
        table = tomllib.loads((job / "job.toml").read_text("utf-8-sig"))
        source = (job / "taskset.py").read_text("utf-8-sig")
    except (OSError, ValueError):
        return {}
    has_sft = bool(table.get("sft"))
    has_rl = not has_sft or bool(table.get("max_steps"))
    found = {"stages": ", then ".join(["supervised"] * has_sft + ["RL"] * has_rl)}
    for label, key in SETTINGS.items():
        value: Any = table
        for part in key.split("."):
            value = value.get(part, {})
        if key.startswith("sft."):
            found[label] = _text(value) if has_sft else NO_SFT
        else:
            found[label] = _text(value) if has_rl or key.startswith(BOTH_STAGES) else NO_RL
    return found | {"reward design": reward_design(source) if has_rl else NO_RL}


def _text(value: object) -> str:
    match value:
        case dict():
            return "default"
        case float():
            return f"{value:g}"
        case list():
            return ", ".join(map(str, value))[:200]
    return str(value).rpartition("/")[2]


def reward_design(source: str) -> str:
    """What the reward functions return, less the calls by which one hands over to another."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source if len(source) <= LONGEST_SOURCE else "")
        rewards = {
            node.name: node
            for node in ast.walk(tree)
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
            and "reward" in " ".join([node.name, *map(ast.unparse, node.decorator_list)])
        }
        returned = [
            ast.unparse(node.value)
            for function in rewards.values()
            for node in ast.walk(function)
            if isinstance(node, ast.Return) and node.value
        ]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return "unreadable"
    own = [each for each in returned if each.partition("(")[0] not in rewards]
    return "; ".join(own)[:200] or ("unreadable" if rewards else "none")
