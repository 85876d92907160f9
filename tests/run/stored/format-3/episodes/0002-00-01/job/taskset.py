import json
import re
from pathlib import Path

import verifiers.v1 as vf

__all__ = ["ExampleTaskset"]


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.split("Answer:")[-1].casefold())


class Example(vf.TaskData):
    answer: str


class ExampleTask(vf.Task[Example]):
    @vf.reward(weight=1.0)
    async def correct(self, trace: vf.Trace) -> float:
        return float(words(trace.last_reply) == words(self.data.answer))


class ExampleTaskset(vf.Taskset[ExampleTask, vf.TasksetConfig]):
    def load(self) -> list[ExampleTask]:
        text = Path(__file__).with_name("train.jsonl").read_text("utf-8")
        rows = map(json.loads, text.strip().split("\n"))
        return [
            ExampleTask(Example(idx=i, **each), self.config.task) for i, each in enumerate(rows)
        ]
