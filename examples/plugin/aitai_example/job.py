"""A job with three blanks. It suits any task whose train.jsonl has prompts and answers."""

import json

import aitai

JOB = """\
max_steps = {steps}
seq_len = {seq_len}
model.name = {model}
trainer.optim.lr = {lr}
trainer.model.lora.rank = {rank}

[orchestrator]
batch_size = 16
group_size = 8
train.sampling.max_completion_tokens = {tokens}
"""

TASKSET = """\
import json
from pathlib import Path

import verifiers.v1 as vf

__all__ = ["Rows"]


class Row(vf.TaskData):
    answer: str


class RowTask(vf.Task[Row]):
    @vf.reward
    async def right(self, trace: vf.Trace) -> float:
        return float(trace.last_reply.strip().startswith(self.data.answer))


class Rows(vf.Taskset[RowTask, vf.TasksetConfig]):
    def load(self) -> list[RowTask]:
        lines = Path(__file__).with_name("train.jsonl").read_text("utf-8").splitlines()
        return [
            RowTask(Row(idx=i, **json.loads(line)), self.config.task)
            for i, line in enumerate(lines)
        ]
"""


def job_files(task: aitai.Task, steps: float, lr: float, rank: float) -> dict[str, str]:
    job = JOB.format(
        steps=steps,
        seq_len=task.limits.seq_len,
        model=json.dumps(task.limits.models[0]),
        lr=lr,
        rank=rank,
        tokens=task.reply_tokens,
    )
    return {"job.toml": job, "taskset.py": TASKSET}
