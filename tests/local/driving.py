"""Drives a trainer with no sandbox: a step at a time, or through the whole inner loop."""

import asyncio
import contextlib
import itertools
import random
import statistics

import aitai
from aitai.job.inner import epochs
from aitai_local.inner.training import LocalTrainer


class Steps:
    """The RL stage of the local trainer, for a test to look at between its steps."""

    def __init__(self, adapter, spec, chats, lead_in, cache):
        self.trainer = LocalTrainer(adapter, spec, lead_in, 0, cache)
        self.adapter, self.spec, self.chats = adapter, spec, chats
        self._order = epochs(len(chats), random.Random(0).random())

    def first_turns(self):
        size = self.spec.group_size
        tasks = list(itertools.islice(self._order, self.spec.batch_size // size))
        if not hasattr(self.trainer, "stage"):
            examples = [aitai.Example(n, self.chats[n]) for n in dict.fromkeys(tasks)]
            asyncio.run(self.trainer.begin(self.spec, examples))
        return dict(enumerate(self.chats[task] for task in tasks for _ in range(size)))

    def sample(self, chats):
        return asyncio.run(self.trainer.sample(chats))

    def learn(self, rewards):
        size = self.spec.group_size
        groups = [aitai.advantages(rewards[i : i + size]) for i in range(0, len(rewards), size)]
        asyncio.run(self.trainer.reinforce([*itertools.chain(*groups)], self.spec.lr))
        return statistics.fmean(rewards)


class Lengths:
    """A taskset of one turn, whose reward is a reply's length."""

    seconds, printed, crash = 0.0, "", ""

    def __init__(self, prompts, completions=None):
        self.prompts, self._completions = prompts, completions

    def time_limit(self, clock):
        return contextlib.nullcontext()

    async def completions(self, lead_in):
        return self._completions

    async def reward_parts(self):
        return {}

    async def values(self, task):
        return []

    async def play(self, tasks, sample, *, turns, lead_in):
        chats = {place: self.prompts[task] for place, task in enumerate(tasks)}
        replies = await sample(chats)
        said = {n: aitai.Message("assistant", replies[n].text) for n in chats}
        return [aitai.Rollout((*chats[n], said[n]), float(len(said[n].content))) for n in chats]


def train(trainer, spec, taskset, seed=0):
    job = aitai.Job({}, spec)
    request = aitai.TrainRequest(
        episode="", job=job, lead_in="", seconds=9, seed=seed, adapter=None
    )
    return asyncio.run(aitai.run_inner_loop(trainer, taskset, request))
