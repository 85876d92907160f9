"""Plays agents and their baselines on the same fresh tasks: the experiment of docs/results.md.

    python benchmarks/learning.py play OUT ARM... [--family F]... [--kind K]... [--tasks N]
    python benchmarks/learning.py fix OUT AGENT [--kind K]... [--tasks N]
    python benchmarks/learning.py tune OUT
    python benchmarks/learning_summary.py OUT RUN...

An ARM is what `aitai eval` takes, or `reference`, or `misled:AGENT`, an agent that is shown the
text of a random task of another family. The tasks are those of `aitai eval`. Playing all arms in
one process saves the work that their jobs share. What is in OUT is not played again.
"""

import argparse
import contextlib
import functools
import itertools
import random
import shutil
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

import attrs
import results

import aitai
from aitai.blocking import together
from aitai.run.episodes import Slot
from aitai_agent import faults, recipes
from aitai_agent.baseline import FIXED
from aitai_agent.demonstrations import submission

SETUP = aitai.load_setup()
HELD_OUT = SETUP.settings["tasks.held_out"]
FORMULA = aitai.create_plugin("reward", "ai-trains-ai")


def fresh_tasks(
    families: Sequence[str], count: int, purpose: str = "eval", kinds: Sequence[str] = ("examples",)
) -> list[aitai.TaskInstance]:
    """`count` of each kind and family, from seeds that no run trains on."""
    return [
        setup.task(name, aitai.derive_seed(0, purpose, name, i))
        for setup in (aitai.load_setup(None, {"tasks.kinds": [kind]}) for kind in kinds)
        for i in range(count)
        for name in families
    ]


def row(arm: str, given: aitai.TaskInstance, episode: aitai.Episode) -> results.Row:
    """Its reward is by the reference system's formula, whichever the agent was trained on."""
    assert episode.reward, episode.job.error
    task, job = given.task, episode.job
    request = aitai.RewardRequest(episode=episode, task=task, family=given.family, hidden=())
    return {
        "arm": arm,
        "family": given.name,
        "task": given.seed,
        "kind": task.kind,
        "status": job.status,
        "submissions": episode.submissions,
        "reward": round(FORMULA.reward(request).total, 4),
        "gain": round(job.gain, 4),
    }


@attrs.frozen
class Misled:
    agent: aitai.Policy
    other: aitai.TaskInstance

    async def sample(self, request: aitai.TurnRequest) -> aitai.Turn:
        messages = (*SETUP.prompt(self.other), *request.messages[2:])
        return await self.agent.sample(attrs.evolve(request, messages=messages))


@attrs.frozen
class Refused:
    """Submits a faulty job in the agent's name, and then lets the agent take one turn."""

    agent: aitai.Imitator
    files: faults.Files

    async def sample(self, request: aitai.TurnRequest) -> aitai.Turn:
        if not request.earlier:
            return await self.agent.as_turn(request, submission(self.files))
        if len(request.earlier) == 1:
            return await self.agent.sample(request)
        return aitai.Turn(aitai.Message("assistant", ""), (), (), ())


