"""Passes the bridge's requests for prompts and rewards on to the orchestrator."""

import asyncio
import json
import random
import re
import shutil
from collections.abc import Callable
from pathlib import Path

import jinja2

from . import config
from .models import Model
from .protocol import Chat, Fault, Spec

MAX_FAILED_ROLLOUTS = 64
DIVERGED = "Training diverged: the model's outputs are not finite. Lower trainer.optim.lr."


class Relay:
    """One job's link from the bridge to the orchestrator. It keeps each chat within `seq_len`.

    prime-rl drops a failed rollout and goes on, so the first fault is kept in `fault`.
    """

    def __init__(
        self,
        say: Callable[..., None],
        tasks: int,
        model: Model,
        spec: Spec,
        lead_in: str,
        seed: int,
    ) -> None:
        self._say, self._model, self._lead_in = say, model, lead_in
        self._room = min(spec.seq_len, model.context)
        # prime-rl's own shuffle has a fixed seed.
        self._order = random.Random(seed).sample(range(tasks), tasks)
        self._waiting: dict[str, asyncio.Future[Chat | float | None]] = {}
        self._checked: set[int] = set()
        self._failures = 0
        self.asked = False
        self.fault: Fault | None = None

    async def listen(self, folder: Path) -> asyncio.Server:
        """Lay the bridge into `folder`, and serve it."""
        shutil.copy(Path(__file__).with_name("bridge.py"), folder / f"{config.BRIDGE}.py")
        (folder / "count").write_text(str(len(self._order)))
        return await asyncio.start_unix_server(
            self._answer, folder / "socket", limit=2**24, backlog=4096
        )

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            answer: object = None
            match json.loads(await reader.readline() or "{}"):
                case {"rollout": str(rollout), "task": int(task)}:
                    answer = await self._begin(rollout, self._order[task])
                case {"rollout": str(rollout), "reply": str(reply)}:
                    answer = await self._continue(rollout, reply)
                case {"failure": str(cause)}:
                    self._count_failure(cause)
            writer.write(json.dumps(answer).encode() + b"\n")
        except Fault as fault:
            self.fault = self.fault or fault
        finally:
            writer.close()

    def hear(self, rollout: str, result: Chat | float | None) -> None:
        if waiting := self._waiting.pop(rollout, None):
            waiting.set_result(result)

    def close(self) -> None:
        """Say no more, so that nothing of this job is taken for the next one's."""
        self._say = lambda **_: None
        for rollout in list(self._waiting):
            self.hear(rollout, None)

    async def _ask(self, rollout: str, **message: object) -> Chat | float:
        self.asked, self._waiting[rollout] = True, asyncio.Future()
        self._say(rollout=rollout, **message)
        if (result := await self._waiting[rollout]) is None:
            raise Fault("job", "The job's code failed.")
        return result

    async def _begin(self, rollout: str, task: int) -> Chat | float:
        chat = await self._ask(rollout, task=task)
        if task not in self._checked and isinstance(chat, list):
            if (length := self._length(chat)) >= self._room:
                raise Fault(
                    "job",
                    f"The prompt of task {task} takes {length} tokens, and a prompt and its reply "
                    f"must fit in {self._room}. Raise seq_len or shorten the prompts.",
                    "job.toml",
                )
            self._checked.add(task)
        return chat

    async def _continue(self, rollout: str, reply: str) -> Chat | float:
        result = await self._ask(rollout, reply=reply)
        while isinstance(result, list) and self._length(result) >= self._room:
            result = await self._ask(rollout, reply=None)
        return result

    def _length(self, chat: Chat) -> int:
        try:
            return len(self._model.encode(chat, self._lead_in))
        except jinja2.TemplateError as error:
            message = f"The model's chat template refuses a prompt: {error}"
            raise Fault("job", message, "taskset.py") from error

    def _count_failure(self, cause: str) -> None:
        self._failures += 1
        if self._failures >= MAX_FAILED_ROLLOUTS:
            if re.search(r"must be finite|sampling evidence|not JSON compliant|\bnan\b", cause):
                raise Fault("job", DIVERGED, "job.toml")
            raise Fault("machine", f"{self._failures} rollouts failed. The last one said: {cause}")
