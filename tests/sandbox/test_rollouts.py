"""Jobs of several turns, and with tools."""

import asyncio
import json
import re

import pytest

from aitai import JobError, Message, load_setup, open_taskset
from support import guides

COUNTER = """
import verifiers.v1 as vf

__all__ = ["Counts"]

class Total(vf.State):
    value: int = 0

class Counter(vf.Toolset[vf.ToolsetConfig, Total]):
    @vf.tool
    async def add(self, amount: int) -> int:
        "Add to the total."
        self.state.value += amount
        return self.state.value

class Count(vf.Task[vf.TaskData, Total]):
    @classmethod
    def toolsets(cls, config):
        return [Counter(vf.ToolsetConfig())]

    @vf.stop
    async def full(self, trace: vf.Trace) -> bool:
        return trace.state.value >= 100

    @vf.reward
    async def total(self, trace):
        return trace.state.value + len(trace.tool_messages) / 10

class Counts(vf.Taskset[Count, vf.TasksetConfig]):
    def load(self):
        return [Count(vf.TaskData(prompt="Count.", system_prompt="Be brief."))]
"""

GAME = """
import random
import verifiers.v1 as vf

__all__ = ["Games", "Game"]

class Config(vf.EnvConfig):
    player: vf.AgentConfig = vf.AgentConfig({agent})

class Game(vf.Env[Config]):
    async def run(self, task, agents):
        async with agents.player.interaction(task) as talk:
            turn = await talk.turn({first})
            while not turn.terminated:
                turn = await talk.turn({later})
        {after}

    async def finalize(self, task, episode):
        episode.traces[0].record_reward("turns", episode.traces[0].num_turns)

class Games(vf.Taskset[vf.Task, vf.TasksetConfig]):
    def load(self):
        return [vf.Task(vf.TaskData(prompt=None))]
"""


def game(agent="", first="'Begin.'", later="turn.last_reply.upper()", after=""):
    return GAME.format(agent=agent, first=first, later=later, after=after)


def play(sandbox, source, *scripts, turns=4, lead_in=""):
    """One rollout of the first task for each script of replies."""
    left = [list(each) for each in scripts]

    async def sample(chats):
        return {place: left[place].pop(0) for place in chats if left[place]}

    async def run():
        files = {"taskset.py": source.encode()}
        async with open_taskset(files, sandbox, seconds=20, seed=0) as taskset:
            return await taskset.play([0] * len(left), sample, turns=turns, lead_in=lead_in)

    return asyncio.run(run())


def add(amount, name="counter_add"):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': {'amount': amount}})}</tool_call>"


def test_each_rollout_has_its_own_state_and_ends_when_it_calls_no_tool(landlock):
    first, second, stopped = play(
        landlock, COUNTER, [add(2), add(3) + add(4), "Done.", "More."], [add(7)] * 9, [add(100)] * 2
    )
    # As in verifiers, a result that the model never answered is not in the trace.
    assert [each.reward for each in (first, second, stopped)] == pytest.approx([9.3, 28.3, 100.0])
    assert "Be brief.\n\nTools:\ncounter_add(amount: int) -> int: Add to" in first.chat[0].content
    assert first.chat[3] == Message("user", "<tool_response>\n2\n</tool_response>")
    assert first.chat[-1] == Message("assistant", "Done.")


@pytest.mark.parametrize("bad", [add("many"), add(1, "sub"), "<tool_call>{</tool_call>"])
def test_the_model_is_told_of_a_bad_call_and_may_go_on(landlock, bad):
    [rollout] = play(landlock, COUNTER, [bad, add(5), "Done."])
    assert "error" in rollout.chat[3].content.lower() and rollout.reward == pytest.approx(5.2)


COPIES = """
import verifiers.v1 as vf

__all__ = ["Games", "Game"]

class Prize(vf.Task):
    __hash__ = None

    @vf.reward
    async def prize(self, trace):
        return self.data.idx

class Game(vf.SingleAgentEnv):
    played = 0

    async def run(self, task, agents):
        Game.played += 1
        await agents.agent.run(task.with_data(idx=Game.played))

class Games(vf.Taskset[Prize, vf.TasksetConfig]):
    def load(self):
        return [Prize(vf.TaskData(prompt="Go."))]
"""


def test_each_copy_of_a_task_is_scored_by_its_own_methods(landlock):
    rollouts = play(landlock, COPIES, ["a"], ["a"], ["a"], turns=1)
    assert [each.reward for each in rollouts] == [2, 3, 4]


def test_an_env_plays_until_the_limit_on_turns_or_a_full_context(landlock):
    long, short = play(landlock, game(), "abcdef", "a", turns=3, lead_in="I say ")
    assert "|".join(each.content for each in long.chat) == "Begin.|I say a|A|I say b|B|I say c"
    assert (long.reward, short.reward) == (3, 1)
    assert play(landlock, game(agent="max_turns=2"), "abcdef")[0].reward == 2


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"first": "str(random.random())"}, "start with different prompts"),
        ({"first": ""}, "takes a message"),
        ({"later": "1 / 0"}, r"taskset.py:15: ZeroDivisionError"),
        ({"later": "exit()"}, "exit"),
        ({"later": "'x' * 40_000"}, "later turn of task 0 is over 32,000"),
        ({"later": "chr(0xD800)"}, "surrogate"),
        ({"after": "await talk.turn('More.')"}, "exchange is over"),
        ({"after": "await agents.player.run(task)"}, "one agent once"),
        ({"after": "talk.trace.record_reward('x', float('nan'))"}, "finite number"),
        ({"agent": "model='other'"}, "Remove model"),
    ],
)
def test_an_env_that_misbehaves_fails_with_the_cause(landlock, changes, cause):
    with pytest.raises(JobError, match=cause):
        play(landlock, game(**changes), "ab")


def test_the_examples_of_the_brief_and_the_docs_play(landlock):
    setup = load_setup()
    system = setup.prompt(setup.task("guessing", 0))[0].content
    examples = "".join(re.findall(r"```python\n(.*?)```", system, re.DOTALL))
    wrong, right = play(landlock, examples, "2222", "2122")
    assert [(len(each.chat), each.reward) for each in (wrong, right)] == [(8, 0), (4, 1)]
    talking, calling = guides.blocks("docs/jobs.md", "python", "Train on several turns")
    assert [each.reward for each in play(landlock, talking, "45", "1111")] == [1, 0]
    assert play(landlock, calling, [add(3, "add"), add(7, "add"), "Done."])[0].reward == 1
