"""A table as a task. Its test is the validation rows: the hidden ones are no part of it."""

import json
import random
from collections.abc import Mapping, Sequence

import attrs

from aitai import Family, Item, Level, Limits, Task
from aitai_table.job import built_in_job
from aitai_table.plan import BATCH_SIZE, Plan
from aitai_table.reading.read import Row
from aitai_table.split import Split
from aitai_table.wording import Wording

SECONDS = 900
PUBLIC_BYTES = 12 * 2**20
"""Under the channel's limit on a job's prompts."""
PUBLIC_ROWS = 40_000
TEMPLATE_TOKENS = 200


@attrs.frozen
class TableFamily(Family):
    split: Split
    wording: Wording
    model: str
    plan: Plan
    """That of a job."""
    steps: int
    """The most in a job."""

    def task(self, seed: int, level: Level) -> Task:
        wording, rows = self.wording, (*self.split.train, *self.split.validation)
        texts = (wording.prompt(row.input) + wording.answer(row.target) for row in rows)
        longest = max(len(each.encode()) for each in texts)
        # A job that runs out of time is lost, so its limit is well above the estimate.
        seconds = 2 * self.plan.expected_seconds * self.steps / self.plan.timely_steps
        lines = "line is" if wording.lines == 1 else f"{wording.lines} lines are"
        return Task(
            brief=(
                "Teach a model to answer as the examples do. They come from a user's table. "
                f"The model is right when its reply's first {lines} exactly the answer."
            ),
            files={"train.jsonl": "".join(self._public())},
            limits=Limits(
                models=(self.model,),
                max_steps=self.steps,
                seq_len=longest + TEMPLATE_TOKENS + wording.reply_tokens,
                max_completion_tokens=max(wording.reply_tokens, 16),
                seconds=max(SECONDS, round(seconds)),
            ),
            reply_tokens=wording.reply_tokens,
            lead_in=wording.lead_in,
        )

    def _public(self) -> list[str]:
        """As many training rows as a job has the steps to see."""
        lines, room = [], PUBLIC_BYTES
        for row in self.split.train[: min(self.steps * BATCH_SIZE, PUBLIC_ROWS)]:
            prompt, answer = self.wording.prompt(row.input), self.wording.answer(row.target)
            line = json.dumps({"prompt": prompt, "answer": answer}) + "\n"
            if (room := room - len(line)) < 0:
                break
            lines.append(line)
        return lines

    def items(self, rows: Sequence[Row]) -> list[Item]:
        return [Item(self.wording.prompt(row.input), row.target) for row in rows]

    def hidden(self, seed: int, level: Level, rng: random.Random) -> Sequence[Item]:
        return self.items(self.split.validation)

    def score(self, item: Item, reply: str) -> float:
        return float(self.wording.read(reply) == item.answer)

    def reference_job(self, task: Task) -> Mapping[str, str]:
        return built_in_job(task.limits, self.plan.layers, self.wording.reply_tokens)
