"""Plugins for tests: a scripted agent, an instant backend and a toy family.

The agent writes the family's reference job with a step count drawn from its seed. The backend
trains nothing: its "model" knows more of the answers the more steps the job asked for.
"""

import json
import random
import re

import attrs

import aitai
from aitai_families import reference, shared
from support.backend import (  # noqa: F401
    InstantBackend,
    InstantOptions,
    aitai_gpu_backends,
    prompts,
    write_adapter,
)


class Echo:
    """Say the word in the prompt."""

    def task(self, seed, level):
        task = shared.make_task(level, "Echo a word.", self._items(random.Random(seed)), "It is")
        return attrs.evolve(task, limits=attrs.evolve(task.limits, seconds=120))

    def hidden(self, seed, level, rng):
        return self._items(rng)

    def _items(self, rng):
        words = [rng.choice(["yes", "no"]) for _ in range(12)]
        return [
            aitai.Item(f"Line {rng.randrange(10**6)}: say {w}", w, ("yes", "no")) for w in words
        ]

    def score(self, item, reply):
        return shared.score(item, reply)

    def reference_job(self, task):
        return reference.reference_job(task, steps=3, lr=0.01, layers="[0-9]+", prompts=2)


def call(name, **arguments):
    return aitai.ToolCall(name, json.dumps(arguments))


def turn(*calls, text=""):
    return aitai.Turn(
        aitai.Message("assistant", text, calls), (1, 2), (3, 4, 5), (-1.0, -1.0, -1.0)
    )


class ScriptedPolicy:
    def __init__(self, options=None):
        self.updates = []

    async def open(self, context):
        self.context = context

    async def sample(self, request):
        files = dict(Echo().reference_job(request.task))
        steps = random.Random(request.seed).randint(1, 12)
        files["job.toml"] = re.sub(r"max_steps = \d+", f"max_steps = {steps}", files["job.toml"])
        # Identical jobs would be trained only once.
        files["job.toml"] += f"# {request.episode}\n"
        writes = [call("write_file", path=name, content=text) for name, text in files.items()]
        return turn(*writes, call("submit"))

    async def update(self, trajectories):
        self.updates.append([[each.episode, each.advantage] for each in trajectories])
        return aitai.Update(tokens=len(trajectories), importance_ratio=1.0, drift=0.0)

    async def save(self, folder):
        (folder / "updates.json").write_text(json.dumps(self.updates))

    async def load(self, folder):
        self.updates = json.loads((folder / "updates.json").read_text())

    async def close(self):
        self.closed = True


@aitai.hookimpl
def aitai_policy_trainers():
    return [aitai.Plugin("scripted", "Writes the reference job.", ScriptedPolicy)]


@aitai.hookimpl
def aitai_task_families():
    return [aitai.Plugin(name, "Echo a word.", lambda _: Echo()) for name in ("echo", "echo-2")]


QUICK = {
    "steps": 2,
    "group_size": 2,
    "algorithm": "grpo",
    "tasks.train": ["echo"],
    "tasks.held_out": ["echo-2"],
    "evaluation.tasks": 1,
    "policy.name": "scripted",
    "backend.name": "instant",
    "sandbox.name": "landlock",
    # The default pays nothing below a blind guess, so the jobs of these tests would mostly tie.
    "reward.name": "ai-trains-ai",
}
"""Settings for a whole run in a few seconds."""


class Free:
    def charge(self, item, quantity, usd, episode=None):
        assert not usd


def encoded(files):
    return {name: text.encode() for name, text in files.items()}


def write_job(folder, files):
    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


def step_of(episode):
    return int(episode.partition("-")[0])


def job_keys(kind=aitai.JobSpec, prefix=""):
    """The field for each key of `job.toml`, by its dotted name."""
    found = {}
    for field in attrs.fields(kind):
        key = prefix + field.metadata["key"]
        table = {"sft": aitai.SftSpec, "scheduler": aitai.Scheduler}.get(field.name)
        found |= job_keys(table, f"{key}.") if table else {key: field}
    return found
