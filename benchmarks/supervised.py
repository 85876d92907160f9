"""Compares a supervised stage with RL alone, on dates in a usual form and in an invented one.

The tasks are from the `normalising` family, and every job gets the same number of steps.
"""

import json
import random
import re
import tempfile
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

import aitai
from aitai_families import plain_job, score

DAY_FIRST_TASKS = (1, 2, 3)
DATES = aitai.create_plugin("task_family", "normalising")


def _invented(prompt: str, answer: str) -> dict[str, str]:
    year, month, day = answer.split("-")
    return {"prompt": prompt.replace("YYYY-MM-DD", "we do"), "answer": f"d{day} m{month} y{year}"}


class InventedForm:
    """The same dates, to be written as "d07 m08 y2004". Only the examples show that form."""

    score = staticmethod(score)

    def task(self, seed: int, level: aitai.Level) -> aitai.Task:
        task = DATES.task(seed, level)
        rows = map(json.loads, task.files["train.jsonl"].splitlines())
        text = "".join(f"{json.dumps(_invented(**row))}\n" for row in rows)
        return attrs.evolve(task, files={"train.jsonl": text})

    def hidden(self, seed: int, level: aitai.Level, rng: random.Random) -> Sequence[aitai.Item]:
        items = DATES.hidden(seed, level, rng)
        return [aitai.Item(**_invented(each.prompt, each.answer)) for each in items]

    def reference_job(self, task: aitai.Task) -> Mapping[str, str]:
        return DATES.reference_job(task)


def rl_alone(given: aitai.TaskInstance) -> list[dict[str, str]]:
    """With a reward for an exact match, and with the family's own, which pays for a near miss."""
    steps = tomllib.loads(given.reference_job["job.toml"])["sft"]["max_steps"]
    no_stage = attrs.evolve(given.task, limits=attrs.evolve(given.task.limits, job_tables=()))
    shaped = given.family.reference_job(no_stage)
    settings = re.sub(r"max_steps = \d+", f"max_steps = {steps}", shaped["job.toml"])
    return [{**each, "job.toml": settings} for each in (plain_job(no_stage), shaped)]


def post(family: aitai.Family, seed: int, files: Mapping[str, str]) -> str:
    class Offer:
        @aitai.hookimpl
        def aitai_task_families(self) -> list[aitai.Plugin[aitai.Family]]:
            return [aitai.Plugin("dates", "", lambda _: family)]

    with tempfile.TemporaryDirectory() as scratch:
        aitai.write_job(job := Path(scratch, "job"), files)
        result = aitai.run_job(job, "dates", out=Path(scratch, "out"), seed=seed, plugins=[Offer()])
    return result.error or f"{result.post:.2f}"


if __name__ == "__main__":
    print("form, task: RL for an exact match, RL with partial credit, supervised")
    for form, family in {"2004-08-07": DATES, "d07 m08 y2004": InventedForm()}.items():
        for seed in DAY_FIRST_TASKS:
            given = aitai.load_setup().task(family, seed, name="dates")
            arms = (*rl_alone(given), given.reference_job)
            print(f"{form}, {seed}:", *(post(family, seed, files) for files in arms), flush=True)
