"""The chat completions API, which nearly every server has."""

from collections.abc import Mapping
from typing import Any

from aitai import Message, ToolCall, TurnRequest
from aitai_endpoint import wire
from aitai_endpoint.wire import Json, Reply

UNFINISHED = ("error", "abort", "filter", "insufficient", "malformed")
"""Words in the `finish_reason` of a turn that the server broke off. Each has its own."""


class ChatCompletions:
    path = "chat/completions"
    limit_field = "max_tokens"
    fewest_tokens = 1

    def body(self, request: TurnRequest, extra: Mapping[str, Any]) -> Json:
        tools = [{"type": "function", "function": wire.function(each)} for each in request.tools]
        return {**extra, "messages": wire.history(request, _tool_reply), "tools": tools}

    def read(self, answer: Json, turn: int) -> Reply:
        if answer.get("error"):
            return Reply(fault=str(answer["error"]))
        choice, usage = answer["choices"][0], answer.get("usage") or {}
        read, wrote = (int(usage.get(f"{each}_tokens") or 0) for each in ("prompt", "completion"))
        if read:
            # Some servers count reasoning only in the total, and bill it as output.
            wrote = max(wrote, int(usage.get("total_tokens") or 0) - read)
        finish = str(choice.get("finish_reason")).lower()
        if choice.get("error") or any(word in finish for word in UNFINISHED):
            fault = {key: value for key, value in choice.items() if key != "message"}
            return Reply(input_tokens=read, output_tokens=wrote, fault=str(fault))
        raw = choice["message"]
        text = raw.get("content") or ""
        if isinstance(text, list):
            text = "".join(part.get("text", "") for part in text)
        calls, repeated = [], []
        for number, each in enumerate(raw.get("tool_calls") or ()):
            calls.append(wire.read_call(each["function"], each.get("id"), turn, number))
            repeated.append(each | _call(calls[-1]))
        again = {key: value for key, value in raw.items() if value and key != "tool_calls"}
        again |= {"role": "assistant", "content": text or (None if calls else "(nothing)")}
        return Reply(
            text=str(text),
            calls=tuple(calls),
            items=[again | ({"tool_calls": repeated} if calls else {})],
            input_tokens=read,
            output_tokens=wrote,
            cut=finish == "length",
        )

    def items(self, call: ToolCall) -> list[Json]:
        return [{"role": "assistant", "content": None, "tool_calls": [_call(call)]}]


def _call(call: ToolCall) -> Json:
    return {"id": call.id, "type": "function", "function": wire.repeat_call(call)}


def _tool_reply(message: Message) -> Json:
    return {"role": "tool", "tool_call_id": message.tool_call_id, "content": message.content}
