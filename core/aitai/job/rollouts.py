"""Plays a job's tasks turn by turn, where its code is confined. It imports nothing of aitai.

verifiers runs an agent as a program that calls a model server, and each toolset as another
server. Job code has no processes and no network, so `RolloutAgent` stands in for the agent, and
tools are called directly. Tasks, traces, state, toolsets, stops and rewards are the library's own.

Tools are offered and called in tagged JSON, so a backend only ever sees chats of plain text.
"""

import asyncio
import contextlib
import functools
import inspect
import json
import os
import re
import reprlib
from collections.abc import AsyncIterator, Sequence
from types import SimpleNamespace
from typing import Any

import pydantic
import verifiers.v1 as vf
from verifiers.v1.state import state_cls
from verifiers.v1.utils import decorators
from verifiers.v1.utils.decorators import discover_decorated
from verifiers.v1.utils.generic import concrete_type

CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)
HOW_TO_CALL = 'Call one so:\n<tool_call>\n{"name": "...", "arguments": {...}}\n</tool_call>'
ONE_RUN = "An Env must run its one agent once for each task: a rollout is one chat."

Chat = list[list[str]]


class Refusal(Exception):
    """The job does something unsupported, in `culprit` if that is one of its functions."""

    def __init__(self, message: str, culprit: Any = None) -> None:
        super().__init__(message)
        self.code = getattr(inspect.unwrap(culprit), "__code__", None)


def quicken_scoring() -> None:
    """For each reply, verifiers looks up the task's hooks again, and makes a task of each call."""

    async def invoke_all(hooks: list[Any], available: dict[str, Any]) -> Any:
        if len(hooks) > 1:
            return await decorators.invoke_all(hooks, available)
        return [await decorators.invoke(hook, available) for hook in hooks]

    # A task may not be hashable, but its methods are.
    find = functools.lru_cache(lambda own, kind: discover_decorated(own.__self__, kind))
    decorators.inspect = SimpleNamespace(**vars(inspect))
    decorators.inspect.signature = functools.lru_cache(inspect.signature)
    scoring = vars(inspect.getmodule(vf.Task))
    scoring.update(invoke_all=invoke_all, inspect=decorators.inspect)
    scoring["discover_decorated"] = lambda task, kind: find(task.score, kind)


def opening(data: Any) -> list[Any]:
    messages = [vf.SystemMessage(content=data.system_prompt)] if data.system_prompt else []
    return messages + _messages(data.prompt)


def _messages(given: Any) -> list[Any]:
    if isinstance(given, str):
        return [vf.UserMessage(content=given)]
    kinds = {"system": vf.SystemMessage, "assistant": vf.AssistantMessage}
    return [
        kinds.get(each["role"], vf.UserMessage)(**each) if isinstance(each, dict) else each
        for each in given or ()
    ]


def as_text(messages: Sequence[Any]) -> Chat:
    chat = []
    for message in messages:
        if message.role == "tool" or vars(message).get("tool_calls"):
            raise Refusal("A prompt has a tool call or result. Let the model call the tool.")
        if vars(message).get("reasoning_content"):
            raise Refusal("A prompt has reasoning_content. Put it in content.")
        text = message.content or ""
        if not isinstance(text, str):
            if any(part.type != "text" for part in text):
                raise Refusal("A prompt has an image. Use only text.")
            text = "\n".join(part.text for part in text)
        chat.append([message.role, text])
    return chat


