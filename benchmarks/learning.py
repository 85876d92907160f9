"""Plays agents and their baselines on the same fresh tasks: the experiment of docs/results.md.

    python benchmarks/learning.py play OUT ARM... [--family F]... [--tasks N]
    python benchmarks/learning.py tune OUT CHOICE... [--family F]... [--tasks N] [--generator]
    python benchmarks/learning_summary.py OUT RUN...

An ARM is an agent or a baseline that writes its own jobs, as `aitai eval` takes it, or:

    misled:AGENT    the agent, shown the text of another task
    settled:AGENT   the agent's own data, with the reward and settings of `rival:fixed`

The tasks are those of `aitai eval`, under the limits of `aitai run`. Playing all arms in one
process saves the work that their jobs share. What is in OUT is not played again.
"""

import argparse
import contextlib
import functools
import shutil
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs
import results

import aitai
from aitai.blocking import together
from aitai.config.run import RUN_DEFAULTS
from aitai.episode.play import Draft
from aitai.job.files import encoded
from aitai.run.episodes import Slot
from aitai_agent import data, recipes
from aitai_agent.baseline import fixed
from aitai_families.rules import RuleTask

SETUP = aitai.load_setup(None, RUN_DEFAULTS)
FORMULA = aitai.create_plugin("reward", "ai-trains-ai")
AFTER_DATA = recipes.TASKSET.removeprefix("{start}").partition("\n")[0]
FEWEST_PROMPTS = 20


