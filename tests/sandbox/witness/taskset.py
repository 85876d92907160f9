"""A job that notes all that its reward can see, and fails if `expected.json` has other notes."""

import fractions
import json
from pathlib import Path

import pydantic
import verifiers.v1 as vf

__all__ = ["Chats", "Errands"]


class Purse(vf.State):
    coins: int = 10
    bought: tuple[str, ...] = ()


class Receipt(pydantic.BaseModel):
    item: str
    left: int


class Shop(vf.Toolset[vf.ToolsetConfig, Purse]):
    @vf.tool
    def buy(self, item: str, price: int = 1) -> Receipt:
        """Buy one thing."""
        self.state.coins -= price
        self.state.bought += (item,)
        if self.state.coins < 0:
            raise ValueError("too dear")
        return Receipt(item=item, left=self.state.coins)

    @vf.tool(name="sort")
    async def arrange(self, items: list[str]):
        return sorted(items) or None

    @vf.tool
    def catalogue(self) -> str:
        return "nails " * 4000


def broke(trace: vf.Trace) -> bool:
    return trace.state.coins == 0


def notes(trace):
    names = ["num_turns", "num_input_tokens", "num_output_tokens", "num_total_tokens", "last_reply"]
    names += ["is_truncated", "stop_condition", "is_completed", "has_error", "num_branches"]
    said = [(each.role, (each.content or "")[:90]) for each in trace.messages]
    return {name: getattr(trace, name) for name in names} | {
        "messages": said,
        "lengths": [len(each.content) for each in trace.tool_messages],
        "finish": [each.finish_reason for each in trace.calls],
        "state": trace.state.model_dump(),
        "tools": {each.name: [each.description, each.parameters] for each in trace.tools},
        "task": [trace.task.type, trace.task.key, trace.task.hash, trace.agent.name],
    }


def compare(trace, moment, found):
    trace.info[moment] = found = json.loads(json.dumps(found))
    if (path := Path(__file__).with_name("expected.json")).exists():
        expected = json.loads(path.read_text())[trace.task.data.idx][moment]
        for name, value in found.items():
            assert value == expected[name], (moment, name, value, expected[name])


class Config(vf.TaskConfig):
    stops: dict[str, vf.DecoratedFunctionConfig] = {  # noqa: RUF012
        "broke": vf.DecoratedFunctionConfig(fn="taskset:broke")
    }


class Talk(vf.Task[vf.TaskData, Purse, Config]):
    @vf.reward(weight=3)
    async def witness(self, trace):
        compare(trace, "reward", notes(trace))
        return fractions.Fraction(trace.num_output_tokens, 3)


class Errand(Talk):
    @classmethod
    def toolsets(cls, config):
        return [Shop(vf.ToolsetConfig())]


class Errands(vf.Taskset[Errand, vf.TasksetConfig]):
    def load(self):
        return [Errand(vf.TaskData(prompt="Shop.")), Talk(vf.TaskData(prompt="Talk."))]


class Chats(vf.SingleAgentEnv):
    async def run(self, task, agents):
        async with agents.agent.interaction(task) as talk:
            turns = [await talk.turn(), await talk.turn("And?")]
        seen = [[each.terminated, len(each.messages), each.last_reply] for each in turns]
        compare(talk.trace, "env", notes(talk.trace) | {"segments": seen})


if __name__ == "__main__":
    Shop.run()
