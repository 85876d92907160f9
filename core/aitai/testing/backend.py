"""The contract of a GPU backend."""

import asyncio
import itertools
import math
from collections.abc import Awaitable, Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import attrs
import tomli_w

from aitai.errors import AitaiError, JobError
from aitai.job.adapter import CONFIG, WEIGHTS, check_adapter
from aitai.job.spec import read_spec
from aitai.testing.fields import Weights, ignored_fields
from aitai.testing.stage import PROMPTS, SECONDS, Broken, require, small_task, staged
from aitai.types.backend import Backend, GenerateRequest, Job, Trained, TrainRequest
from aitai.types.policy import Message

STEPS = 2
TASKSET = """\
import collections, time, zlib
import verifiers.v1 as vf

__all__ = ["Prompts"]
seen = collections.Counter()

class Row(vf.TaskData):
    completion: str = "yellow"

class Reply(vf.Task[Row]):
    @vf.reward
    async def varied(self, trace):
        {first}
        return 2 + zlib.crc32(trace.last_reply.encode()) / 2**32

class Prompts(vf.Taskset[Reply, vf.TasksetConfig]):
    def load(self):
        rows = [Row(idx=i, prompt=text) for i, text in enumerate({prompts!r})]
        return [Reply(row, self.config.task) for row in rows]
"""
CONVERSATION = """
__all__.append("Again")

class Again(vf.SingleAgentEnv):
    async def run(self, task, agents):
        async with agents.agent.interaction(task) as talk:
            turn = await talk.turn()
            while not turn.terminated:
                turn = await talk.turn("Again.")
"""


async def check(create: Callable[[], Backend], model: str, job_tables: Collection[str]) -> None:
    async with staged(create, model) as (backend, context):

        async def answer(adapter: Path | None) -> Sequence[str]:
            request = GenerateRequest(
                episode="0001-00-00",
                model=model,
                adapter=adapter,
                chats=tuple((Message("user", each),) for each in PROMPTS),
                lead_in="It is",
                max_tokens=4,
            )
            replies = list(await backend.generate(request))
            require(
                len(replies) == len(PROMPTS) and all(isinstance(each, str) for each in replies),
                f"generate must give one text for each prompt, not {replies}.",
            )
            return replies

        folder, base = context.folder.parent, await answer(None)
        crashing = _request(model, folder, 1, "1 / 0")
        await _fails(backend.train(crashing), JobError, "A reward that raises")
        slow = attrs.evolve(_request(model, folder, 2, "time.sleep(20)"), seconds=2)
        await _fails(backend.train(slow), JobError, "A job that passes its time limit")

        adapter = await _reinforces(backend, _request(model, folder, 0))
        once, twice, again = await asyncio.gather(answer(adapter), answer(adapter), answer(None))
        require(once == twice, "generate must be greedy, but it gave two different results.")
        require(again == base, "Training and adapters must leave the base model as it was.")

        # Of the same length, so the file stays well formed and only its keys fit nothing.
        (misfit := folder / "misfit").mkdir()
        (misfit / CONFIG).write_bytes((adapter / CONFIG).read_bytes())
        weights = (adapter / WEIGHTS).read_bytes()
        (misfit / WEIGHTS).write_bytes(weights.replace(b".lora_", b".lost_"))
        await _fails(answer(misfit), AitaiError, "An adapter whose keys do not fit")

        talking = _request(model, folder, 3, "if trace.num_turns != 2: return 0", turns=2)
        await _converses(backend, talking)
        if "sft" in job_tables:
            await _supervises(backend, _request(model, folder, 4, "1 / 0", supervised=True))
        numbers = itertools.count(5)

        async def train(first: str = "pass", seed: int = 0, **fields: Any) -> tuple[Trained, Path]:
            request = _request(model, folder, next(numbers), first)
            job = attrs.evolve(request.job, spec=attrs.evolve(request.job.spec, **fields))
            return await backend.train(attrs.evolve(request, job=job, seed=seed)), request.adapter

        ignored = [f"- {each}" async for each in ignored_fields(train, job_tables)]
        require(not ignored, "\n".join(["A backend must honour every field of a job:", *ignored]))


