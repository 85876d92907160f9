"""OpenAI's Responses API, the only one on which its newest models both reason and call tools."""

from collections.abc import Mapping
from typing import Any

from aitai import Message, ToolCall, TurnRequest
from aitai_endpoint import wire
from aitai_endpoint.wire import Json, Reply


class Responses:
    path = "responses"
    limit_field = "max_output_tokens"
    fewest_tokens = 16

    def body(self, request: TurnRequest, extra: Mapping[str, Any]) -> Json:
        # The server keeps nothing, so the model's reasoning travels with each request.
        body: Json = {"store": False, "include": ["reasoning.encrypted_content"], **extra}
        if effort := body.pop("reasoning_effort", None):
            body["reasoning"] = {"effort": effort, **body.get("reasoning", {})}
        # A strict tool may have no optional argument.
        tools = [{"type": "function", "strict": False, **wire.function(t)} for t in request.tools]
        return body | {"input": wire.history(request, _tool_reply), "tools": tools}

    def read(self, answer: Json, turn: int) -> Reply:
        usage = answer.get("usage") or {}
        read, wrote = (int(usage.get(f"{each}_tokens") or 0) for each in ("input", "output"))
        status, details = answer.get("status") or "completed", answer.get("incomplete_details")
        cut = status == "incomplete" and (details or {}).get("reason") != "content_filter"
        if answer.get("error") or not (cut or status == "completed"):
            fault = answer.get("error") or details or status
            return Reply(input_tokens=read, output_tokens=wrote, fault=str(fault))
        texts, calls, items = [], [], []
        for number, item in enumerate(answer["output"]):
            if item["type"] == "function_call":
                calls.append(wire.read_call(item, item.get("call_id"), turn, number))
                item = item | self.items(calls[-1])[0]
            elif item["type"] == "message":
                texts += [part.get("text") or part.get("refusal", "") for part in item["content"]]
            items.append({key: value for key, value in item.items() if value is not None})
        # The server refuses reasoning that is sent back without what it led to.
        while items and items[-1]["type"] == "reasoning":
            items.pop()
        return Reply(
            text="".join(texts),
            calls=tuple(calls),
            items=items,
            input_tokens=read,
            output_tokens=wrote,
            cut=cut,
        )

    def items(self, call: ToolCall) -> list[Json]:
        return [{"type": "function_call", "call_id": call.id, **wire.repeat_call(call)}]


def _tool_reply(message: Message) -> Json:
    call = message.tool_call_id
    return {"type": "function_call_output", "call_id": call, "output": message.content}
