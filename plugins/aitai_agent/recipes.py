"""Jobs made from a few choices, for the warm start and for the agent's baselines.

The options say nothing of what works: each list runs from too little to too much, and ends where a
job would get slow on a laptop. No family's reference job has a part in them.
"""

import random
from collections.abc import Mapping, Sequence
from typing import Any

from aitai import Task
from aitai_agent.data import example_file

Recipe = Mapping[str, Any]
"""One option for each of `CHOICES`."""

CHOICES: Mapping[str, Sequence[Any]] = {
    "method": ["supervised", "RL"],
    "steps": [5, 10, 20, 30],
    "lr": [f"{digit}e-{power}" for power in (5, 4, 3, 2) for digit in (1, 3)],
    "examples": [1, 2, 4, 8],
    "replies": [16, 32],
    "group": [4, 8],
    "layers": ["2[6-9]", "2[2-9]", "1[8-9]|2[0-9]", "1[4-9]|2[0-9]"],
    "rank": [4, 8],
    "make_fix": [False, True],
    "reward": ["said == answer", "answer in said", "len(set(said) & set(answer))", "-len(said)"],
}

SUPERVISED = """\
sft.max_steps = {steps}
sft.optim.lr = {lr}
sft.data.batch_size = {examples}
"""
RL = """\
max_steps = {steps}
trainer.optim.lr = {lr}
orchestrator.batch_size = {replies}
orchestrator.group_size = {group}
orchestrator.train.sampling.max_completion_tokens = {tokens}
"""
MODEL = """\
trainer.model.lora.target_modules = ['{layers}']
trainer.model.lora.rank = {rank}
seq_len = {seq_len}
model.name = '{model}'
"""
TASKSET = """\
{reading}import verifiers.v1 as vf
class Row(vf.TaskData):
 completion: str
class Task(vf.Task[Row]):
{body}
class Rows(vf.Taskset[Task, vf.TasksetConfig]):
 def load(self):
  return [Task(Row(prompt=p, completion=c), self.config.task) for p, c in pairs]
__all__ = ['Rows']
"""
REWARD = """\
 @vf.reward
 async def grade(self, trace):
  said, answer = trace.last_reply, self.data.completion
  return {reward}"""


def draw(rng: random.Random) -> Recipe:
    """Each choice at random."""
    return {name: rng.choice(options) for name, options in CHOICES.items()}


def job(recipe: Recipe, task: Task) -> dict[str, str]:
    """The recipe's files for a task. What the task does not allow gives way to what it does."""
    limits = task.limits
    replies = min(recipe["replies"], limits.batch_size)
    group = min(recipe["group"], replies)
    values = {
        **recipe,
        "steps": min(recipe["steps"], limits.max_steps),
        "examples": min(recipe["examples"], limits.batch_size),
        "replies": replies - replies % group,
        "group": group,
        "rank": min(recipe["rank"], limits.lora_rank),
        "tokens": min(task.reply_tokens, limits.max_completion_tokens),
        "seq_len": limits.seq_len,
        "model": limits.models[0],
    }
    is_supervised = recipe["method"] == "supervised" and "sft" in limits.job_tables
    return {
        "taskset.py": TASKSET.format(
            reading=reading(recipe, task),
            body=" pass" if is_supervised else REWARD.format_map(values),
        ),
        "job.toml": ((SUPERVISED if is_supervised else RL) + MODEL).format_map(values),
    }


def reading(recipe: Recipe, task: Task) -> str:
    """The start of a job's first file, which reads the task's examples."""
    return f"import csv, json, pathlib\n{example_file(task).code(fix=recipe['make_fix'])}\n"
