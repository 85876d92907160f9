"""An OpenAI-compatible server on this machine, whose agent writes a small job, then submits it."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.plugins import Echo

USAGE = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1010}


def completion(*calls, content=None, usage=USAGE):
    made = [
        {"id": f"c{i}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for i, (name, arguments) in enumerate(calls)
    ]
    message = {"role": "assistant", "content": content, "tool_calls": made or None}
    return {"choices": [{"index": 0, "message": message}], "usage": usage}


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


def history_fault(messages):
    """What real servers refuse: calls with no replies, replies to nothing, broken arguments."""
    owed = []
    for message in messages:
        if message["role"] == "tool" and message["tool_call_id"] in owed:
            owed.remove(message["tool_call_id"])
        elif owed or message["role"] == "tool":
            return "Each tool call needs one reply."
        for call in message.get("tool_calls", ()):
            owed.append(call["id"])
            try:
                json.loads(call["function"]["arguments"])
            except ValueError:
                return "Arguments must be JSON."
    return None


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer({"data": [{"id": each} for each in self.server.models]})

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append(body)
        server.times.append(time.monotonic())
        if self.path != "/v1/chat/completions":
            self.answer((404, "No such path."))
        elif fault := history_fault(body["messages"]):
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
        self.script, self.requests, self.times = [], [], []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
