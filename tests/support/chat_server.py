"""An OpenAI-compatible server on this machine, whose agent writes a small job, then submits it.

It has chat completions and the Responses API. Every request is checked against the types of
OpenAI's SDK, and so is every reply that `completion` or `response` makes.
"""

import functools
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pydantic
from openai.types import chat, responses
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

from support.plugins import Echo

USAGE = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1010}
REQUESTS = {
    "/v1/chat/completions": CompletionCreateParamsNonStreaming,
    "/v1/responses": ResponseCreateParamsNonStreaming,
}


def completion(*calls, content=None, usage=USAGE, finish="stop"):
    made = [
        {"id": f"c{i}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for i, (name, arguments) in enumerate(calls)
    ]
    message = {"role": "assistant", "content": content, "tool_calls": made or None}
    reply = {"id": "r", "object": "chat.completion", "created": 0, "model": "writer"}
    reply |= {"choices": [{"index": 0, "message": message, "finish_reason": finish}]}
    chat.ChatCompletion.model_validate(reply := reply | {"usage": usage})
    return reply


def response(*calls, content=None, **fields):
    """A reply of the Responses API, which starts with reasoning."""
    output = [{"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "sealed"}]
    if content:
        part = {"type": "output_text", "text": content, "annotations": []}
        message = {"type": "message", "id": "msg", "role": "assistant", "status": "completed"}
        output.append(message | {"content": [part]})
    output += [
        {"type": "function_call", "call_id": f"c{i}", "name": name, "arguments": arguments}
        for i, (name, arguments) in enumerate(calls)
    ]
    usage = {"input_tokens": 1000, "output_tokens": 10, "total_tokens": 1010}
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 4}
    reply = {"id": "r", "object": "response", "created_at": 0, "model": "writer", "tools": []}
    reply |= {"parallel_tool_calls": True, "tool_choice": "auto", "status": "completed"}
    responses.Response.model_validate(reply := reply | {"output": output, "usage": usage} | fields)
    return reply


def write_then_submit(body):
    if body["messages"][-1]["role"] == "tool":
        return completion(("submit", "{}"))
    files = Echo().reference_job(Echo().task(0, "small"))
    return completion(
        *(("write_file", json.dumps({"path": k, "content": v})) for k, v in files.items())
    )


def research(body):
    turns = sum(message["role"] == "assistant" for message in body["messages"])
    if turns in (1, 2):
        return completion(("run_experiment", "{}"))
    return completion(("submit", '{"experiment": 1}')) if turns else write_then_submit(body)


@functools.cache
def adapter(path):
    return pydantic.TypeAdapter(REQUESTS[path])


def exhaust(value):
    """pydantic checks the members of an `Iterable` only as they are read."""
    if not isinstance(value, str) and hasattr(value, "__iter__"):
        for each in value.values() if isinstance(value, dict) else value:
            exhaust(each)


def request_fault(path, body):
    try:
        exhaust(checked := adapter(path).validate_python(body))
    except pydantic.ValidationError as error:
        return str(error)
    if unknown := body.keys() - checked.keys():
        return f"Unknown parameters: {unknown}"
    if body.get("max_output_tokens", 16) < 16:
        return "max_output_tokens must be at least 16."
    return history_fault(body.get("messages") or body["input"])


def history_fault(items):
    """What real servers refuse: calls with no replies, replies to nothing, broken arguments."""
    owed = []
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type")
        calls = {each["id"]: each["function"] for each in item.get("tool_calls", ())}
        calls |= {item["call_id"]: item} if kind == "function_call" else {}
        if kind == "reasoning" and following.get("type") not in ("message", "function_call"):
            return "Reasoning came without its following item."
        if item.get("role") == "tool" or kind == "function_call_output":
            if (answered := item.get("tool_call_id") or item["call_id"]) not in owed:
                return "This reply has no call."
            owed.remove(answered)
        elif owed and kind != "function_call":
            return "Each tool call needs one reply."
        for name, function in calls.items():
            owed.append(name)
            try:
                json.loads(function["arguments"])
            except ValueError:
                return "Arguments must be JSON."
    return None


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        models = {"data": [{"id": each} for each in self.server.models]}
        pages = {"/v1/models": models} | self.server.pages
        self.answer(pages.get(self.path.partition("?")[0], (404, "No such path.")))

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append(body)
        server.times.append(time.monotonic())
        if self.path not in REQUESTS:
            self.answer((404, "No such path."))
        elif fault := request_fault(self.path, body):
            self.answer((400, fault))
        else:
            self.answer(server.script.pop(0) if server.script else server.agent(body))

    def answer(self, reply):
        given = self.headers.get("Authorization")
        if given != (self.server.key and f"Bearer {self.server.key}"):
            reply = 401, f"Incorrect key: {given}"
        if reply is None:
            return
        status, data, *headers = reply if isinstance(reply, tuple) else (200, json.dumps(reply))
        self.send_response(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data.encode())

    def log_message(self, *_):
        pass


class ChatServer(ThreadingHTTPServer):
    """`script` goes before `agent`: completions, (status, text, *headers), or None to hang up."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.key, self.models, self.agent = None, ["writer"], write_then_submit
        self.script, self.requests, self.times, self.pages = [], [], [], {}
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
