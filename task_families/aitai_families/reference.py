"""Writes the reference jobs, which differ only in their settings and in how they teach."""

import textwrap
from collections.abc import Mapping
from pathlib import Path

from aitai import Task

JOB = """\
max_steps = {steps}
seq_len = {seq_len}

[model]
name = "{model}"

[trainer.model.lora]
rank = 8
alpha = 32
target_modules = ['layers\\.({layers})\\.']

"""
RL = """\
[trainer.optim]
lr = {lr}

[orchestrator]
batch_size = {batch_size}
group_size = {group_size}

[orchestrator.train.sampling]
temperature = 1.0
max_completion_tokens = {tokens}
"""
SFT = """\
[sft]
max_steps = {steps}
data.batch_size = {batch_size}
optim.lr = {lr}
scheduler = {{ type = "cosine", warmup_steps = 2 }}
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
SUPERVISED_TASKSET = """\
{imports}
__all__ = ["Demonstrations"]


{demonstrations}

class Demonstration(vf.TaskData):
    completion: str


class Demonstrations(vf.Taskset[vf.Task[Demonstration], vf.TasksetConfig]):
    def load(self):
{rows}
        for each in rows:
            for prompt, reply in demonstrations(each):
                data = Demonstration(prompt=prompt, completion=reply)
                yield vf.Task[Demonstration](data, self.config.task)
"""

IMPORTS = """\
{modules}
from pathlib import Path

import verifiers.v1 as vf
"""
READ = """\
text = Path(__file__).with_name("train.jsonl").read_text("utf-8")
rows = map(json.loads, text.strip().split("\\n"))"""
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

ONE_TURN = """\
def demonstrations(row):
    yield row["prompt"], row["answer"]
"""

TOP_QUARTER, TOP_HALF, ALL_LAYERS = "2[2-9]|3[01]", "1[4-9]|[23][0-9]", "[0-9]+"


def reference_job(
    task: Task,
    *,
    steps: int,
    lr: float = 5e-4,
    layers: str = TOP_HALF,
    prompts: int = 8,
    group_size: int = 16,
    tokens: int | None = None,
    rewards: str = EXACT,
    world: str = "",
    writer: str = "",
) -> Mapping[str, str]:
    """A job of RL, tuned at the small level. The full level gets ordinary settings for its size.

    `world` is the source of an environment or a toolset, for a task of several turns. `writer`
    names the module of `writers` that makes the rows for a task that has none.
    """
    if not task.lead_in:
        steps, lr, layers, prompts, group_size, tokens = 40, 1e-4, ALL_LAYERS, 16, 8, None
    stage = RL.format(
        lr=lr,
        batch_size=prompts * group_size,
        group_size=group_size,
        tokens=tokens or task.reply_tokens,
    )
    imports, rows, files = _data(task, writer, 128 if task.lead_in else steps * prompts, "re")
    taskset = TASKSET.format(
        imports=imports,
        rows=rows,
        exported='"ExampleTaskset", "Exchange"' if world == EXCHANGE else '"ExampleTaskset"',
        state="\n    state: dict[str, str]" if world else "",
        rewards=textwrap.indent(rewards, " " * 4),
    )
    return {"job.toml": _job(task, steps, layers) + stage, "taskset.py": taskset + world, **files}


def supervised_job(
    task: Task,
    *,
    steps: int,
    lr: float = 1e-3,
    layers: str = TOP_HALF,
    batch_size: int = 8,
    demonstrations: str = ONE_TURN,
    writer: str = "",
) -> Mapping[str, str] | None:
    """A job with only a supervised stage, or None for a task that does not suit one.

    A task without a lead-in lets the model reason first, and its rows show no reasoning.
    """
    if not task.lead_in or "sft" not in task.limits.job_tables:
        return None
    stage = SFT.format(steps=steps, batch_size=batch_size, lr=lr)
    imports, rows, files = _data(task, writer, steps * batch_size)
    taskset = SUPERVISED_TASKSET.format(imports=imports, demonstrations=demonstrations, rows=rows)
    return {"job.toml": _job(task, 0, layers) + stage, "taskset.py": taskset, **files}


def plain_job(task: Task) -> Mapping[str, str]:
    """An untuned job on the `prompt` and `answer` of each row of `train.jsonl`.

    It is supervised if the task has a lead-in and allows that. Otherwise it pays an exact match.
    """
    steps = min(40, task.limits.max_steps)
    return supervised_job(task, steps=steps) or reference_job(task, steps=steps)


def _job(task: Task, steps: int, layers: str) -> str:
    model = task.limits.models[0]
    # Another model may have too few layers for these numbers.
    layers = layers if "SmolLM2" in model else ALL_LAYERS
    return JOB.format(steps=steps, seq_len=task.limits.seq_len, model=model, layers=layers)


def _data(task: Task, writer: str, count: int, *modules: str) -> tuple[str, str, dict[str, str]]:
    """A taskset's imports, the statements that give it `rows`, and the files that those need."""
    writes = task.kind == "write" and writer
    lines = [f"import {each}" for each in ("random" if writes else "json", *modules)]
    imports, rows, files = IMPORTS.format(modules="\n".join(lines)), READ, {}
    if writes:
        imports, rows = f"{imports}from writers.{writer} import row\n", WRITE.format(count=count)
        names = ["writers/common.py", f"writers/{writer}.py"]
        files = {name: (Path(__file__).parent / name).read_text("utf-8") for name in names}
        files["brief.txt"] = task.brief
    return imports, textwrap.indent(rows, " " * 8), files
