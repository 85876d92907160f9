"""The errors that the warm start teaches an agent to fix. Each breaks a valid job."""

import random
import re
from collections.abc import Mapping

import attrs

from aitai import Task
from aitai_agent import recipes
from aitai_agent.data import READERS, example_file
from aitai_agent.recipes import Recipe

Files = Mapping[str, str]
WRONG_COLUMNS = ["prompt", "answer", "text", "label", "input", "output", "question"]


def with_an_error(
    recipe: Recipe, task: Task, rng: random.Random, start: str | None = None
) -> Files:
    """The recipe's job, with one error. Now and then it is valid all the same."""
    if "sft" not in task.limits.job_tables and rng.random() < 0.2:
        allowed = attrs.evolve(task, limits=attrs.evolve(task.limits, job_tables=("sft",)))
        return recipes.job({**recipe, "method": "supervised"}, allowed, start)
    files, name = recipes.job(recipe, task, start), rng.choice(["job.toml", "taskset.py"])
    misread = _over_a_limit if name == "job.toml" else _mistyped if task.examples else _wrong_name
    error = rng.choice([misread, misread, _without_a_line, _mistyped])
    return files | {name: error(files[name], task, rng)}


def _over_a_limit(text: str, task: Task, rng: random.Random) -> str:
    limits = task.limits
    most = {"max_steps": limits.max_steps, "rank": limits.lora_rank, "seq_len": limits.seq_len}
    key = rng.choice([*most, "max_steps", "name"])
    if key == "name":
        return re.sub(r"(?<=name = ')(.*)/(.*)(?=')", lambda name: name[rng.randint(1, 2)], text)
    value = rng.choice([most[key] * 2, (most[key] // 10 + 1) * 10])
    return re.sub(rf"{key} = \d+", f"{key} = {value}", text)


def _wrong_name(text: str, task: Task, rng: random.Random) -> str:
    found = example_file(task)
    files = [stem + suffix for stem in ("train", "data") for suffix in READERS]
    right = rng.choice([found.file, found.prompt, found.answer])
    others = [each for each in (files if right == found.file else WRONG_COLUMNS) if each != right]
    return text.replace(repr(right), repr(rng.choice(others)))


def _without_a_line(text: str, task: Task, rng: random.Random) -> str:
    lines = text.splitlines(keepends=True)
    del lines[rng.randrange(len(lines))]
    return "".join(lines)


def _mistyped(text: str, task: Task, rng: random.Random) -> str:
    """One word or sign is left out, or is replaced by another of the same file."""
    pieces = re.findall(r"[A-Za-z]+|\s+|.", text)
    places = [place for place, piece in enumerate(pieces) if piece.strip()]
    pieces[rng.choice(places)] = rng.choice(["", pieces[rng.choice(places)]])
    return "".join(pieces)
