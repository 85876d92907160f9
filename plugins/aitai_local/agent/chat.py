"""Tool calls as text, in the tagged JSON form that Qwen and many other models are trained on.

Tools and their replies go in system and user messages, so any chat template can carry them.
"""

import json
from collections.abc import Mapping

from aitai import Message, ToolCall, TurnRequest
from aitai_local.model.forward import Tokens
from aitai_local.model.models import Model

OPEN, CLOSE = "<tool_call>", "</tool_call>"
_JSON = json.JSONDecoder(strict=False)


def format_call(name: str, arguments: Mapping[str, object]) -> str:
    return f"{OPEN}\n{json.dumps({'name': name, 'arguments': arguments})}\n{CLOSE}"


def format_reply(message: Message) -> str:
    """What `parse` reads as this message."""
    calls = [format_call(call.name, json.loads(call.arguments)) for call in message.tool_calls]
    return "\n".join(filter(None, [message.content, *calls]))


def parse(text: str) -> Message:
    """Never fails: a call that cannot be read is kept with no name, for the agent to be told."""
    prose: list[str] = []
    calls: list[ToolCall] = []
    while True:
        before, found, text = text.partition(OPEN)
        prose.append(before)
        if not found:
            return Message("assistant", "".join(prose).strip(), tuple(calls))
        try:
            # Read the JSON first, since a file's content may itself hold the closing tag.
            call, end = _JSON.raw_decode(text := text.lstrip())
            name, arguments = call["name"], call.get("arguments", {})
            if not isinstance(name, str) or not text[end:].lstrip().startswith(CLOSE):
                raise ValueError
            as_text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            calls.append(ToolCall(name, as_text))
            text = text[end:].partition(CLOSE)[2]
        except (ValueError, KeyError, TypeError, RecursionError):
            raw, _, text = text.partition(CLOSE)
            calls.append(ToolCall("", raw))


def prompt(model: Model, request: TurnRequest) -> Tokens:
    """The conversation's tokens. Earlier turns keep their own, where the template allows."""
    turns, messages = iter(request.earlier), []
    for message in request.messages:
        if message.role == "system":
            messages.append(Message("system", f"{message.content}\n\n{_tools(request)}"))
        elif message.role == "assistant":
            messages.append(Message("assistant", model.decode(next(turns).tokens)))
        elif message.role == "user":
            messages.append(message)
        else:
            reply = f"<tool_response>\n{message.content}\n</tool_response>"
            if messages[-1].role == "user":
                reply = f"{messages.pop().content}\n{reply}"
            messages.append(Message("user", reply))
    text = model.render(messages)
    so_far = (
        request.earlier[-1].prompt_tokens + request.earlier[-1].tokens if request.earlier else ()
    )
    start = model.decode(so_far, keep_stop=True)
    return (
        so_far + model.encode(text[len(start) :]) if text.startswith(start) else model.encode(text)
    )


def _tools(request: TurnRequest) -> str:
    lines = [
        f"{tool.name}({', '.join(tool.parameters['properties'])}): {tool.description}"
        for tool in request.tools
    ]
    return "\n".join(
        ["Tools:", *lines, "Call one so:", format_call("read_file", {"path": "job.toml"})]
    )
