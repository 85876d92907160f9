"""Passes an outside agent's tool calls into an episode, and the replies back out.

The episode asks its policy for a turn, and an MCP client asks its server for a reply. The relay
makes each wait for the other, so the episode's own code serves the client.
"""

import asyncio
import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from aitai import Message, ToolCall, Turn, TurnRequest

Edits = Mapping[str, str | None]

BYTES_A_TOKEN = 4
RECALLED_CHARACTERS = 300
COUNTING = (
    "Each call of a tool other than get_task takes one turn, and one token for every "
    f"{BYTES_A_TOKEN} bytes of its arguments. Your own thinking is not counted."
)


class Reply(NamedTuple):
    text: str
    is_error: bool = False


def failure(text: str) -> Reply:
    return Reply(f"Error: {text}", is_error=True)


def call(name: str, arguments: Mapping[str, Any] | None = None) -> ToolCall:
    return ToolCall(name, json.dumps(arguments or {}, ensure_ascii=False))


def turn(calls: Sequence[ToolCall], text: str = "", edits: Edits | None = None) -> Turn:
    """With no calls, the turn ends the episode, and `text` is the reason."""
    size = sum(len(each.arguments.encode(errors="replace")) for each in calls)
    message = Message("assistant", text, tuple(calls))
    return Turn(message, (), (), (), length=math.ceil(size / BYTES_A_TOKEN), edits=edits or {})


def brief(request: TurnRequest) -> str:
    return "\n\n".join([*(each.content for each in request.messages[:2]), COUNTING])


class Relay:
    def __init__(self, on_cancel: Callable[[], None] = lambda: None) -> None:
        """`on_cancel` is called when the client gives up on the call that is being run."""
        self.on_cancel = on_cancel
        self.wanted = asyncio.Event()
        """Set by the client's first call."""
        self._request: TurnRequest | None = None
        self._known = asyncio.Event()
        self._waiting: asyncio.Queue[tuple[ToolCall, asyncio.Future[Reply]]] = asyncio.Queue()
        self._running: asyncio.Future[Reply] | None = None
        self._ending: Reply | None = None

    async def task(self) -> Reply:
        """The brief, and for a client that comes back, what it has done so far."""
        self.wanted.set()
        await self._known.wait()
        if self._ending or not self._request:
            return self._ending or Reply("")
        messages, lines = self._request.messages[2:], []
        calls = [each for message in messages for each in message.tool_calls]
        replies = [each.content for each in messages if each.role == "tool"]
        for made, reply in zip(calls, replies, strict=True):
            lines.append(f"- {made.name}: {reply[:RECALLED_CHARACTERS]}")
        heading = ["", "Your calls so far, with the start of each reply:"] if lines else []
        return Reply("\n".join([brief(self._request), *heading, *lines]))

    async def call(self, made: ToolCall) -> Reply:
        self.wanted.set()
        if self._ending:
            return failure(f"the episode is over. {self._ending.text}")
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._waiting.put_nowait((made, reply))
        try:
            return await reply
        except asyncio.CancelledError:
            if reply is self._running:
                self.on_cancel()
            raise

    async def next_call(self, request: TurnRequest) -> ToolCall:
        """Answer the last call with what the episode said to it, and wait for another."""
        self._request = request
        self._known.set()
        self.answer(_reply(request.messages))
        while not self._running or self._running.done():
            made, self._running = await self._waiting.get()
        return made

    def end(self, messages: Sequence[Message], ending: Reply) -> None:
        """Answer the last call, and tell it and every later one how the episode ended."""
        self._ending = ending
        self._known.set()
        last = _reply(messages)
        text = "\n".join(filter(None, [last.text, ending.text]))
        self.answer(Reply(text, last.is_error or ending.is_error))
        while not self._waiting.empty():
            _, self._running = self._waiting.get_nowait()
            self.answer(failure(f"the episode is over. {ending.text}"))

    def answer(self, reply: Reply) -> None:
        """Answer the call that `next_call` last gave, unless it has had its answer."""
        if self._running and not self._running.done():
            self._running.set_result(reply)
        self._running = None


def _reply(messages: Sequence[Message]) -> Reply:
    if messages and messages[-1].role == "tool":
        return Reply(messages[-1].content, messages[-1].is_error)
    return Reply("")
