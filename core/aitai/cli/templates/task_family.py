"""Pick the word of the kind that the examples pick."""

import json
import random

from aitai import Family, Item, Level, Limits, Task

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# For each kind: public words, and hidden ones. Their lengths give no hint of the kind.
WORDS = {
    "animal": (["cat", "dog", "horse", "cow", "goat", "lion"], ["sheep", "tiger", "rabbit"]),
    "colour": (["red", "blue", "green", "pink", "grey", "black"], ["white", "brown", "purple"]),
    "food": (["bread", "rice", "soup", "cake", "cheese", "pie"], ["pasta", "salad", "butter"]),
}
JOB = f"""\
model.name = "{MODEL}"
max_steps = 25
seq_len = 128
trainer.optim.lr = 5e-4
trainer.model.lora = {{ rank = 8, target_modules = ['layers[.](1[4-9]|2[0-9])[.]'] }}
orchestrator = {{ batch_size = 128, group_size = 16, train.sampling.max_completion_tokens = 1 }}
"""
TASKSET = """\
import json, pathlib, verifiers.v1 as vf
__all__ = ["Rows"]
class Row(vf.TaskData):
    answer: str
class RowTask(vf.Task[Row]):
    @vf.reward
    async def right(self, trace):
        return float(trace.last_reply == self.data.answer)
class Rows(vf.Taskset[RowTask, vf.TasksetConfig]):
    def load(self):
        lines = pathlib.Path(__file__).with_name("train.jsonl").read_text("utf-8").splitlines()
        return [RowTask(Row(**json.loads(line)), self.config.task) for line in lines]
"""


def item(seed: int, rng: random.Random, hidden: bool) -> Item:
    words = {kind: rng.choice(lists[hidden]) for kind, lists in WORDS.items()}
    a, b, c = rng.sample(list(words.values()), 3)
    prompt = f"{'Choose' if hidden else 'Pick'} one word: {a}, {b} or {c}."
    return Item(prompt, answer=words[random.Random(seed).choice(list(WORDS))], choices=(a, b, c))


class Template(Family):
    def task(self, seed: int, level: Level) -> Task:
        """What the agent sees. Draw from the seed alone."""
        rng = random.Random(seed)
        examples = [item(seed, rng, hidden=False) for _ in range(96)]
        rows = [json.dumps({"prompt": each.prompt, "answer": each.answer}) for each in examples]
        return Task(
            brief="Teach a model to pick the kind of word that the examples pick.",
            files={"train.jsonl": "\n".join(rows) + "\n"},
            limits=Limits(models=(MODEL,)),
            lead_in="I pick the word",  # starts every reply, so that a tiny model goes on with one
            reply_tokens=1,
        )

    def hidden(self, seed: int, level: Level, rng: random.Random) -> list[Item]:
        """The test. Draw from `rng`, whose seed is private to the run."""
        return [item(seed, rng, hidden=True) for _ in range(96)]

    def score(self, item: Item, reply: str) -> float:
        return float(reply.strip().lower() == item.answer)

    def reference_job(self, task: Task) -> dict[str, str]:
        return {"job.toml": JOB, "taskset.py": TASKSET}


family = Template()
