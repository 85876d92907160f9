"""The agents that benchmarks/learning.py compares, behind one policy."""

import json
import random
import re
from pathlib import Path

import aitai
from aitai_local import grammar, models


class Arms:
    """An episode's name starts with its arm. An arm that is a checkpoint is the local agent."""

    def __init__(self, options: dict[str, object], checkpoints: dict[str, Path | None]) -> None:
        self._agents = {
            arm: aitai.create_plugin(
                "policy_trainer", "local", **options | ({"adapter": str(path)} if path else {})
            )
            for arm, path in checkpoints.items()
        }
        self.family: aitai.Family

    async def open(self, context: aitai.Context) -> None:
        for agent in self._agents.values():
            await agent.open(context)

    async def sample(self, request: aitai.TurnRequest) -> aitai.Turn:
        match request.episode.partition("-")[0]:
            case "random":
                return _submit(_random_job(request.task, random.Random(request.seed)))
            case "reference":
                return _submit(dict(self.family.reference_job(request.task)))
            case arm:
                return await self._agents[arm].sample(request)

    async def close(self) -> None:
        for agent in self._agents.values():
            await agent.close()


def _random_job(task: aitai.Task, rng: random.Random) -> dict[str, str]:
    """Each slot of the grammar gets one of its distinct options, all equally likely."""
    model = rng.choice(task.limits.models)
    slots = {"model": [model], "layers": grammar.top_layers(models.depth(model))}
    slots |= {
        name: list(dict.fromkeys(map(str, each))) for name, each in grammar.options(task).items()
    }
    templates = {"job.toml": grammar.JOB, "taskset.py": grammar.TASKSET}
    return {
        name: re.sub(r"@(\w+)@", lambda slot: rng.choice(slots[slot[1]]), template)
        for name, template in templates.items()
    }


def _submit(files: dict[str, str]) -> aitai.Turn:
    calls = [
        aitai.ToolCall("write_file", json.dumps({"path": name, "content": text}))
        for name, text in files.items()
    ]
    message = aitai.Message("assistant", "", (*calls, aitai.ToolCall("submit", "{}")))
    return aitai.Turn(message, (), (), (), length=1)
