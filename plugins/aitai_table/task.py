"""A table as a family."""

import functools
import hashlib
import json
import random
from collections.abc import Mapping, Sequence

import attrs

from aitai import Family, Item, Level, Limits, Task
from aitai_table.base_model import FULL_MODEL, MODEL
from aitai_table.job import built_in_job
from aitai_table.plan import BATCH_SIZE
from aitai_table.reading.read import Row
from aitai_table.split import Split
from aitai_table.wording import Wording

LIMITS: Mapping[Level, Limits] = {
    "small": Limits(models=(MODEL, "HuggingFaceTB/SmolLM2-360M-Instruct")),
    "full": Limits(models=(FULL_MODEL, "Qwen/Qwen3-1.7B"), lora_rank=32, seconds=1500),
}
EXAMPLES: Mapping[Level, int] = {"small": 320, "full": 2000}
TESTED: Mapping[Level, int] = {"small": 96, "full": 200}
PUBLIC_BYTES = 12 * 2**20
"""Under the channel's limit on a job's prompts."""
PUBLIC_ROWS = 40_000
TEMPLATE_TOKENS = 200


@attrs.frozen
class TableFamily(Family):
    split: Split
    wording: Wording
    limits: Limits | None = None
    """For the one task of `aitai train`. With none, the level sets them and a seed picks rows."""
    fixed_test = True

    @functools.cached_property
    def version(self) -> str:
        return hashlib.sha256(ascii((self.wording, self._rows)).encode()).hexdigest()[:8]

    @property
    def prompt_start(self) -> str:
        return self.wording.question

    def task(self, seed: int, level: Level) -> Task:
        wording, split = self.wording, self.split
        texts = (wording.prompt(row.input) + wording.answer(row.target) for row in self._rows)
        longest = max(len(each.encode()) for each in texts)
        if self.limits:
            # As many as a job has the steps to see.
            examples = split.train[: min(self.limits.max_steps * BATCH_SIZE, PUBLIC_ROWS)]
        else:
            examples = _sample(split.train, EXAMPLES[level], random.Random(seed))
        lines = "line is" if wording.lines == 1 else f"{wording.lines} lines are"
        return Task(
            brief=(
                "Teach a model to answer as the examples do. They come from a user's table. "
                f"The model is right when its reply's first {lines} exactly the answer."
            ),
            files={"train.jsonl": self._json_lines(examples)},
            limits=attrs.evolve(
                self.limits or LIMITS[level],
                seq_len=longest + TEMPLATE_TOKENS + wording.reply_tokens,
                max_completion_tokens=max(wording.reply_tokens, 16),
            ),
            reply_tokens=wording.reply_tokens,
            lead_in=wording.lead_in,
        )

    def _json_lines(self, rows: Sequence[Row]) -> str:
        lines, room = [], PUBLIC_BYTES
        for row in rows:
            prompt, answer = self.wording.prompt(row.input), self.wording.answer(row.target)
            line = json.dumps({"prompt": prompt, "answer": answer}) + "\n"
            if (room := room - len(line)) < 0:
                break
            lines.append(line)
        return "".join(lines)

    def items(self, rows: Sequence[Row]) -> list[Item]:
        return [Item(self.wording.prompt(row.input), row.target) for row in rows]

    def hidden(self, seed: int, level: Level, rng: random.Random) -> Sequence[Item]:
        rows = self.split.hidden
        return self.items(rows if self.split.has_test else _sample(rows, TESTED[level], rng))

    def development(self, seed: int, level: Level, rng: random.Random) -> Sequence[Item]:
        return self.items(_sample(self.split.validation, TESTED[level], rng))

    def score(self, item: Item, reply: str) -> float:
        """Labels can differ by punctuation alone, as C and C++ do, so whole lines must match."""
        if self.limits:
            # The user's model is judged as `aitai predict` will read it, by the nearest label.
            return float(self.wording.read(reply) == item.answer)
        answer, said = folded_lines(item.answer), folded_lines(reply)
        start, rest = said[: len(answer)], said[len(answer) :]
        is_right = start in (answer, [*answer[:-1], f"{answer[-1]}."])
        return float(is_right and self._first_lines.isdisjoint(set(rest) - set(answer)))

    @functools.cached_property
    def _first_lines(self) -> set[str]:
        """Of every target. A reply that goes on to give another one is wrong."""
        return {folded_lines(row.target)[0] for row in self._rows}

    @property
    def _rows(self) -> tuple[Row, ...]:
        return *self.split.train, *self.split.validation, *self.split.hidden

    def reference_job(self, task: Task) -> Mapping[str, str]:
        return built_in_job(task.limits, self.wording.reply_tokens)


def _sample(rows: Sequence[Row], most: int, rng: random.Random) -> tuple[Row, ...]:
    return tuple(rng.sample(rows, min(most, len(rows))))


def folded_lines(text: str) -> list[str]:
    """Case and spaces do not count."""
    return [" ".join(line.split()) for line in text.casefold().strip().split("\n")]
