"""Jobs made from a few choices, for the warm start and for the agent's baselines.

The options say nothing of what works: each list runs from too little to too much, and ends where a
job would get slow on a laptop. No family's reference job has a part in them.
"""

import random
from collections.abc import Mapping, Sequence
from typing import Any

from aitai import Task
from aitai_agent import data

Recipe = Mapping[str, Any]
"""One option for each of `CHOICES`."""

REWARD_PARTS = [
    "said == answer",
    "answer in said",
    "difflib.SequenceMatcher(None, said, answer).ratio()",
    "len(said) > 1 and said in prompt",
    "said[:1] == answer[:1]",
    "-len(said) / 10",
]
CHOICES: Mapping[str, Sequence[Any]] = {
    "method": ["supervised", "RL"],
    "model": [0, 1],
    "steps": [5, 10, 20, 30],
    "lr": ["3e-5", "1e-4", "3e-4", "1e-3", "3e-3", "1e-2"],
    "examples": [1, 2, 4, 8],
    "replies": [16, 32, 64],
    "group": [8, 16],
    "layers": ["2[6-9]|3[01]", "2[2-9]|3[01]", "1[89]|[23][0-9]", "1[4-9]|[23][0-9]"],
    "make_fix": [False, True],
    "rows": list(data.FROM_EXAMPLES),
    "reward": REWARD_PARTS,
    "shaping": REWARD_PARTS,
}
RANK = 8

SUPERVISED = """\
sft.optim.lr = {lr}
sft.max_steps = {steps}
sft.data.batch_size = {examples}
"""
RL = """\
trainer.optim.lr = {lr}
max_steps = {steps}
orchestrator.batch_size = {replies}
orchestrator.group_size = {group}
orchestrator.train.sampling.max_completion_tokens = {tokens}
"""
MODEL = """\
seq_len = {seq_len}
model.name = '{model}'
{stage}[trainer.model.lora]
target_modules = ['{layers}']
rank = {rank}
"""
# The reward comes last, so that the jobs of a group are computed once up to there.
TASKSET = """\
{start}import difflib, verifiers.v1 as vf
class Row(vf.TaskData):
 completion: str
class Task(vf.Task[Row]):
 @vf.reward
 async def grade(self, trace):
  return reward(trace.last_reply, self.data.completion, self.data.prompt)
class Rows(vf.Taskset[Task, vf.TasksetConfig]):
 def load(self):
  return [Task(Row(prompt=p, completion=c), self.config.task) for p, c in pairs]
__all__ = ['Rows']
def reward(said, answer, prompt):
 return ({reward}) + 0.3 * ({shaping})
"""


def draw(rng: random.Random) -> Recipe:
    """Each choice at random."""
    return {name: rng.choice(options) for name, options in CHOICES.items()}


def job(recipe: Recipe, task: Task, start: str | None = None) -> dict[str, str]:
    """The recipe's files for a task. What the task does not allow gives way to what it does.

    `start` is code that sets `pairs` to the training data, in place of the recipe's own.
    """
    limits = task.limits
    replies = min(recipe["replies"], limits.batch_size)
    group = min(recipe["group"], replies)
    values = {
        **recipe,
        "start": start or data_code(recipe, task),
        "steps": min(recipe["steps"], limits.max_steps),
        "examples": min(recipe["examples"], limits.batch_size),
        "replies": replies - replies % group,
        "group": group,
        "rank": min(RANK, limits.lora_rank),
        "tokens": min(task.reply_tokens, limits.max_completion_tokens),
        "seq_len": limits.seq_len,
        "model": limits.models[recipe["model"] % len(limits.models)],
    }
    is_supervised = recipe["method"] == "supervised" and "sft" in limits.job_tables
    values["stage"] = (SUPERVISED if is_supervised else RL).format_map(values)
    return {"taskset.py": TASKSET.format_map(values), "job.toml": MODEL.format_map(values)}


def data_code(recipe: Recipe, task: Task) -> str:
    """The start of a taskset, as far as it can be written without reading the brief."""
    if task.examples and task.limits.turns == 1:
        return data.from_examples(task, recipe["rows"])
    return data.example_file(task).code(fix=recipe["make_fix"])