class LoadedJob:
    """A loaded job: its `Env` if it has one, and the rollouts that are under way."""

    def __init__(self, taskset: Any, exported: Sequence[type]) -> None:
        self.tasks: list[Any] = []
        self.shared = taskset.toolsets(taskset.config)
        # They would be half of the cost of a trace, and nothing here changes them.
        self.alike = {"agent": vf.AgentInfo(config=vf.AgentConfig()), "timing": vf.Timing()}
        self.alike["verifiers"] = vf.Trace.model_construct().verifiers
        self.env: Any = None
        self.role, self.max_turns = "agent", None
        self._openings: list[Chat] = []
        self._agents: dict[int, RolloutAgent] = {}
        if found := [each for each in exported if issubclass(each, vf.Env)]:
            self._make_env(found, taskset)

    def _make_env(self, found: Sequence[Any], taskset: Any) -> None:
        if len(found) > 1:
            raise Refusal(f"__all__ may name one vf.Env subclass, not {len(found)}.")
        [kind] = found
        config = (concrete_type(kind, vf.EnvConfig, origin=vf.Env) or vf.EnvConfig)()
        roles = {name: each for name, each in config if isinstance(each, vf.AgentConfig)}
        if len(roles) != 1:
            raise Refusal(
                f"{kind.__name__} has {len(roles)} agents, and a job trains one. "
                "Derive it from vf.SingleAgentEnv."
            )
        [(self.role, agent)] = roles.items()
        usual, self.max_turns = vf.AgentConfig(), agent.max_turns
        for name, value in agent:
            if name != "max_turns" and value != getattr(usual, name):
                raise Refusal(f"The agent's config may set only max_turns. Remove {name}.")

        # The library's own would import the taskset again, and prepare the agent's program.
        def begin(env: Any, config: Any) -> None:
            env.config, env.taskset = config, taskset

        vf.Env.__init__ = begin
        self.env = kind(config)

    async def add(self, task: Any) -> Chat:
        """The chat with which every rollout of the task starts."""
        if not self.tasks:
            for toolset in self.shared:
                await toolset.setup()
            if self.env:
                await self.env.start()
        if self.env or self.shared or task.toolsets(task.config):
            agent = RolloutAgent(self, task)
            chat = await agent.answer(None)
            if not isinstance(chat, list):
                raise Refusal(f"The rollout of task {len(self.tasks)} ends before its first turn.")
            await agent.abandon()
        else:
            chat = as_text(opening(task.data)) if task.data.prompt else []
        if not chat:
            raise Refusal(f"Task {len(self.tasks)} has no prompt. Set `prompt` in its TaskData.")
        self.tasks.append(task)
        self._openings.append(chat)
        return chat

    async def move(self, rollout: int, task: int, reply: str | None, last: bool) -> Chat | float:
        """What the model is told next, or the reward. A reply of None ends the rollout."""
        if (agent := self._agents.pop(rollout, None)) is None:
            agent = RolloutAgent(self, self.tasks[task], self._openings[task])
        result = await agent.answer(reply, last)
        if agent.expected:
            raise Refusal(
                f"The rollouts of task {task} start with different prompts, and a group "
                "shares one. Draw what the prompt shows in load()."
            )
        if isinstance(result, list):
            self._agents[rollout] = agent
        return result


