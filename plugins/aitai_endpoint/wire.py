"""What the two APIs have in common: a server's reply, and how a turn is sent back to it."""

import json
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import attrs

from aitai import Message, Tool, ToolCall, TurnRequest

Json = dict[str, Any]


@attrs.frozen(kw_only=True)
class Reply:
    """One turn of the agent, as a server gave it."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    items: list[Json] = attrs.Factory(list)
    """The turn in the form in which it goes back to the server."""
    input_tokens: int = 0
    output_tokens: int = 0
    """Either count is 0 where the server gives none."""
    cut: bool = False
    """Whether the limit on its tokens ended it."""
    fault: str = ""
    """What the server said, if it answered 200 and still did not finish the turn."""


class Api(Protocol):
    """The form of one API's requests and replies."""

    path: str
    limit_field: str
    fewest_tokens: int
    """The lowest limit on a reply that the API takes."""

    def body(self, request: TurnRequest, extra: Mapping[str, Any]) -> Json: ...

    def read(self, answer: Json, turn: int) -> Reply:
        """Raises `LookupError`, `TypeError` and the like for JSON of another shape."""

    def items(self, call: ToolCall) -> list[Json]:
        """A turn that is only this call."""


def history(request: TurnRequest, tool_reply: Callable[[Message], Json]) -> list[Json]:
    """The agent's own turns go back as they came: some servers sign their reasoning in them."""
    earlier, sent = iter(request.earlier), []
    for message in request.messages:
        if message.role == "assistant":
            sent += json.loads(next(earlier).note)
        elif message.role == "tool":
            sent.append(tool_reply(message))
        else:
            sent.append({"role": message.role, "content": message.content})
    return sent


def function(tool: Tool) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": {**tool.parameters}}


def read_call(raw: Json, id: object, turn: int, number: int) -> ToolCall:
    """Some servers give no id. Some give the arguments as an object, or encode them twice."""
    arguments = raw.get("arguments")
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
    if isinstance(inner := parse(text), str):
        text = inner
    return ToolCall(str(raw.get("name") or ""), text, str(id or f"call{turn:03}{number:02}"))


def repeat_call(call: ToolCall) -> Json:
    """Servers refuse a history with arguments that do not parse, though their model wrote them."""
    parses = isinstance(parse(call.arguments), dict)
    return {"name": call.name or "unnamed", "arguments": call.arguments if parses else "{}"}


def parse(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
