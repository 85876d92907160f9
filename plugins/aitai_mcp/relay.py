"""Passes an outside agent's tool calls into an episode, and the replies back out.

The episode asks its policy for a turn, and an MCP client asks its server for a reply. The relay
makes each wait for the other, so the episode's own code serves the client.
"""

import asyncio
import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from aitai import Message, ToolCall, Turn, TurnRequest

Edits = Mapping[str, str | None]

BYTES_A_TOKEN = 4
RECALLED_CHARACTERS = 300
COUNTING = (
    "Each call of a tool other than get_task takes one turn, and one token for every "
    f"{BYTES_A_TOKEN} bytes of its arguments. Your own thinking is not counted."
)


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
        self._waiting: asyncio.Queue[tuple[ToolCall, asyncio.Future[str]]] = asyncio.Queue()
        self._running: asyncio.Future[str] | None = None
        self._ending: str | None = None

    async def task(self) -> str:
        """The brief, and for a client that comes back, what it has done so far."""
        self.wanted.set()
        await self._known.wait()
        if self._ending or not self._request:
            return self._ending or ""
        messages, lines = self._request.messages[2:], []
        calls = [each for message in messages for each in message.tool_calls]
        replies = [each.content for each in messages if each.role == "tool"]
        for made, reply in zip(calls, replies, strict=True):
            lines.append(f"- {made.name}: {reply[:RECALLED_CHARACTERS]}")
        heading = ["", "Your calls so far, with the start of each reply:"] if lines else []
        return "\n".join([brief(self._request), *heading, *lines])

    async def call(self, made: ToolCall) -> str:
        self.wanted.set()
        if self._ending:
            return f"Error: the episode is over. {self._ending}"
        reply: asyncio.Future[str] = asyncio.get_running_loop().create_future()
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

    def end(self, messages: Sequence[Message], ending: str) -> None:
        """Answer the last call, and tell it and every later one how the episode ended."""
        self._ending = ending
        self._known.set()
        self.answer("\n".join(filter(None, [_reply(messages), ending])))
        while not self._waiting.empty():
            _, self._running = self._waiting.get_nowait()
            self.answer(f"Error: the episode is over. {ending}")

    def answer(self, text: str) -> None:
        """Answer the call that `next_call` last gave, unless it has had its answer."""
        if self._running and not self._running.done():
            self._running.set_result(text)
        self._running = None


def _reply(messages: Sequence[Message]) -> str:
    return messages[-1].content if messages and messages[-1].role == "tool" else ""
