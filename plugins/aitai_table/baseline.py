"""The built-in job that `aitai train` tries beside the agent's. The agent never sees it.

Plain GRPO pays every right reply, so the label that the model already favours gets the most
gradient, and training often collapses onto it. This job pays a group only for its first right
reply. Each row then pulls equally hard, however rare its right reply was, as in supervised
learning.
"""

import json
from collections.abc import Mapping
from pathlib import Path

import attrs
import tomli_w

from aitai import Limits
from aitai_table.wording import Wording

TOP_LAYERS = 8
LR = 7e-4

TASKSET = """\
import collections
import json
import os
import re
from pathlib import Path

import verifiers.v1 as vf

__all__ = ["Rows"]

GROUP_SIZE = {group_size}
PART = re.compile({pattern!r})
replies = collections.Counter()
best = collections.defaultdict(float)


def part(text: str) -> str:
    found = PART.match(text)
    return " ".join(found[1].casefold().split()).rstrip(".") if found else ""


class Row(vf.TaskData):
    answer: str


class RowTask(vf.Task[Row]):
    @vf.reward
    async def progress(self, trace: vf.Trace) -> float:
        \"""Pays a reply for how far it beats the earlier ones of its group.\"""
        said, answer = part(trace.last_reply), part(self.data.answer)
        shared = len(os.path.commonprefix([said, answer]))
        score = 1.0 if said == answer else {partial}
        group = self.data.idx, replies[self.data.idx] // GROUP_SIZE
        replies[self.data.idx] += 1
        gain = max(0.0, score - best[group])
        best[group] += gain
        return gain


class Rows(vf.Taskset[RowTask, vf.TasksetConfig]):
    def load(self) -> list[RowTask]:
        lines = Path(__file__).with_name("train.jsonl").read_text("utf-8").splitlines()
        return [
            RowTask(Row(idx=i, **json.loads(line)), self.config.task)
            for i, line in enumerate(lines)
        ]
"""


@attrs.frozen
class Batch:
    prompts: int
    group_size: int


def batch(wording: Wording) -> Batch:
    """Replies of one token share nearly all their work, so many of them cost little."""
    return Batch(8, 8) if wording.kind == "text" else Batch(12, 64)


def baseline_job(wording: Wording, limits: Limits) -> Mapping[str, str]:
    size, model = batch(wording), limits.models[0]
    lora: dict[str, object] = {"rank": 8, "alpha": 32}
    if depth := _depth(model):
        layers = "|".join(map(str, range(max(depth - TOP_LAYERS, 0), depth)))
        lora["target_modules"] = [f"[.]({layers})[.]"]
    job = {
        "max_steps": limits.max_steps,
        "seq_len": limits.seq_len,
        "model": {"name": model},
        "trainer": {"optim": {"lr": LR}, "model": {"lora": lora}},
        "orchestrator": {
            "batch_size": size.prompts * size.group_size,
            "group_size": size.group_size,
            "train": {"sampling": {"max_completion_tokens": wording.tokens}},
        },
    }
    partial = "shared / (len(answer) + 1)"
    if wording.kind == "labels":
        # "neutral" is no step towards "negative", but a token that is only "ne" is.
        partial = f"answer.startswith(said) * {partial}"
    taskset = TASKSET.format(group_size=size.group_size, pattern=wording.pattern, partial=partial)
    return {"job.toml": tomli_w.dumps(job), "taskset.py": taskset}


def _depth(model: str) -> int | None:
    """None where the model's config cannot be read. Loading the model will then say why."""
    import huggingface_hub as hub

    try:
        path = Path(model, "config.json")
        if not path.is_file():
            cached = hub.try_to_load_from_cache(model, path.name)
            path = Path(
                cached if isinstance(cached, str) else hub.hf_hub_download(model, path.name)
            )
        return int(json.loads(path.read_bytes())["num_hidden_layers"])
    except Exception:
        return None
