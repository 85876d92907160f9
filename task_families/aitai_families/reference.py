"""Writes the reference jobs, which differ only in their settings and their reward."""

import textwrap
from collections.abc import Mapping
from pathlib import Path

from aitai import Task

JOB = """\
max_steps = {steps}
seq_len = {seq_len}

[model]
name = "{model}"

[trainer.optim]
lr = {lr}

[trainer.model.lora]
rank = 8
alpha = 32
target_modules = ['layers\\.({layers})\\.']

[orchestrator]
batch_size = {batch_size}
group_size = {group_size}

[orchestrator.train.sampling]
temperature = 1.0
max_completion_tokens = {tokens}
"""

TASKSET = """\
{imports}
__all__ = [{exported}]


def words(text: str) -> list[str]:
    return re.findall(r"\\w+", text.split("Answer:")[-1].casefold())


class Example(vf.TaskData):
    answer: str{state}


class ExampleTask(vf.Task[Example]):
{rewards}

class ExampleTaskset(vf.Taskset[ExampleTask, vf.TasksetConfig]):
    def load(self) -> list[ExampleTask]:
{rows}
        return [
            ExampleTask(Example(idx=i, **each), self.config.task) for i, each in enumerate(rows)
        ]
"""

IMPORTS = """\
import {module}
import re
from pathlib import Path

import verifiers.v1 as vf
"""
READ = """\
lines = Path(__file__).with_name("train.jsonl").read_text("utf-8").splitlines()
rows = map(json.loads, lines)"""
WRITE = """\
brief, rng = Path(__file__).with_name("brief.txt").read_text("utf-8"), random.Random(0)
rows = [row(brief, rng) for _ in range({count})]"""

EXACT = """\
@vf.reward(weight=1.0)
async def correct(self, trace: vf.Trace) -> float:
    return float(words(trace.last_reply) == words(self.data.answer))
"""

CLOSENESS = '''\
@vf.reward(weight=1.0)
async def closeness(self, trace: vf.Trace) -> float:
    """A number that is nearly right earns a little."""
    said = words(trace.last_reply)[:1]
    if not said or not said[0].isdecimal():
        return 0.0
    return {decay} ** abs(int(said[0][:9]) - int(self.data.answer))
'''

EXCHANGE = """

class Exchange(vf.SingleAgentEnv):
    async def run(self, task: ExampleTask, agents: vf.Agents) -> None:
        async with agents.agent.interaction(task) as talk:
            turn = await talk.turn()
            while not turn.terminated:
                move = "".join(words(turn.last_reply)[:1])
                if move not in task.data.state:
                    break
                turn = await talk.turn(task.data.state[move])
"""

TOP_QUARTER, TOP_HALF = "2[2-9]|3[01]", "1[4-9]|[23][0-9]"


def reference_job(
    task: Task,
    *,
    steps: int,
    lr: float,
    layers: str,
    prompts: int = 8,
    group_size: int = 16,
    tokens: int | None = None,
    rewards: str = EXACT,
    world: str = "",
    writer: str = "",
) -> Mapping[str, str]:
    """The settings are tuned at the small level. The full level gets ordinary ones for its size.

    `world` is the source of an environment or a toolset, for a task of several turns. `writer`
    names the module of `writers` that makes the rows for a task that has none.
    """
    if not task.lead_in:
        steps, lr, layers, prompts, group_size, tokens = 40, 1e-4, "[0-9]+", 16, 8, None
    job = JOB.format(
        steps=steps,
        seq_len=task.limits.seq_len,
        model=task.limits.models[0],
        lr=lr,
        layers=layers,
        batch_size=prompts * group_size,
        group_size=group_size,
        tokens=tokens or task.reply_tokens,
    )
    imports, rows, files = _data(task, writer, 128 if task.lead_in else steps * prompts)
    taskset = TASKSET.format(
        imports=imports,
        rows=textwrap.indent(rows, " " * 8),
        exported='"ExampleTaskset", "Exchange"' if world == EXCHANGE else '"ExampleTaskset"',
        state="\n    state: dict[str, str]" if world else "",
        rewards=textwrap.indent(rewards, " " * 4),
    )
    return {"job.toml": job, "taskset.py": taskset + world, **files}


def _data(task: Task, writer: str, count: int) -> tuple[str, str, dict[str, str]]:
    """A taskset's imports, the statements that give it `rows`, and the files that those need."""
    if task.kind != "write":
        return IMPORTS.format(module="json"), READ, {}
    names = ["writers/common.py", f"writers/{writer}.py"]
    files = {name: (Path(__file__).parent / name).read_text("utf-8") for name in names}
    imports = IMPORTS.format(module="random") + f"from writers.{writer} import row\n"
    return imports, WRITE.format(count=count), files | {"brief.txt": task.brief}
