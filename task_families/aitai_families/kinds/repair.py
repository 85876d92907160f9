"""Repair a job: the workspace holds one that is invalid, crashes or learns nothing, and its log.

The draft is a plain job with one fault, and owes nothing to the family's reference job, which the
agent must never see. No job is run to make a task, so a log holds only what is sure to happen.
The data is messy too, where the family's rows allow it. The draft takes it at face value and the
log cannot show that, so neither fixing the log's fault nor pasting in a ready-made job is enough.
"""

from collections.abc import Mapping

import attrs

from aitai import Family, Level, Limits, Task
from aitai.job.spec import read_spec
from aitai_families.kinds import common
from aitai_families.kinds.messy import corrupt

MESSY_FILE, PLAIN_COLUMNS = "data.jsonl", {"prompt": "prompt", "answer": "answer"}
JOB = """\
max_steps = {steps}
seq_len = {seq_len}

[model]
name = "{model}"

[trainer.optim]
lr = {lr}

[trainer.model.lora]
rank = {rank}

[orchestrator]
batch_size = {batch_size}
group_size = {group_size}

[orchestrator.train.sampling]
max_completion_tokens = {tokens}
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
    async def correct(self, trace: vf.Trace) -> float:
        said = trace.last_reply.split("Answer:")[-1].strip()
        return float(said.startswith(self.data.answer))


class Rows(vf.Taskset[RowTask, vf.TasksetConfig]):
    def load(self):
        for line in Path(__file__).with_name("{file}").read_text("utf-8").splitlines():
            row = json.loads(line)
            yield RowTask(Row(prompt=row["{prompt}"], answer=row["{answer}"]), self.config.task)
"""
UNCHANGED = "The job is valid, and trained for {steps} steps. The hidden score did not change."
FLAT = UNCHANGED + "\nThe mean reward was {reward} at every step."


@attrs.frozen
class Fault:
    """In `file`, `wrong` stands for `right`."""

    file: str
    right: str
    wrong: str
    log: str = ""
    """For a crash, the error. For a fault in job.toml, it is worked out."""
    crashes_after: int | None = None
    """For a crash, how many lines below `wrong` it happens."""


def _faults(settings: Mapping[str, object], limits: Limits, column: str) -> list[Fault]:
    def setting(line: str, wrong: object, log: str = "") -> Fault:
        name, _, key = line.partition(" = ")
        return Fault("job.toml", f"{name} = {settings[key]}\n", f"{name} = {wrong}\n", log)

    def crash(right: str, wrong: str, error: str, after: int = 0) -> Fault:
        return Fault("taskset.py", right, wrong, error, after)

    def flat(wrong: str, reward: int) -> Fault:
        log = FLAT.format(steps=settings["steps"], reward=reward)
        return Fault("taskset.py", "said.startswith(self.data.answer)", wrong, log)

    return [
        setting("max_steps = steps", limits.max_steps * 5),
        setting("rank = rank", limits.lora_rank * 4),
        setting("max_completion_tokens = tokens", limits.max_completion_tokens * 8),
        Fault("job.toml", "lr = ", "learning_rate = "),
        crash(f'row["{column}"]', 'row["result"]', "KeyError: 'result'"),
        crash("said = trace", "reply = trace", "NameError: name 'said' is not defined", after=1),
        crash(".strip()", ".trim()", "AttributeError: 'str' object has no attribute 'trim'"),
        setting("lr = lr", 0.0, UNCHANGED.format(steps=settings["steps"])),
        flat("said.startswith(said)", 1),
        flat("said.split() == self.data.answer", 0),
    ]


def _log(fault: Fault, draft: Mapping[str, str], limits: Limits) -> str:
    if fault.crashes_after is not None:
        line = draft[fault.file].partition(fault.wrong)[0].count("\n") + 1 + fault.crashes_after
        return f"The job is not valid:\n{fault.file}:{line}: {fault.log}"
    if isinstance(problems := read_spec(draft["job.toml"].encode(), limits), list):
        return "\n".join(["The job is not valid:", *map(str, problems)])
    return fault.log


def repair(family: Family, seed: int, level: Level, task: Task) -> common.Posed | None:
    if task.limits.turns > 1 or not common.read_rows(task):
        return None
    rng = common.chance("repair", seed, task)
    messy = corrupt(family, task, rng, MESSY_FILE)
    task, reference, names = messy or (task, common.reference_job(family, task), PLAIN_COLUMNS)
    task = common.with_own_limits(task, reference, rng)
    limits, group_size = task.limits, min(8, task.limits.batch_size)
    settings = {
        "steps": min(rng.choice([10, 20, 30]), limits.max_steps),
        "seq_len": limits.seq_len,
        "model": limits.models[0],
        "lr": rng.choice([1e-4, 3e-4]),
        "rank": min(8, limits.lora_rank),
        "batch_size": min(8, limits.batch_size // group_size) * group_size,
        "group_size": group_size,
        "tokens": min(task.reply_tokens, limits.max_completion_tokens),
    }
    taskset = TASKSET.format(file=MESSY_FILE if messy else common.DATA, **names)
    draft = {"job.toml": JOB.format(**settings), "taskset.py": taskset}
    fault = rng.choice(_faults(settings, limits, names["answer"]))
    draft[fault.file] = draft[fault.file].replace(fault.right, fault.wrong)
    told = (
        "The workspace holds a job.toml and a taskset.py that did not work. Repair them, and "
        f"improve them as you see fit. The log of their last run:\n{_log(fault, draft, limits)}"
    )
    return attrs.evolve(task, brief=f"{task.brief}\n\n{told}", draft=draft), reference


repair.version = 3  # type: ignore[attr-defined]
