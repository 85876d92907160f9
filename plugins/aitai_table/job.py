"""The built-in training as a job, for any backend but `local`, and for an agent to start from.

It is a supervised stage. On a backend without one it is GRPO, with one change: a reply is paid only
for how far it beats the earlier ones of its group. Each row then pulls equally hard, however rare
its right reply was, which keeps the model from settling on one label.
"""

from collections.abc import Mapping
from typing import Any

import tomli_w

from aitai import Limits
from aitai_table import base_model
from aitai_table.plan import BATCH_SIZE

TRAINED = 0.4
"""The share of the layers that is trained."""
LR, GROUP_SIZE, RL_TOKENS = 1e-3, 16, 16

TASKSET = f"""\
import collections
import json
import os
from pathlib import Path

import verifiers.v1 as vf

__all__ = ["Rows"]

GROUP_SIZE = {GROUP_SIZE}
replies = collections.Counter()
best = collections.defaultdict(float)


class Row(vf.TaskData):
    completion: str


class RowTask(vf.Task[Row]):
    @vf.reward
    async def progress(self, trace: vf.Trace) -> float:
        answer = self.data.completion
        said = "\\n".join(trace.last_reply.split("\\n")[: answer.count("\\n") + 1])
        shared = len(os.path.commonprefix([said, answer]))
        score = 1.0 if said == answer else shared / (len(answer) + 1)
        group = self.data.idx, replies[self.data.idx] // GROUP_SIZE
        replies[self.data.idx] += 1
        gain = max(0.0, score - best[group])
        best[group] += gain
        return gain


class Rows(vf.Taskset[RowTask, vf.TasksetConfig]):
    def load(self):
        lines = Path(__file__).with_name("train.jsonl").read_text("utf-8").splitlines()
        for i, row in enumerate(map(json.loads, lines)):
            data = Row(idx=i, prompt=row["prompt"], completion=row["answer"])
            yield RowTask(data, self.config.task)
"""


def built_in_job(limits: Limits, reply_tokens: int) -> Mapping[str, str]:
    lora: dict[str, object] = {"rank": 16, "alpha": 32}
    if size := base_model.size(limits.models[0]):
        layers = size.layers
        top = range(layers - max(round(layers * TRAINED), 1), layers)
        lora["target_modules"] = [f"[.]({'|'.join(map(str, top))})[.]"]
    job: dict[str, Any] = {"seq_len": limits.seq_len, "model": {"name": limits.models[0]}}
    job["trainer"], steps = {"model": {"lora": lora}}, limits.max_steps
    if "sft" in limits.job_tables:
        job["sft"] = {
            "max_steps": steps,
            "data": {"batch_size": BATCH_SIZE},
            "optim": {"lr": LR},
            "scheduler": {"type": "linear", "warmup_steps": steps // 20, "decay_steps": steps // 3},
        }
    else:
        job["max_steps"], job["trainer"]["optim"] = steps, {"lr": LR}
        job["orchestrator"] = {
            "batch_size": GROUP_SIZE * BATCH_SIZE // 2,
            "group_size": GROUP_SIZE,
            "train": {"sampling": {"max_completion_tokens": min(reply_tokens, RL_TOKENS)}},
        }
    return {"job.toml": tomli_w.dumps(job), "taskset.py": TASKSET}
