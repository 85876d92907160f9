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
from tokenizers import Tokenizer

from aitai import Limits
from aitai_table.wording import HEAD, Wording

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
            "train": {"sampling": {"max_completion_tokens": _tokens(wording, model)}},
        },
    }
    partial = "shared / (len(answer) + 1)"
    if wording.kind == "labels":
        # "neutral" is no step towards "negative", but a token that is only "ne" is.
        partial = f"answer.startswith(said) * {partial}"
    taskset = TASKSET.format(group_size=size.group_size, pattern=wording.pattern, partial=partial)
    return {"job.toml": tomli_w.dumps(job), "taskset.py": taskset}


def _tokens(wording: Wording, model: str) -> int:
    """How many tokens of a reply are trained: enough to tell each label from the others.

    One does for most words, but CRM and CRD both start with the token CR.
    """
    if wording.kind != "labels":
        return wording.tokens
    if not (path := _model_file(model, "tokenizer.json")):
        return wording.reply_tokens
    tokenizer = Tokenizer.from_file(str(path))
    spelled = [
        tokenizer.encode(f" {answer}", add_special_tokens=False).ids
        for answer in wording.answers.values()
    ]

    def is_clear(tokens: list[int]) -> bool:
        start = tokenizer.decode(tokens).strip().casefold()[:HEAD]
        return start in wording.labels or sum(h.startswith(start) for h in wording.labels) == 1

    enough = (n for n in range(1, HEAD) if all(is_clear(each[:n]) for each in spelled))
    return next(enough, HEAD)


def _depth(model: str) -> int | None:
    if not (path := _model_file(model, "config.json")):
        return None
    try:
        return int(json.loads(path.read_bytes())["num_hidden_layers"])
    except (ValueError, LookupError, TypeError):
        return None


def _model_file(model: str, name: str) -> Path | None:
    """None where the file cannot be had. If the model needs it, loading the model says why."""
    import huggingface_hub as hub

    if Path(model).is_dir():
        return path if (path := Path(model, name)).is_file() else None
    try:
        cached = hub.try_to_load_from_cache(model, name)
        return Path(cached if isinstance(cached, str) else hub.hf_hub_download(model, name))
    except Exception:
        return None