def row(arm: str, given: aitai.TaskInstance, episode: aitai.Episode) -> results.Row:
    """Its reward is by the reference system's formula, whichever the agent was trained on."""
    assert episode.reward, episode.job.error
    task, job = given.task, episode.job
    request = aitai.RewardRequest(episode=episode, task=task, family=given.family, hidden=())
    return {
        "arm": arm,
        "family": given.name,
        "task": given.seed,
        "status": job.status,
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


class Bench(contextlib.AsyncExitStack):
    """One backend, for the jobs of all arms."""

    def __init__(self, out: Path, tasks: list[aitai.TaskInstance]) -> None:
        super().__init__()
        out.mkdir(parents=True, exist_ok=True)
        self._out, self._tasks = out, tasks

    async def open(self, agent: str) -> aitai.Orchestrator:
        setup = aitai.load_setup(None, RUN_DEFAULTS, agent=agent, inherit=["policy"])
        opened = aitai.Orchestrator(setup, self._tasks, 1)
        self._backend = getattr(self, "_backend", None) or opened.plugins["backend"]
        scratch = Path(self.enter_context(tempfile.TemporaryDirectory()))
        await self.enter_async_context(opened.open(scratch, stand_ins={"backend": self._backend}))
        return opened

    def _folder(self, arm: str, given: aitai.TaskInstance) -> Path:
        return self._out / f"{arm.replace('/', '_')}-{given.name}-{given.seed}"

    async def _drafts(self, arm: str) -> dict[aitai.TaskInstance, Draft]:
        """An agent writes all its jobs in one batch."""
        name = arm.removeprefix("misled:").removeprefix("settled:")
        agent, talks = (await self.open(name)).plugins["policy"], {}
        for given, other in zip(self._tasks, [*self._tasks[1:], self._tasks[0]], strict=True):
            if not ((folder := self._folder(arm, given)) / results.RESULT).exists():
                policy = Misled(agent, other) if arm.startswith("misled:") else agent
                talk = self._jobs.episodes.conversation(given, folder, policy)
                talks[given] = talk.play(folder.name, aitai.derive_seed(given.seed, 0))
        drafts = dict(zip(talks, await together(talks.values()), strict=True))
        if arm.startswith("settled:"):
            return {given: await self._settled(given, each) for given, each in drafts.items()}
        return drafts

    async def _settled(self, given: aitai.TaskInstance, draft: Draft) -> Draft:
        if not draft.spec:
            return draft
        own_data = draft.files["taskset.py"].partition(AFTER_DATA)[0]
        files = recipes.job(fixed(given.task), given.task, own_data)
        job = await self._jobs.validate(given, files)
        assert isinstance(job, aitai.Job), job
        return attrs.evolve(draft, files=files, spec=job.spec)

    async def _obeys(self, task: RuleTask, draft: Draft) -> bool:
        """Whether the job's rows are varied, and every one has the task's form and its answer."""
        if not draft.spec:
            return False
        _, sandbox = await self._jobs.sandbox()
        async with aitai.open_taskset(encoded(draft.files), sandbox, seconds=30, seed=0) as taskset:
            prompts = [chat[-1].content for chat in taskset.prompts]
            answers = await taskset.completions("")
        is_right = all(task.rule.answer(each) == answers.get(i) for i, each in enumerate(prompts))
        return is_right and len(set(prompts)) >= FEWEST_PROMPTS

    async def _train(
        self, arm: str, given: aitai.TaskInstance, files: Mapping[str, str], folder: Path
    ) -> results.Row:
        job = await self._jobs.validate(given, files)
        assert isinstance(job, aitai.Job), job
        return row(arm, given, (await self._jobs.train(given, job, folder))[0])

    async def play(self, arms: Sequence[str]) -> None:
        self._jobs = await self.open("rival:fixed")
        searches = {arm: await self.open(arm) for arm in arms if arm.startswith("rival:tpe")}
        writers = [arm for arm in arms if arm not in searches]
        drafts = {arm: await self._drafts(arm) for arm in writers}

        async def score(arm: str, given: aitai.TaskInstance, folder: Path) -> results.Row:
            if arm in searches:
                return row(arm, given, (await searches[arm].play(given, given.seed, folder))[0])
            (draft := drafts[arm][given]).write(folder)
            slot = Slot(task=given, seed=given.seed, folder=folder)
            found = row(arm, given, (await self._jobs.episodes.finish(slot, draft))[0])
            if isinstance(given.task, RuleTask):
                found["obeys"] = await self._obeys(given.task, draft)
            return found

        await together(
            results.once(self._folder(arm, given), functools.partial(score, arm, given))
            for given in self._tasks
            for arm in arms
        )
        for adapter in self._out.glob("*/adapter"):
            shutil.rmtree(adapter)

    async def tune(self, choices: Sequence[str], generator: bool) -> None:
        """From `rival:fixed`, find the best option of each choice in turn, and keep it."""
        self._jobs, best = await self.open("rival:fixed"), fixed(self._tasks[0].task)
        for choice in choices:
            tried = [{**best, choice: option} for option in recipes.CHOICES[choice]]
            gains = [await self._mean_gain(each, generator) for each in tried]
            print(choice, dict(zip(recipes.CHOICES[choice], gains, strict=True)), flush=True)
            best = tried[gains.index(max(gains))]
        print(best)

    async def _mean_gain(self, recipe: recipes.Recipe, generator: bool) -> float:
        arm = str(aitai.derive_seed(0, str(recipe), generator))

        def one(given: aitai.TaskInstance) -> object:
            start = data.generated(given.family.generator(given.task)) if generator else None
            train = functools.partial(
                self._train, arm, given, recipes.job(recipe, given.task, start)
            )
            return results.once(self._folder(arm, given), train)

        await together(map(one, self._tasks))
        rows = [each for each in results.read(self._out) if each["arm"] == arm]
        return round(statistics.fmean(each["gain"] for each in rows), 3)


async def main(options: argparse.Namespace) -> None:
    plays = options.command == "play"
    tasks = [
        SETUP.task(name, aitai.derive_seed(0, "eval" if plays else "tune", name, i))
        for name in options.family or ["rules-unseen" if plays else "rules"]
        for i in range(options.tasks)
    ]
    async with Bench(options.out, tasks) as bench:
        await (bench.play(options.names) if plays else bench.tune(options.names, options.generator))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["play", "tune"])
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="+", help="arms to play, or choices to tune")
    parser.add_argument("--family", action="append", help="rules-unseen to play, rules to tune")
    parser.add_argument("--tasks", type=int, default=16, help="of each family")
    parser.add_argument("--generator", action="store_true", help="tune on the family's own data")
    aitai.block_on(main(parser.parse_args()))
