"""Plays a job's tasks turn by turn, where its code is confined. It imports nothing of aitai.

verifiers runs an agent as a program that calls a model server, and each toolset as another
server. Job code has no processes and no network, so `RolloutAgent` stands in for the agent, and
tools are called directly. Tasks, traces, state, toolsets, stops and rewards are the library's own.
A part of a trace that cannot be filled in refuses the job when it is read.

Tools are offered and called in tagged JSON, so a backend only ever sees chats of plain text.
"""

import asyncio
import contextlib
import decimal
import inspect
import json
import numbers
import os
import re
import reprlib
from collections.abc import AsyncIterator, Sequence
from types import SimpleNamespace
from typing import Any, ClassVar, NoReturn

import numpy
import verifiers.v1 as vf
from verifiers.v1.harnesses.utils.compaction import truncate_tool_output
from verifiers.v1.harnesses.utils.mcp import mcp_content_to_chat_content
from verifiers.v1.state import state_cls
from verifiers.v1.trace import ModelCall
from verifiers.v1.utils.decorators import discover_decorated
from verifiers.v1.utils.generic import concrete_type

CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)
HOW_TO_CALL = 'Call one so:\n<tool_call>\n{"name": "...", "arguments": {...}}\n</tool_call>'
ONE_RUN = "An Env must run its one agent once for each task: a rollout is one chat."

Chat = list[list[str]]
Reply = list[Any]
"""Its text and then, if known, the tokens of its prompt, its own, and whether it was cut."""


class Refusal(Exception):
    """The job does something unsupported, in `culprit` if that is one of its functions."""

    def __init__(self, message: str, culprit: Any = None) -> None:
        super().__init__(message)
        self.code = getattr(inspect.unwrap(culprit), "__code__", None)


class Absent(list[Any]):
    """Stands for a value that aitai does not record, so that no reward takes it for 0 or empty."""

    def __init__(self, message: str) -> None:
        self._message = message

    def _refuse(self, *_: object) -> NoReturn:
        raise Refusal(self._message)

    def __getattr__(self, name: str) -> Any:
        return self.__getattribute__(name) if name.startswith("_") else self._refuse()

    __iter__ = __len__ = __getitem__ = __contains__ = __eq__ = __ne__ = _refuse


NO_TOKENS = dict.fromkeys(
    ["token_ids", "mask", "logprobs"],
    Absent("A trace has no token ids or log-probabilities. Use its text, or its counts of tokens."),
)
NO_CLOCK = Absent("A trace has no timing: a job's result may not depend on the clock. Remove it.")
NO_USAGE = dict.fromkeys(
    ["usage", "finish_reason"],
    Absent("This backend does not count a reply's tokens, or say if it was cut. Use its text."),
)


class CheckedTrace(vf.Trace):  # type: ignore[misc]
    """verifiers calls float() on a reward, which would let "1.0" through."""

    largest: ClassVar[float]
    scored: ClassVar[Any] = None
    """The task whose rewards are being recorded."""

    def record_reward(self, name: str, value: Any, weight: Any = 1.0) -> None:
        self.check(name, value)
        super().record_reward(name, value, weight)

    @classmethod
    def check(cls, name: str, value: Any) -> None:
        if type(value) is numpy.ndarray and not value.ndim:
            value = value[()]
        number = isinstance(value, numbers.Real | decimal.Decimal | numpy.bool_)
        if not (number and value == value and abs(value) <= cls.largest):
            raise Refusal(
                f"The reward {name} is {reprlib.repr(value)}. Return a finite number from "
                f"{-cls.largest:,.0f} to {cls.largest:,.0f}.",
                getattr(cls.scored, str(name), None),
            )