def _request(
    model: str,
    folder: Path,
    number: int,
    first: str = "pass",
    turns: int = 1,
    supervised: bool = False,
) -> TrainRequest:
    """`first` is the first line of the job's reward."""
    sampling = {"max_completion_tokens": 4}
    table = {
        "max_steps": STEPS,
        "seq_len": 256,
        "model": {"name": model},
        "trainer": {"optim": {"lr": 0.01}, "model": {"lora": {"rank": 8, "alpha": 24}}},
        "orchestrator": {"batch_size": 12, "group_size": 4, "train": {"sampling": sampling}},
    }
    if supervised:
        sft = {"max_steps": STEPS, "data": {"batch_size": len(PROMPTS)}, "optim": {"lr": 0.01}}
        table |= {"max_steps": 0, "sft": sft}
    taskset = TASKSET.format(first=first, prompts=PROMPTS) + (CONVERSATION if turns > 1 else "")
    files = {"job.toml": tomli_w.dumps(table).encode(), "taskset.py": taskset.encode()}
    spec = read_spec(files["job.toml"], small_task(model).limits)
    assert not isinstance(spec, list), spec
    (adapter := folder / f"adapter-{number}").mkdir()
    return TrainRequest(
        episode=f"0001-00-{number:02}",
        job=Job(files, spec),
        lead_in="It is",
        turns=turns,
        seconds=SECONDS,
        seed=0,
        adapter=adapter,
    )


async def _train(backend: Backend, request: TrainRequest) -> Trained:
    """The rules that hold for every stage of training."""
    trained = await backend.train(request)
    try:
        check_adapter(request.adapter, request.job.spec)
    except AitaiError as error:
        raise Broken(str(error)) from error
    require(
        all(any(prompt in each for each in trained.prompts) for prompt in PROMPTS),
        "`prompts` must hold the text of every prompt that was trained on.",
    )
    require(0 < trained.seconds <= SECONDS, f"`seconds` cannot be {trained.seconds}.")
    require(
        Weights.read(request.adapter).b.any(),
        "Every lora_B is still zero, so training changed nothing.",
    )
    return trained


async def _reinforces(backend: Backend, request: TrainRequest) -> Path:
    trained = await _train(backend, request)
    require(
        len(trained.rewards) == STEPS and all(2 <= each <= 3 for each in trained.rewards),
        f"`rewards` must be the mean of the job's own reward at each step, not {trained.rewards}.",
    )
    return request.adapter


async def _supervises(backend: Backend, request: TrainRequest) -> None:
    try:
        trained = await _train(backend, request)
    except (Broken, JobError) as error:
        raise Broken(f"In a job with [sft] alone, which calls no reward: {error}") from error
    require(not trained.rewards, f"With no step of RL, `rewards` cannot be {trained.rewards}.")
    require(
        len(trained.losses) in (0, STEPS) and all(0 <= each < math.inf for each in trained.losses),
        f"`losses` must be empty, or the loss at each supervised step, not {trained.losses}.",
    )


async def _converses(backend: Backend, request: TrainRequest) -> None:
    try:
        trained = await backend.train(request)
    except AitaiError as error:
        require(not isinstance(error, JobError), f"A sound job of several turns failed: {error}")
        return
    require(
        min(trained.rewards, default=0) >= 2,
        "A rollout must go on for as many `turns` as its job asks. Play it with `Taskset.play`, "
        "or raise ConfigError when `turns` is above 1.",
    )


async def _fails(work: Awaitable[object], kind: type[AitaiError], case: str) -> None:
    try:
        await work
    except kind:
        return
    except Exception as error:
        raise Broken(f"{case} must raise {kind.__name__}, not {error!r}.") from error
    raise Broken(f"{case} must raise {kind.__name__}.")
