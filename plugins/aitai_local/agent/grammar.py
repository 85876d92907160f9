"""Guided mode: the jobs that an agent too small to write Python can still choose among.

The grammar supplies the boilerplate and the agent makes the decisions. On purpose, many of the
options are poor and some break the task's limits: otherwise there would be nothing to learn.
"""

import itertools
import json
import re
from collections.abc import Mapping, Sequence

import attrs

from aitai import ConfigError, Task, TurnRequest
from aitai_local.agent.chat import format_call

DATA = "train.jsonl"
UNUSED = ("validate", "run_script", "sample_model")

JOB = """\
model.name = "@model@"
trainer.model.lora.target_modules = ['@layers@']
trainer.model.lora.rank = @rank@
trainer.optim.lr = @lr@
max_steps = @steps@
seq_len = @seq_len@

[orchestrator]
batch_size = @batch@
group_size = @group@
train.sampling.temperature = @temperature@
train.sampling.max_completion_tokens = @tokens@
"""

# The choices come first: the model never has to read the boilerplate after its last one.
TASKSET = """\
ROWS = @rows@
def prompt(row): return @prompt@
def reward(said, answer): return @reward@

import json, re
from pathlib import Path
import verifiers.v1 as vf

__all__ = ["Rows"]

class Row(vf.TaskData):
 answer: str

class RowTask(vf.Task[Row]):
 @vf.reward
 async def grade(self, trace):
  said, answer = (re.findall(r"\\w+", s.lower()) for s in (trace.last_reply, self.data.answer))
  return reward(said, answer)

class Rows(vf.Taskset[RowTask, vf.TasksetConfig]):
 def load(self):
  for line in Path(__file__).with_name("train.jsonl").read_text("utf-8").splitlines()[:ROWS]:
   row = json.loads(line)
   yield RowTask(Row(answer=row["answer"], prompt=prompt(row)), self.config.task)
"""

# For a task of several turns, whose rows say in `state` what each move is told.
EXCHANGE = """
class Exchange(vf.SingleAgentEnv):
 async def run(self, task, agents):
  async with agents.agent.interaction(task) as talk:
   turn = await talk.turn()
   while told := task.data.state.get("".join(re.findall(r"\\w+", turn.last_reply.lower())[:1])):
    turn = await talk.turn(told)
"""
STATEFUL_TASKSET = (
    TASKSET.replace('["Rows"]', '["Rows", "Exchange"]')
    .replace(" answer: str\n", " answer: str\n state: dict\n")
    .replace("prompt=prompt(row)", 'state=row["state"], prompt=prompt(row)')
    + EXCHANGE
)

REWARDS = [
    "said == answer",
    "said[: len(answer)] == answer",
    "any(word in said for word in answer)",
    "sum(a == b for a, b in zip(said, answer)) / max(len(said), len(answer))",
    "len(said)",
    "len(answer)",
]
PROMPTS = ['row["prompt"]', 'row["prompt"][-40:]', 'row["prompt"] + " " + row["answer"]']


def _rows(task: Task) -> str:
    """The task's file of examples, or else one made of those in its brief."""
    if DATA in task.files:
        return task.files[DATA]
    if not task.examples or task.limits.turns > 1:
        raise ConfigError(
            f"Guided mode needs a public {DATA} of prompts and answers, and this task of the kind "
            f"{task.kind} has none. For it, "
            'set policy.mode = "free" and use a capable model.'
        )
    return "".join(
        f"{json.dumps({'prompt': e.prompt, 'answer': e.answer})}\n" for e in task.examples
    )


def options(task: Task) -> dict[str, Sequence[object]]:
    """What may stand in each slot, but for the model and its layers."""
    limits, most = task.limits, task.limits.max_steps
    return {
        "rank": [4, 8, 16, limits.lora_rank * 2],
        "lr": ["0.00001", "0.0001", "0.0005", "0.001", "0.03"],
        "steps": [max(most // 12, 1), max(most // 3, 1), max(most * 2 // 3, 1), most + 30],
        "seq_len": [limits.seq_len],
        "batch": [32, 64, 128],
        "group": [16, 32],
        "temperature": ["0.2", "0.9", "1.0", "1.8"],
        "tokens": [1, 2, task.reply_tokens, limits.max_completion_tokens * 4],
        "reward": REWARDS,
        "rows": [4, 32, len(_rows(task).splitlines())],
        "prompt": PROMPTS,
        "data": [_rows(task)],
    }


def narrowed(request: TurnRequest) -> TurnRequest:
    """The request without the tools that the grammar never calls, which would only cost tokens."""
    return attrs.evolve(request, tools=tuple(t for t in request.tools if t.name not in UNUSED))


def turn_pattern(request: TurnRequest, depths: Mapping[str, int]) -> str:
    """Regular expressions, one a line, for the turns that the agent may take now."""
    done = request.experiments_done
    if not (done or request.experiments_left):
        return _job(request.task, depths, [format_call("submit", {})])
    patterns = []
    if request.experiments_left:
        run = [
            format_call("run_experiment", {}),
            format_call("read_result", {"experiment": done + 1}),
        ]
        patterns.append(_job(request.task, depths, run))
    if done:
        before, after = format_call("submit", {"experiment": 0}).split("0")
        patterns.append(_literal(before) + _one_of(range(1, done + 1)) + _literal(after))
    return "\n".join(patterns)


def _job(task: Task, depths: Mapping[str, int], then: Sequence[str]) -> str:
    """A turn that writes both files, and goes on with some calls."""
    slots, taskset = options(task), TASKSET if task.limits.turns == 1 else STATEFUL_TASKSET
    calls = [
        format_call("write_file", {"path": "job.toml", "content": JOB}),
        format_call("write_file", {"path": "taskset.py", "content": taskset}),
        *[format_call("write_file", {"path": DATA, "content": "@data@"})]
        * (DATA not in task.files),
        *then,
    ]
    # The layers on offer depend on the model, so those two slots are filled together.
    head, middle, tail = re.split("@model@|@layers@", "\n".join(calls))
    models = [
        _literal(_in_json(name) + middle) + _one_of(top_layers(depths[name]))
        for name in task.limits.models
    ]
    parts = re.split(r"@(\w+)@", tail)
    rest = [_one_of(slots[p]) if i % 2 else _literal(p) for i, p in enumerate(parts)]
    return f"{_literal(head)}({'|'.join(models)}){''.join(rest)}"


def top_layers(depth: int) -> list[str]:
    """Patterns for the top 4, 8 and 16 layers."""
    patterns = []
    for count in (4, 8, 16):
        layers = range(max(depth - count, 0), depth)
        by_tens = [list(group) for _, group in itertools.groupby(layers, lambda n: n // 10)]
        spans = [f"{each[0] // 10 or ''}[{each[0] % 10}-{each[-1] % 10}]" for each in by_tens]
        patterns.append(f"[.]({'|'.join(spans)})[.]")
    return patterns


def _one_of(options: Sequence[object]) -> str:
    return f"({'|'.join(dict.fromkeys(_literal(_in_json(str(each))) for each in options))})"


def _in_json(text: str) -> str:
    return json.dumps(text)[1:-1]


def _literal(text: str) -> str:
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text).replace("\n", r"\n")
