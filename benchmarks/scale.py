"""Drives 20,000 episodes through the real loop and store, on instant plugins with 5% faults.

python benchmarks/scale.py [--steps 625]
"""

import argparse
import asyncio
import collections
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import structlog

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import aitai
from aitai.job import retry
from run.harness import Harness
from support import plugins

GROUPS, GROUP_SIZE, IN_FLIGHT, FAULTS = 4, 8, 256, 0.05


class Forgetful(plugins.ScriptedPolicy):
    """Keeps no history, so that any growth in memory is the orchestrator's."""

    trained = 0

    async def update(self, trajectories):
        self.trained += len(trajectories)
        return aitai.Update(tokens=len(trajectories), importance_ratio=1.0, drift=0.0)


class Faulty(plugins.InstantBackend):
    """Holds its first jobs until 256 are in flight. Half the faults pass on a retry."""

    def __init__(self):
        super().__init__()
        self.full, self.waiting, self.retried = asyncio.Event(), 0, set()
        self.counts = collections.Counter()

    async def train(self, request):
        self.waiting += 1
        if self.waiting == IN_FLIGHT:
            self.full.set()
        await self.full.wait()
        luck = random.Random(request.episode).random() / FAULTS
        if luck < 0.25:
            raise aitai.JobError("The job crashed.")
        if luck < 0.5:
            raise aitai.InfraError("The machine is gone.")
        if luck < 1 and request.episode not in self.retried:
            self.retried.add(request.episode)
            raise aitai.InfraError("The machine stumbled.")
        self.counts["trained"] += 1
        return await super().train(request)


class Watched(Harness):
    def __init__(self, folder):
        super().__init__(folder)
        self.policy, self.backend, self.finished, self.memory = Forgetful(), Faulty(), 0, []

    @aitai.hookimpl
    def aitai_event(self, event):
        self.finished += isinstance(event, aitai.EpisodeFinished)
        if isinstance(event, aitai.StepFinished):
            self.memory.append(psutil.Process().memory_info().rss / 2**20)


def main(steps: int, folder: Path) -> None:
    retry.FIRST_WAIT_SECONDS = 0
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    lab, total = Watched(folder), steps * GROUPS * GROUP_SIZE
    settings = {"steps": steps, "tasks_per_step": GROUPS, "group_size": GROUP_SIZE}
    settings |= {"max_off_policy_steps": IN_FLIGHT // (GROUPS * GROUP_SIZE) - 1}
    start = time.monotonic()
    lab.run(settings | {"tasks.held_out": []})
    seconds, start = time.monotonic() - start, time.monotonic()
    command = [sys.executable, "-m", "aitai", "status", str(folder), "--json"]
    status = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    status_seconds = time.monotonic() - start

    ends = collections.Counter(each.job.status for each in lab.episodes.values())
    assert ends.total() == lab.finished == sum(s["episodes"] for s in status["steps"]) == total
    assert ends["ok"] == lab.backend.counts["trained"]
    early, late = lab.memory[steps // 10], lab.memory[-1]
    print(f"{total:,} episodes, each stored once: {dict(ends)}, {len(lab.backend.retried)} retried")
    print(f"{1000 * seconds / total:.1f} ms an episode, the plugins' own time included")
    print(
        f"{early:.0f} MB after a tenth of the run, {late:.0f} MB at its end ({late / early:.2f}x)"
    )
    print(f"`aitai status` took {status_seconds:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=625)
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().steps, Path(scratch, "run"))