class Bench(contextlib.AsyncExitStack):
    """One backend, for the jobs of all arms."""

    def __init__(self, out: Path, tasks: list[aitai.TaskInstance]) -> None:
        super().__init__()
        out.mkdir(parents=True, exist_ok=True)
        self._out, self._tasks = out, tasks

    async def open(self, agent: str) -> aitai.Orchestrator:
        opened = aitai.Orchestrator(aitai.load_setup(agent=agent), self._tasks, 1)
        self._backend = getattr(self, "_backend", None) or opened.plugins["backend"]
        scratch = Path(self.enter_context(tempfile.TemporaryDirectory()))
        await self.enter_async_context(opened.open(scratch, stand_ins={"backend": self._backend}))
        return opened

    def _folder(self, arm: str, given: aitai.TaskInstance) -> Path:
        return self._out / f"{arm.replace('/', '_')}-{given.name}-{given.task.kind}-{given.seed}"

    def _other(self, given: aitai.TaskInstance) -> aitai.TaskInstance:
        others = [each for each in self._tasks if each.name != given.name]
        if not others:
            raise SystemExit("A misled agent is shown another family's text. Add a --family.")
        return random.Random(f"{given.seed} {given.task.kind}").choice(others)

    async def play(self, arms: Sequence[str]) -> None:
        jobs, drafts = await self.open("rival:fixed"), {}
        searches = {arm: await self.open(arm) for arm in arms if arm.startswith("rival:tpe")}
        # An agent writes all its jobs in one batch. The jobs then train task by task.
        for arm in (each for each in arms if each not in ("reference", *searches)):
            name = arm.removeprefix("misled:")
            agent, talks = (await self.open(name)).plugins["policy"], {}
            for given in self._tasks:
                if not ((folder := self._folder(arm, given)) / results.RESULT).exists():
                    policy = agent if name == arm else Misled(agent, self._other(given))
                    talk = jobs.episodes.conversation(given, folder, policy)
                    talks[arm, given] = talk.play(folder.name, aitai.derive_seed(given.seed, 0))
            drafts |= zip(talks, await together(talks.values()), strict=True)

        async def score(arm: str, given: aitai.TaskInstance, folder: Path) -> results.Row:
            if arm == "reference":
                job = await jobs.validate(given, given.reference_job)
                episode, _ = await jobs.train(given, job, folder)
            elif arm in searches:
                episode, _ = await searches[arm].play(given, given.seed, folder)
            else:
                drafts[arm, given].write(folder)
                slot = Slot(task=given, seed=given.seed, folder=folder)
                episode, _ = await jobs.episodes.finish(slot, drafts[arm, given])
            return row(arm, given, episode)

        for given in self._tasks:
            for arm in arms:
                await results.once(self._folder(arm, given), functools.partial(score, arm, given))
            for arm in arms:
                shutil.rmtree(self._folder(arm, given) / "adapter", ignore_errors=True)

    async def fix(self, agent: str) -> None:
        """Each task's random job gets one error, of the kinds that the warm start teaches."""
        opened, talks = await self.open(agent), []
        for given in self._tasks:
            rng = random.Random(given.seed)
            recipe = recipes.draw(rng)
            policy = Refused(
                opened.plugins["policy"], faults.with_an_error(recipe, given.task, rng)
            )
            talks.append(
                opened.episodes.conversation(given, self._out, policy).play("fix", given.seed)
            )
        refused = [each for each in await together(talks) if each.refusals]
        for draft in refused:
            print("fixed" if draft.spec else "NOT fixed", *draft.refusals, sep="\n    ")
        print(f"{sum(bool(each.spec) for each in refused)} of {len(refused)} fixed at once")

    async def tune(self) -> None:
        """The fixed baseline: the largest supervised job, at two learning rates."""
        jobs, gains = await self.open("rival:fixed"), {"1e-3": [], "3e-3": []}
        for given, lr in itertools.product(self._tasks, gains):
            job = await jobs.validate(given, recipes.job({**FIXED, "lr": lr}, given.task))
            episode, _ = await jobs.train(given, job, self._folder(lr, given))
            gains[lr].append(episode.job.gain)
            print(given.name, given.task.kind, lr, f"{episode.job.gain:+.2f}", flush=True)
        print({lr: round(statistics.fmean(each), 2) for lr, each in gains.items()})


async def main(options: argparse.Namespace) -> None:
    families = options.family or SETUP.settings["tasks.train"]
    purpose = "eval" if options.command == "play" else options.command
    tasks = fresh_tasks(families, options.tasks, purpose, options.kind or ["examples"])
    async with Bench(options.out, tasks) as bench:
        if options.command == "play":
            await bench.play(options.arms)
        else:
            await getattr(bench, options.command)(*options.arms)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["play", "fix", "tune"])
    parser.add_argument("out", type=Path)
    parser.add_argument("arms", nargs="*")
    parser.add_argument("--family", action="append", help="by default, the training families")
    parser.add_argument("--kind", action="append", help="by default, examples")
    parser.add_argument("--tasks", type=int, default=1, help="of each kind and family")
    aitai.block_on(main(parser.parse_args()))
