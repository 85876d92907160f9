"""A sandbox that runs nothing, and answers as the worker of a valid job would."""

import asyncio
import contextlib
import json


class InstantWorker:
    returncode = None

    def __init__(self):
        self.stdin, self.stdout, self.stderr = self, asyncio.StreamReader(), asyncio.StreamReader()
        self._send("ready")

    def _send(self, result):
        data = json.dumps({"result": result}).encode()
        self.stdout.feed_data(len(data).to_bytes(4) + data)

    def write(self, frame):
        name, arguments = json.loads(frame[4:])
        results = {"load": [[["user", "Hi"]]], "score": [0.0] * len(arguments.get("moves", ()))}
        self._send((results | {"completions": ["Hello"]}).get(name, []))


class InstantSandbox:
    @contextlib.asynccontextmanager
    async def start(self, program, folder, limits):
        yield InstantWorker()