class LoadedEnv(vf.Env):  # type: ignore[misc]
    """Goes under a job's `Env`. The library's would import the taskset again, and run an agent."""

    def __init__(self, config: Any) -> None:
        self.config = config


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
        self.alike = {"timing": vf.Timing(), "verifiers": vf.Trace.model_construct().verifiers}
        vars(self.alike["timing"]).update(dict.fromkeys(["agent", "setup", "scoring"], NO_CLOCK))
        self.agent: Any = vf.AgentInfo(config=vf.AgentConfig())
        self.env: Any = None
        self.openings: list[Chat] = []
        self.totals: dict[str, float] = {}
        """Each named reward, summed over the rollouts that `scored` counts."""
        self.scored = 0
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
        [(role, agent)] = roles.items()
        usual, self.agent = vf.AgentConfig(), vf.AgentInfo(config=agent, name=role)
        for name in ("taskset", "timeout", "retries"):
            if getattr(config, name) != getattr(vf.EnvConfig(), name):
                raise Refusal(f"aitai does not honour the Env config's {name}. Remove it.")
        for name, value in agent:
            if name != "max_turns" and value != getattr(usual, name):
                raise Refusal(f"The agent's config may set only max_turns. Remove {name}.")
        self.env = type(kind.__name__, (kind, LoadedEnv), {"taskset": taskset})(config)

    async def add(self, task: Any) -> Chat:
        """The chat with which every rollout of the task starts."""
        if not self.tasks:
            for toolset in self.shared:
                await toolset.setup()
            if self.env:
                await self.env.start()
        if self.env or self.shared or task.toolsets(task.config) or task.hooks("stop"):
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
        self.openings.append(chat)
        return chat

    async def move(self, rollout: int, task: int, reply: Reply | None, last: bool) -> Chat | float:
        """What the model is told next, or the reward. A reply of None ends the rollout."""
        if (agent := self._agents.pop(rollout, None)) is None:
            agent = RolloutAgent(self, self.tasks[task], self.openings[task])
        CheckedTrace.scored = self.tasks[task]
        result = await agent.answer(reply, last)
        if agent.expected:
            raise Refusal(
                f"The rollouts of task {task} start with different prompts, and a group "
                "shares one. Draw what the prompt shows in load()."
            )
        if isinstance(result, list):
            self._agents[rollout] = agent
        else:
            self.scored += 1
            for name, reward in agent.trace.rewards.items():
                self.totals[name] = self.totals.get(name, 0.0) + (reward.value if reward else 0.0)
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
        self._pending: list[Any] = []
        """As in verifiers, a message joins the trace only when the model has answered it."""
        self._full = self._over = self._closed = self._last = False
        self._reply: asyncio.Future[Reply | None] = asyncio.Future()
        self._running: asyncio.Future[float] | None = None

    async def answer(self, reply: Reply | None, last: bool = False) -> Chat | float:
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
            agents = SimpleNamespace(**{self._job.agent.name: self})
            await env.setup(agents)
            if not self.trainable:
                raise Refusal("The Env's one agent must be trainable.", env.setup)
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
        self.trace = CheckedTrace(
            id=os.urandom(16).hex(),
            task=vf.TraceTask(
                type=type(task).__name__, data=task.data, key=task.key, hash=task.hash
            ),
            state=state_cls(type(task))(),
            agent=self._job.agent,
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
            self.trace.ok = True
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
        start = len(self.trace.nodes) + len(self._pending)
        while (reply := await self._sample()) is not None:
            if not await self._hear(reply):
                break
        messages = [node.message for node in self.trace.nodes[start:]]
        self._over = not messages
        return vf.Segment(messages=messages, terminated=self._over)

    async def _sample(self) -> Reply | None:
        most, trace = self._job.agent.config.max_turns, self.trace
        is_spent = self._last and trace.num_turns
        if not self._full and (is_spent or (most is not None and trace.num_turns >= most)):
            trace.stop("max_turns")
        for stop in self._played.hooks("stop"):
            if not (trace.stop_condition or self._full) and await _awaited(stop(trace)):
                trace.stop(stop.__name__)
        if trace.stop_condition or self._full:
            return None
        if self._unsent == self.expected:
            self.expected = None
        elif self._last:
            return None
        else:
            self._reply = asyncio.Future()
            self._wanted.set_result(self._unsent)
        self._unsent = []
        self._full = (reply := await self._reply) is None
        return reply

    def _tell(self, messages: Sequence[Any]) -> None:
        self._unsent += as_text(messages)
        self._pending += messages

    def _record(self, reply: Reply, message: Any) -> None:
        nodes, call = self.trace.nodes, ModelCall.model_construct(time=NO_CLOCK, **NO_USAGE)
        for each in (*self._pending, message):
            parent, tools = (len(nodes) - 1, []) if nodes else (None, self.trace.tools)
            node = vf.MessageNode(parent=parent, message=each, sampled=each is message, tools=tools)
            vars(node).update(NO_TOKENS)
            nodes.append(node)
        self._pending, call.node = [], len(nodes) - 1
        if len(reply) > 1:
            call.usage = vf.Usage(prompt_tokens=reply[1], completion_tokens=reply[2])
            ended = "tool_calls" if message.tool_calls else "stop"
            call.finish_reason = "length" if reply[3] else ended
        self.trace.calls.append(call)

    async def _equip(self, task: Any) -> None:
        own = task.toolsets(task.config)
        for toolset in own:
            await toolset.setup()
            await toolset.setup_task(task.data)
        for toolset in (*self._job.shared, *own):
            if getattr(toolset.config, "url", None):
                raise Refusal(f"{type(toolset).__name__} is a remote server. Write its tools here.")
            if type(toolset).register is not vf.Toolset.register:
                raise Refusal("Mark each tool @vf.tool, and remove `register`.", toolset.register)
            for method in discover_decorated(toolset, "tool"):
                parts = (toolset.server_name, method.tool_name or method.__name__)
                if (name := "_".join(filter(None, parts))) in self._tools:
                    raise Refusal(f"Two tools are named {name}. Rename one.", method)
                self._tools[name], tool = (toolset, method), _as_served(method)
                about = {"description": tool.description, "parameters": tool.parameters}
                self.trace.tools.append(vf.Tool(name=name, **about))

    def _offer(self) -> str:
        lines = [
            f"{name}{inspect.signature(method)}: {inspect.getdoc(method) or ''}"
            for name, (_, method) in self._tools.items()
        ]
        return "\n".join(["Tools:", *lines, HOW_TO_CALL])

    async def _hear(self, reply: Reply) -> bool:
        """Record a reply and run its tool calls. False if it has none."""
        found = CALL.findall(reply[0]) if self._tools else []
        calls = [_parse(text, f"call_{len(self.trace.nodes)}_{i}") for i, text in enumerate(found)]
        content = CALL.sub("", reply[0]) if calls else reply[0]
        self._record(reply, vf.AssistantMessage(content=content, tool_calls=calls or None))
        results = []
        for call in calls:
            result = truncate_tool_output(await self._call(call))
            self._pending += [vf.ToolMessage(tool_call_id=call.id, name=call.name, content=result)]
            results.append(f"<tool_response>\n{result}\n</tool_response>")
        self._unsent += [["user", "\n".join(results)]] if results else []
        return bool(calls)

    async def _call(self, call: Any) -> str:
        """As in verifiers, the model is told of a tool's error, and the rollout goes on."""
        try:
            arguments = json.loads(call.arguments or "{}")
        except (ValueError, RecursionError):
            arguments = None
        if not isinstance(arguments, dict):
            return "error: the call is malformed. Give its arguments as a JSON object."
        if call.name not in self._tools:
            return f"error: unknown tool {call.name!r}"
        toolset, method = self._tools[call.name]

        # A tool server works on a copy of the state, and sends it back unless the call raised.
        async def pull() -> Any:
            return toolset._state_cls.model_validate_json(self.trace.state.model_dump_json())

        async def push(before: bytes) -> None:
            if (after := toolset._state_adapter.dump_json(toolset.state)) != before:
                self.trace.state = type(self.trace.state).model_validate_json(after)

        toolset._pull_state, toolset._push_state = pull, push
        tool = _as_served(method).model_copy(update={"fn": toolset._with_state(method)})
        try:
            result = await tool.run(arguments, None, convert_result=True)
        except Exception as error:
            return str(error)
        if not isinstance(text := mcp_content_to_chat_content(result.content), str):
            raise Refusal(f"The tool {call.name} gave an image. Give only text.", method)
        return text


_served: dict[Any, Any] = {}


def _as_served(method: Any) -> Any:
    """The tool as verifiers' MCP server has it. It takes milliseconds to make, so it is kept."""
    from mcp.server.mcpserver.tools import Tool

    if (key := getattr(method, "__func__", method)) not in _served:
        tool = Tool.from_function(method, method.tool_name, None, (method.__doc__ or "").strip())
        _served[key] = tool.model_copy(update={"is_async": True})
    return _served[key]


def _parse(text: str, identifier: str) -> Any:
    try:
        call = json.loads(text)
        given = call.get("arguments", {})
        arguments = given if isinstance(given, str) else json.dumps(given)
        return vf.ToolCall(id=identifier, name=call["name"], arguments=arguments)
    except (ValueError, KeyError, AttributeError, RecursionError):
        return vf.ToolCall(id=identifier, name="", arguments=text)


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
