"""Answers the bridge, from the confined process that runs the job's code."""

import asyncio
import collections
import json
import random
import re
import shutil
from pathlib import Path

import jinja2

from . import config
from .jobcode import Chat, JobCode
from .models import Model
from .protocol import Fault, Spec

MAX_FAILED_ROLLOUTS = 64
DIVERGED = "Training diverged: the model's outputs are not finite. Lower trainer.optim.lr."


class Relay:
    """prime-rl drops a failed rollout and goes on, so faults are kept here.

    The bridge sends a rollout's name, its task and its newest reply. It gets the chat to go on
    from, or at the end the reward.
    """

    def __init__(
        self,
        code: JobCode,
        chats: list[Chat],
        model: Model,
        spec: Spec,
        lead_in: str,
        turns: int,
        seed: int,
    ) -> None:
        self._code, self._chats, self._model, self._lead_in = code, chats, model, lead_in
        self._room, self._turns = min(spec.seq_len, model.context), turns
        # prime-rl's own shuffle has a fixed seed.
        self._order = random.Random(seed).sample(range(len(chats)), len(chats))
        self._under_way: dict[str, tuple[Chat, int]] = {}
        self._checked: set[int] = set()
        self._failures = 0
        self.prompts: set[str] = set()
        self.latest = collections.deque[tuple[Chat, float]](maxlen=spec.batch_size)
        self.fault: Fault | None = None

    async def listen(self, folder: Path) -> asyncio.Server:
        """Lay the bridge into `folder`, and serve it."""
        shutil.copy(Path(__file__).with_name("bridge.py"), folder / f"{config.BRIDGE}.py")
        (folder / "count").write_text(str(len(self._chats)))
        return await asyncio.start_unix_server(
            self._answer, folder / "socket", limit=2**24, backlog=4096
        )

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            answer: object = None
            match json.loads(await reader.readline() or "{}"):
                case {"rollout": str(rollout), "task": int(task), "reply": str(reply)}:
                    answer = await self._move(rollout, self._order[task], reply)
                case {"task": int(task)}:
                    answer = self._opening(self._order[task])
                case {"failure": str(cause)}:
                    self._count_failure(cause)
            writer.write(json.dumps(answer).encode() + b"\n")
        except Fault as fault:
            self.fault = self.fault or fault
        finally:
            writer.close()

    def _opening(self, task: int) -> Chat:
        chat = self._chats[task]
        if task not in self._checked:
            if (length := self._length(chat)) >= self._room:
                raise Fault(
                    "job",
                    f"The prompt of task {task} takes {length} tokens, and a prompt and its reply "
                    f"must fit in {self._room}. Raise seq_len or shorten the prompts.",
                    "job.toml",
                )
            self._checked.add(task)
            self._note(chat)
        return chat

    async def _move(self, rollout: str, task: int, reply: str) -> Chat | float:
        chat, turns = self._under_way.pop(rollout, (self._chats[task], 0))
        chat = [*chat, {"role": "assistant", "content": self._lead_in + reply}]
        result = await self._code.move(rollout, task, reply, turns + 1 == self._turns)
        if isinstance(result, list) and self._length(chat + result) >= self._room:
            result = await self._code.move(rollout, task, None, True)
        if isinstance(result, list):
            self._under_way[rollout] = chat + result, turns + 1
            self._note(result)
            return chat + result
        self.latest.append((chat, result))
        return result

    def _note(self, messages: Chat) -> None:
        self.prompts.add("\n".join(message["content"] for message in messages))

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
