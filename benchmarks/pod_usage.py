"""How busy the pods of the reference run are kept, with simulated job times.

    python benchmarks/pod_usage.py [--steps N] [--seed N] [--off-policy N]

The outer loop, the store, the families and the pool are the real ones, and the run is
examples/reproduce.toml. The agent, validation and the machines only wait, on a clock that jumps
to the next timer. Busy is the share of rented time, boot and idle included, that is spent on a job
or its evaluation. Exits with 1 if that is under 90%.
"""

import argparse
import asyncio
import collections
import contextlib
import json
import random
import selectors
import sys
import tempfile
import tomllib
from pathlib import Path
from unittest import mock

import numpy as np
import safetensors.numpy
import structlog

import aitai
from aitai_prime_rl.pool import Pool
from aitai_runpod.options import RunpodOptions

EXAMPLE = Path(__file__).parents[1] / "examples" / "reproduce.toml"
TARGET = 0.9

# Seconds. A pair is a range, drawn from uniformly.
BOOT, WRITE, TRAIN, EVALUATE = (300, 900), (60, 480), (300, 1680), (10, 40)
SWITCH_MODEL, UPDATE = 60, 120
VALID_RATE, LARGER_MODEL_RATE = 0.78, 0.7


class Clock(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        # It always moves, or a wait too short for a float to add would never end.
        self.now += (timeout or 0) + 1e-6
        return super().select(0)


class JumpingLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__(clock := Clock())
        self.time = lambda: clock.now

    def run_in_executor(self, executor, call, *arguments):
        """A thread would fall behind the clock."""
        (done := self.create_future()).set_result(call(*arguments))
        return done


class Agent:
    async def sample(self, request):
        rng = random.Random(request.seed)
        await asyncio.sleep(rng.uniform(*WRITE))
        model = request.task.limits.models[rng.random() < LARGER_MODEL_RATE]
        job = {"path": "model", "content": model if rng.random() < VALID_RATE else ""}
        calls = (aitai.ToolCall("write_file", json.dumps(job)), aitai.ToolCall("submit", "{}"))
        return aitai.Turn(aitai.Message("assistant", "", calls), (1,), (2,), (0.0,))

    async def update(self, trajectories):
        await asyncio.sleep(UPDATE)
        return aitai.Update(tokens=len(trajectories), importance_ratio=1.0, drift=0.0)

    async def nothing(self, *_):
        pass

    open = save = load = export = close = nothing


async def validate(orchestrator, instance, files):
    if not files["model"]:
        return [aitai.Problem(None, None, "Simulated.")]
    sizes = dict.fromkeys(("max_steps", "seq_len", "batch_size", "max_completion_tokens"), 8)
    return aitai.Job({}, aitai.JobSpec(model=files["model"], group_size=8, **sizes))


class Machine:
    name, model, lost = "simulated", None, False

    def __init__(self, spend):
        self._spend = spend

    def bill(self, episode):
        pass

    async def _work(self, model, seconds):
        if self.model not in (None, model):
            await self._spend("changing model", (SWITCH_MODEL, SWITCH_MODEL))
        self.model = model
        return await self._spend("busy", seconds)

    async def train(self, request):
        spec = request.job.spec
        seconds = await self._work(spec.model, TRAIN)
        zeros = np.zeros((spec.rank, spec.rank), np.float32)
        weights = {f"base_model.model.layer.lora_{half}.weight": zeros for half in "AB"}
        safetensors.numpy.save_file(weights, request.adapter / "adapter_model.safetensors")
        settings = {"r": spec.rank, "lora_alpha": spec.alpha}
        (request.adapter / "adapter_config.json").write_text(json.dumps(settings))
        return aitai.Trained(seconds=seconds, rewards=(), prompts=())

    async def generate(self, request):
        await self._work(request.model, EVALUATE)
        return [""] * len(request.chats)


class Pods(Pool):
    def __init__(self, options, seed):
        super().__init__(self._rent_one, options.max_pods, options.idle_minutes * 60)
        self.seconds, self.boots, self._rng = collections.Counter(), 0, random.Random(seed)

    async def open(self, context):
        await super().open()

    async def _spend(self, purpose, span):
        await asyncio.sleep(seconds := self._rng.uniform(*span))
        self.seconds[purpose] += seconds
        return seconds

    @contextlib.asynccontextmanager
    async def _rent_one(self, wanted):
        now = asyncio.get_running_loop().time
        began, self.boots = now(), self.boots + 1
        try:
            await self._spend("booting", BOOT)
            yield Machine(self._spend)
        finally:
            self.seconds["rented"] += now() - began


def simulate(table, seed):
    options = RunpodOptions(**{k: v for k, v in table["backend"].items() if k != "name"})
    pods, loop = Pods(options, seed), JumpingLoop()

    class Plugins:
        @aitai.hookimpl
        def aitai_policy_trainers(self):
            return [aitai.Plugin("simulated", "Waits.", lambda _: Agent())]

        @aitai.hookimpl
        def aitai_gpu_backends(self):
            return [aitai.Plugin("simulated", "Waits.", lambda _: pods)]

    table = table | {"seed": seed} | {key: {"name": "simulated"} for key in ("policy", "backend")}
    # One turn stands for the whole conversation, and small tasks are quicker to make and score.
    table["tasks"] = table["tasks"] | {"level": "small"}
    table["episode"] = {"max_turns": 1}
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("aitai.Orchestrator.validate", validate),
        mock.patch("aitai.Setup.sandbox", mock.AsyncMock(return_value=("none", None))),
        mock.patch("asyncio.new_event_loop", return_value=loop),
    ):
        aitai.train_agent(out=Path(folder, "run"), settings=table, plugins=[Plugins()])
    wall = loop.time()
    shares = {what: seconds / pods.seconds["rented"] for what, seconds in pods.seconds.items()}
    print(
        f"max_off_policy_steps = {table['max_off_policy_steps']}: {shares['busy']:.1%} busy, "
        f"{shares['booting']:.1%} booting, {shares.get('changing model', 0):.1%} changing model; "
        f"{pods.seconds['rented'] / wall:.1f} of {options.max_pods} pods rented on average, "
        f"{pods.boots} boots, {pods.seconds['rented'] / 3600:.0f} pod-hours in {wall / 3600:.0f} h"
    )
    return shares["busy"]


def main():
    table = tomllib.loads(EXAMPLE.read_text("utf-8"))
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=table["steps"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--off-policy", type=int, default=table["max_off_policy_steps"])
    arguments = parser.parse_args()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("warning"))
    table |= {"steps": arguments.steps, "max_off_policy_steps": arguments.off_policy}
    return int(simulate(table, arguments.seed) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
