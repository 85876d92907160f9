"""Jobs and calls for driving a backend directly."""

import asyncio
import contextlib
import tempfile
import textwrap
import time
from pathlib import Path

import attrs

from aitai import Context, GenerateRequest, Job, JobSpec, Message, TrainRequest, create_plugin

TASKSET = """\
import verifiers.v1 as vf

__all__ = ["Colours"]


class Shade(vf.TaskData):
    completion: str


class Colour(vf.Task[Shade]):
    @vf.reward(weight=2.0)
    async def paid(self, trace: vf.Trace) -> float:
{reward}


class Colours(vf.Taskset[Colour, vf.TasksetConfig]):
    def load(self):
        from pathlib import Path

        lines = Path(__file__).with_name("data").joinpath("prompts.txt").read_text().splitlines()
        rows = [dict(prompt=line, completion="dark" + line[3:]) for line in lines]
        return [Colour(Shade(system_prompt="Be brief.", **row)) for row in rows]
"""
HAGGLE = """
__all__.append("Haggle")


class Haggle(vf.SingleAgentEnv):
    async def run(self, task, agents):
        async with agents.agent.interaction(task) as talk:
            latest = await talk.turn()
            while not latest.terminated:
                latest = await talk.turn("Again.")
"""


def talking(request, turns):
    """The same job, which goes on asking for as many turns as it is allowed."""
    files = dict(request.job.files)
    files["taskset.py"] += HAGGLE.encode()
    return attrs.evolve(request, job=attrs.evolve(request.job, files=files), turns=turns)


class Charges(list):
    def charge(self, item, quantity, usd, episode=None):
        assert item == "gpu_seconds"
        self.append((episode, usd))

    def total(self, *episodes):
        return sum(usd for episode, usd in self if not episodes or episode in episodes)


def context(folder, model, run="run1"):
    sandbox = create_plugin("sandbox_executor", "landlock")
    return Context(
        run=run, folder=folder / "state", seed=7, models=(model,), sandbox=sandbox, ledger=Charges()
    )


def training(folder, model, reward="return 0.25", episode="e1", seconds=120, lead_in="", **spec):
    source = TASKSET.format(reward=textwrap.indent(textwrap.dedent(reward).strip(), " " * 8))
    files = {"taskset.py": source.encode(), "data/prompts.txt": "say red\nsay blü".encode()}
    sizes = {"max_steps": 3, "seq_len": 128, "batch_size": 4, "group_size": 2}
    return TrainRequest(
        episode=episode,
        job=Job(files, JobSpec(model=model, max_completion_tokens=4, **sizes | spec)),
        lead_in=lead_in,
        seconds=seconds,
        seed=1,
        adapter=Path(tempfile.mkdtemp(dir=folder)),
    )


def asking(model, adapter=None, episode="e1", lead_in=""):
    return GenerateRequest(
        episode=episode,
        model=model,
        adapter=adapter,
        chats=tuple((Message("user", each),) for each in ("say green", "say pink")),
        lead_in=lead_in,
        max_tokens=4,
    )


@contextlib.asynccontextmanager
async def opened(backend, context):
    try:
        await backend.open(context)
        yield backend
    finally:
        await backend.close()


async def until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "It did not happen."
        await asyncio.sleep(0.02)
