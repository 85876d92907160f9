"""A table as a task. Its test is the validation rows: the hidden ones are no part of it."""

import json
import random
import statistics
from collections.abc import Mapping, Sequence

import attrs

from aitai import Family, Item, Level, Limits, Task
from aitai_table import baseline
from aitai_table.reading.read import Row
from aitai_table.split import Split
from aitai_table.wording import Wording

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SECONDS = 900
TRAINING_TOKENS = 36_000
"""What the default job reads in all: a few minutes' work for the default model on two cores."""
FEWEST_STEPS, MOST_EPOCHS = 50, 12
PUBLIC_BYTES = 12 * 2**20
"""Under the channel's limit on a job's prompts."""
PUBLIC_ROWS = 40_000
TEMPLATE_TOKENS = 200

RULES = {
    "labels": "starts with the answer",
    "numbers": "starts with the answer",
    "text": "has the answer, and nothing else, on its first line",
}


@attrs.frozen
class TableFamily(Family):
    split: Split
    wording: Wording
    model: str
    steps: int

    def task(self, seed: int, level: Level) -> Task:
        size, wording = baseline.batch(self.wording), self.wording
        rows = (*self.split.train, *self.split.validation, *self.split.hidden)
        longest = len(wording.prompt("").encode()) + max(len(row.input.encode()) for row in rows)
        return Task(
            brief=(
                "Teach a model to answer as the examples do. They come from a user's table. "
                f"The model is right when its reply {RULES[wording.kind]}."
            ),
            files={"train.jsonl": "".join(self.public())},
            limits=Limits(
                models=(self.model,),
                max_steps=self.steps,
                batch_size=max(size.prompts * size.group_size, 256),
                seq_len=longest + TEMPLATE_TOKENS + wording.reply_tokens,
                max_completion_tokens=max(wording.reply_tokens, 16),
                lora_rank=16,
                seconds=SECONDS * max(1, self.steps / default_steps(self.split, wording)),
            ),
            reply_tokens=wording.reply_tokens,
            lead_in=wording.lead_in,
        )

    def public(self) -> list[str]:
        """As many training rows as a job has the steps to see."""
        most = min(self.steps * baseline.batch(self.wording).prompts, PUBLIC_ROWS)
        lines, room = [], PUBLIC_BYTES
        for row in self.split.train[:most]:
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
        return float(self.wording.is_right(self.wording.read(reply), item.answer))

    def reference_job(self, task: Task) -> Mapping[str, str]:
        return baseline.baseline_job(self.wording, task.limits)


def default_steps(split: Split, wording: Wording) -> int:
    """Fewer for long inputs, which are slow, and for small tables, which are soon learned."""
    size = baseline.batch(wording)
    # English has about four bytes a token, and the chat template adds ten tokens to a row.
    row = statistics.fmean(len(each.input.encode()) for each in split.train) / 4 + 10
    if wording.tokens > 1:
        answer = statistics.fmean(len(wording.answer(each.target)) for each in split.train)
        row += 8 * min(answer / 2, wording.tokens - 1)
    affordable = TRAINING_TOKENS / (size.prompts * row + len(wording.question) / 4)
    return round(max(FEWEST_STEPS, min(affordable, MOST_EPOCHS * len(split.train) / size.prompts)))
