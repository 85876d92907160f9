"""A task family: which of two numbers is larger? Hidden numbers are odd, and public ones even."""

import json
import random
import re

import aitai
from aitai_example.job import job_files

MODELS = {"small": "HuggingFaceTB/SmolLM2-135M-Instruct", "full": "Qwen/Qwen3-0.6B"}


def _items(rng: random.Random, level: aitai.Level, parity: int) -> list[aitai.Item]:
    numbers = rng.sample(range(parity, 1000 if level == "small" else 10**6, 2), 96)
    return [
        aitai.Item(
            f"Is {a} larger than {b}? Say yes or no.", "yes" if a > b else "no", ("yes", "no")
        )
        for a, b in zip(numbers[::2], numbers[1::2], strict=True)
    ]


class Larger:
    def task(self, seed: int, level: aitai.Level) -> aitai.Task:
        items = _items(random.Random(seed), level, 0)
        rows = [json.dumps({"prompt": each.prompt, "answer": each.answer}) for each in items]
        limits = aitai.Limits(
            models=(MODELS[level],),
            max_steps=40,
            batch_size=64,
            seq_len=128,
            max_completion_tokens=4,
            lora_rank=16,
            seconds=600,
        )
        return aitai.Task(
            brief="Teach a model to say whether one number is larger than another.",
            files={"train.jsonl": "\n".join(rows) + "\n"},
            limits=limits,
            reply_tokens=1,
            lead_in="In one word, the answer is",
        )

    def hidden(self, seed: int, level: aitai.Level, rng: random.Random) -> list[aitai.Item]:
        return _items(rng, level, 1)

    def score(self, item: aitai.Item, reply: str) -> float:
        return float(re.findall(r"\w+", reply.lower()) == [item.answer])

    def reference_job(self, task: aitai.Task) -> dict[str, str]:
        return job_files(task, steps=8, lr=3e-4, rank=8)
