"""What the agent is told: the form of a job, then its task."""

from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from aitai.hookspecs import hookimpl
from aitai.types.backend import JobSpec
from aitai.types.method import RewardFunction
from aitai.types.policy import Message
from aitai.types.tasks import Limits, Task

PREVIEW_LINES, PREVIEW_CHARACTERS = 1, 600
MODULE = "model.layers.0.mlp.up_proj"

# The example shows the library's form on a toy problem. It must not solve any family's task.
EXAMPLE = """\
import verifiers.v1 as vf

__all__ = ["Sums"]

class Sum(vf.TaskData):  # has idx, prompt and system_prompt
    total: int

class SumTask(vf.Task[Sum]):
    @vf.reward(weight=1.0)
    async def right(self, trace: vf.Trace) -> float:
        return float(trace.last_reply == str(self.data.total))

class Sums(vf.Taskset[SumTask, vf.TasksetConfig]):
    def load(self):
        for i in range(9):
            yield SumTask(Sum(idx=i, prompt=f"{i}+1=", total=i + 1), self.config.task)
"""

SYSTEM = f"""\
You write a job that trains a small language model by GRPO with LoRA. A job is \
job.toml, taskset.py and any data files.

taskset.py is a single-turn verifiers v1 taskset. It can import the standard library and \
numpy, cannot write files or use the network, threads or processes, and finds its own files \
with Path(__file__).with_name(...). The form:
```python
{EXAMPLE}```"""

REWARDED = "You are rewarded for a valid job and for the model's gain on a hidden test."

TABLES = {
    "trainer.scheduler": (
        "trainer.scheduler: type (constant, linear or cosine), warmup_steps, decay_steps, min_lr"
    ),
    "sft": (
        "Those keys set up GRPO. For a supervised stage before it, give the TaskData a field "
        "`completion: str`, which is the wanted trace.last_reply, and set sft.max_steps, "
        "sft.data.batch_size and sft.optim.lr. The limit on steps is for both stages together. "
        "With max_steps = 0 there is no GRPO: leave out the reward and the keys of GRPO."
    ),
}

STATEFUL_EXAMPLE = """\
class Again(vf.SingleAgentEnv):
    async def run(self, task, agents):
        async with agents.agent.interaction(task) as talk:
            turn = await talk.turn()
            while not turn.terminated and turn.last_reply != str(task.data.total):
                turn = await talk.turn("Try again.")

__all__ = ["Sums", "Again"]
"""

STATEFUL = f"""
For several turns, add an Env. Rewards then see the whole trace:
```python
{STATEFUL_EXAMPLE}```
For tools, return [a vf.Toolset with @vf.tool methods] from the classmethod Task.toolsets."""


@hookimpl
def aitai_brief(
    task: Task, settings: Mapping[str, Any], reward: RewardFunction, compute_seconds: float
) -> tuple[Message, ...]:
    """What differs most between tasks comes last, so that a model computes the rest only once."""
    parts = ["job.toml may set only these keys:\n" + "\n".join(_keys(task.limits))]
    parts.append(_rules(task, settings, compute_seconds))
    parts += [f"Your task:\n{task.brief}", *_evaluation(task), *_previews(task)]
    system = SYSTEM if task.limits.turns == 1 else SYSTEM.replace("single-turn ", "") + STATEFUL
    system += f"\n{getattr(reward, 'description', REWARDED)}"
    return Message("system", system), Message("user", "\n\n".join(parts))


def _rules(task: Task, settings: Mapping[str, Any], compute_seconds: float) -> str:
    turns, tokens = settings["episode.max_turns"], settings["episode.max_tokens"]
    experiments, tries = settings["episode.experiments"], settings["episode.max_retries"] + 1
    nominal = task.limits.nominal_seconds
    on_cpu = f", and on a CPU do a laptop's work of {nominal:g} seconds" if nominal else ""
    start = f"Training may take {task.limits.seconds:g} seconds{on_cpu}. You have {turns} turns"
    if experiments == 1:
        return (
            f"{start}, {tokens} tokens and {tries} submissions; each "
            "refused one lowers your reward. Write the files, then submit."
        )
    return (
        f"{start}, {tokens} tokens, and {experiments} experiments that may train "
        f"for {compute_seconds:g} seconds in all. Time spent and each job that is not "
        f"valid lower your reward; after {tries} of those you can run no more. "
        "Write the files, run an experiment, improve on it, then submit the best."
    )


def _evaluation(task: Task) -> Iterator[str]:
    yield f"The test sends each prompt alone and reads up to {task.reply_tokens} greedy tokens."
    if task.limits.turns > 1:
        yield f"It scores the last of up to {task.limits.turns} replies. Training may have as many."
    if task.lead_in:
        yield f'Each reply starts with "{task.lead_in}". trace.last_reply is the rest, stripped.'


def _previews(task: Task) -> Iterator[str]:
    for name, text in task.files.items():
        lines = text.splitlines()
        start = "\n".join(lines[:PREVIEW_LINES])[:PREVIEW_CHARACTERS]
        yield f"{name} (read-only, {len(lines)} lines) starts:\n{start}"


def _keys(limits: Limits) -> Iterator[str]:
    for field in (each for each in attrs.fields(JobSpec) if each.metadata["key"] not in TABLES):
        key, low, high = (field.metadata[each] for each in ("key", "low", "high"))
        if field.name == "model":
            allowed = " or ".join(limits.models)
        elif field.name == "target_modules":
            allowed = f"a list of regular expressions for names like {MODULE}; all by default"
        else:
            allowed = f"{low:g} to {getattr(limits, high) if isinstance(high, str) else high:g}"
        if field.name == "batch_size":
            allowed += " replies a step, a multiple of group_size"
        is_too_high = field.name == "rank" and (field.default or 0) > limits.lora_rank
        if field.default is attrs.NOTHING or is_too_high:
            allowed += ", required"
        elif field.default is not None:
            allowed += f", default {field.default:g}"
        yield f"{key}: {allowed}"
    yield from (TABLES[each] for each in limits.job_tables if each in TABLES)
