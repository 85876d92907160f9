"""Conversations and replies in the form of the chat completions API."""

import json
from typing import Any

from aitai import Message, Tool, ToolCall, TurnRequest


def messages(request: TurnRequest) -> list[Any]:
    """The agent's own turns go back as they came: some servers sign their reasoning in them."""
    earlier, sent = iter(request.earlier), []
    for message in request.messages:
        if message.role == "assistant":
            sent.append(json.loads(next(earlier).note))
        else:
            call = {"tool_call_id": message.tool_call_id} if message.role == "tool" else {}
            sent.append({"role": message.role, "content": message.content, **call})
    return sent


def tool(offered: Tool) -> dict[str, Any]:
    named = {"name": offered.name, "description": offered.description}
    return {"type": "function", "function": {**named, "parameters": dict(offered.parameters)}}


def reply(raw: dict[str, Any], turn: int) -> tuple[Message, str]:
    """The message, and the JSON with which to repeat it to the server."""
    content = raw.get("content") or ""
    if isinstance(content, list):
        content = "".join(part.get("text", "") for part in content)
    calls, repeated = [], []
    for number, call in enumerate(raw.get("tool_calls") or ()):
        name, arguments = call["function"].get("name") or "", call["function"].get("arguments")
        text = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
        calls.append(ToolCall(str(name), text, str(call.get("id") or f"call{turn:03}{number:02}")))
        function = {"name": name or "unnamed", "arguments": text if _is_object(text) else "{}"}
        repeated.append(call | {"id": calls[-1].id, "type": "function", "function": function})
    again = {key: value for key, value in raw.items() if value and key != "tool_calls"}
    again |= {"role": "assistant", "content": content or (None if calls else "(nothing)")}
    again |= {"tool_calls": repeated} if calls else {}
    return Message("assistant", str(content), tuple(calls)), json.dumps(again)


def _is_object(text: str) -> bool:
    """Servers refuse a history with arguments that do not parse, though their model wrote them."""
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False