class RolloutAgent:
    """One rollout. To an `Env` it is the `vf.Agent`, and that agent's `vf.Interaction`."""

    trainable = True

    def __init__(self, job: LoadedJob, task: Any, expected: Chat | None = None) -> None:
        """The first reply is for the `expected` chat, which is cleared once the job has sent it."""
        self._job, self._task, self.expected = job, task, expected
        self.trace: Any = None
        self._tools: dict[str, Any] = {}
        self._unsent: Chat = []
        self._ended = self._over = self._closed = self._last = False
        self._reply: asyncio.Future[str | None] = asyncio.Future()
        self._running: asyncio.Future[float] | None = None

    async def answer(self, reply: str | None, last: bool = False) -> Chat | float:
        """Run the job's code until it needs another reply, or ends. After the `last`, it ends."""
        self._reply.set_result(reply)
        self._last = last
        if last:
            return await (self._running or self._play())
        self._running = self._running or asyncio.ensure_future(self._play())
        self._wanted: asyncio.Future[Any] = asyncio.Future()
        await asyncio.wait([self._wanted, self._running], return_when=asyncio.FIRST_COMPLETED)
        return self._running.result() if self._running.done() else self._wanted.result()

    async def abandon(self) -> None:
        assert self._running
        self._running.cancel()
        await asyncio.wait([self._running])

    async def _play(self) -> float:
        if env := self._job.env:
            agents = SimpleNamespace(**{self._job.role: self})
            await env.setup(agents)
            await env.run(self._task, agents)
            if not self._closed:
                raise Refusal(ONE_RUN, env.run)
            episode = vf.Episode.model_construct(task=self.trace.task, traces=[self.trace])
            await env.finalize(self._task, episode)
        else:
            await self.run(self._task)
        if not any(self.trace.rewards.values()):
            raise Refusal("The task recorded no reward. RL needs a @vf.reward that gives a number.")
        return float(self.trace.reward)

    async def run(self, task: Any) -> Any:
        async with self.interaction(task):
            await self.turn()
            self.trace.stop("agent_completed")
        return self.trace

    @contextlib.asynccontextmanager
    async def interaction(self, task: Any) -> AsyncIterator["RolloutAgent"]:
        if self.trace is not None:
            raise Refusal(ONE_RUN)
        self._played = task
        self.trace = vf.Trace(
            id=os.urandom(16).hex(),
            task=vf.TraceTask(type=type(task).__name__, data=task.data),
            state=state_cls(type(task))(),
            **self._job.alike,
        )
        await self._equip(task)
        self._tell(opening(task.data))
        if self._tools:
            has_system = self._unsent and self._unsent[0][0] == "system"
            own = [self._unsent.pop(0)[1]] if has_system else []
            self._unsent.insert(0, ["system", "\n\n".join([*own, self._offer()])])
        yield self
        await self.close()

    async def close(self) -> Any:
        if not self._closed:
            self._closed = True
            self.trace.stop("user_closed")
            await self._played.score(self.trace)
        return self.trace

    async def turn(self, message: Any = None) -> Any:
        """The model replies, and goes on for as long as it calls tools."""
        if self._over or self._closed:
            raise RuntimeError("The exchange is over. Stop once a segment is `terminated`.")
        if (message is None) != bool(self._played.data.prompt and not self.trace.num_turns):
            raise ValueError(
                "A task with a prompt opens with a bare turn(). Any other turn takes a message."
            )
        self._tell(_messages(message))
        start = len(self.trace.nodes)
        while (reply := await self._sample()) is not None:
            if not await self._hear(reply):
                break
        messages = [node.message for node in self.trace.nodes[start:]]
        self._over = not messages
        return vf.Segment(messages=messages, terminated=self._over)

    async def _sample(self) -> str | None:
        most = self._job.max_turns
        if self._ended or (most is not None and self.trace.num_turns >= most):
            self.trace.stop("max_turns")
            return None
        for stop in discover_decorated(self._played, "stop") if self.trace.num_turns else ():
            if await _awaited(stop(self.trace)):
                self.trace.stop(stop.__name__)
                return None
        if self._unsent == self.expected:
            self.expected = None
        else:
            self._reply = asyncio.Future()
            if self._last:
                self._reply.set_result(None)
            else:
                self._wanted.set_result(self._unsent)
        self._unsent = []
        if (reply := await self._reply) is None:
            self._ended = True
            self.trace.stop("max_turns")
        return reply

    def _tell(self, messages: Sequence[Any]) -> None:
        self._unsent += as_text(messages)
        for message in messages:
            self._record(message)

    def _record(self, message: Any, sampled: bool = False) -> None:
        nodes = self.trace.nodes
        parent = len(nodes) - 1 if nodes else None
        nodes.append(vf.MessageNode(parent=parent, message=message, sampled=sampled))

    async def _equip(self, task: Any) -> None:
        own = task.toolsets(task.config)
        for toolset in own:
            await toolset.setup()
            await toolset.setup_task(task.data)
        for toolset in (*self._job.shared, *own):
            if getattr(toolset.config, "url", None):
                raise Refusal(f"{type(toolset).__name__} is a remote server. Write its tools here.")
            for tool in discover_decorated(toolset, "tool"):
                parts = (toolset.server_name, tool.tool_name or tool.__name__)
                self._tools["_".join(filter(None, parts))] = tool

    def _offer(self) -> str:
        lines = [
            f"{name}{inspect.signature(tool)}: {inspect.getdoc(tool) or ''}"
            for name, tool in self._tools.items()
        ]
        return "\n".join(["Tools:", *lines, HOW_TO_CALL])

    async def _hear(self, reply: str) -> bool:
        """Record a reply and run its tool calls. False if it has none."""
        found = CALL.findall(reply) if self._tools else []
        calls = [_parse(text, f"call_{len(self.trace.nodes)}_{i}") for i, text in enumerate(found)]
        content = CALL.sub("", reply) if calls else reply
        self._record(vf.AssistantMessage(content=content, tool_calls=calls or None), sampled=True)
        results = []
        for call in calls:
            result = await self._call(call)
            self._record(vf.ToolMessage(tool_call_id=call.id, name=call.name, content=result))
            results.append(f"<tool_response>\n{result}\n</tool_response>")
        self._unsent += [["user", "\n".join(results)]] if results else []
        return bool(calls)

    async def _call(self, call: Any) -> str:
        """As in verifiers, the model is told of a tool's error, and the rollout goes on."""
        if (tool := self._tools.get(call.name)) is None:
            return f"Error: there is no tool {reprlib.repr(call.name)}, or the call is malformed."
        # What `self.state` gives outside a tool server. Rollouts never run at the same time.
        tool.__self__._inert_state = self.trace.state
        try:
            result = await _awaited(pydantic.validate_call(tool)(**json.loads(call.arguments)))
        except Exception as error:
            return f"Error: {str(error)[:200]}"
        return result if isinstance(result, str) else json.dumps(result, default=str)


def _parse(text: str, identifier: str) -> Any:
    try:
        call = json.loads(text)
        arguments = json.dumps(call.get("arguments", {}))
        return vf.ToolCall(id=identifier, name=call["name"], arguments=arguments)
    except (ValueError, KeyError, AttributeError, RecursionError):
        return vf.ToolCall(id=identifier, name="", arguments=text)


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
