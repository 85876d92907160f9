"""Plays the job's side of the rollouts that a machine samples.

Job code never goes to a GPU machine. It runs here, in the run's sandbox, as it does for validation
and for the `local` backend, and the machine asks for each prompt and reward.
"""

import asyncio
import collections
from collections.abc import Callable, Mapping, Sequence

from aitai import Message, Rollout, Taskset, TrainRequest


def as_json(chat: Sequence[Message]) -> list[dict[str, str]]:
    return [{"role": message.role, "content": message.content} for message in chat]


def _text(chat: Sequence[Message]) -> str:
    return "\n".join(message.content for message in chat)


class RolloutServer:
    """Answers a machine's messages about rollouts, which `onboard.protocol` describes."""

    def __init__(self, taskset: Taskset, request: TrainRequest, send: Callable[..., None]) -> None:
        self._taskset, self._request, self._send = taskset, request, send
        self._playing: dict[str, asyncio.Task[None]] = {}
        self._replies: dict[str, asyncio.Future[str | None]] = {}
        self.prompts = set(map(_text, taskset.prompts))
        self.latest = collections.deque[Rollout](maxlen=request.job.spec.batch_size)
        self.fault: Exception | None = None

    def hear(self, rollout: str, task: int | None = None, reply: str | None = None) -> None:
        if task is None:
            self._replies.pop(rollout).set_result(reply)
        else:
            self._playing[rollout] = asyncio.create_task(self._play(rollout, task))

    async def _play(self, rollout: str, task: int) -> None:
        async def sample(chats: Mapping[int, Sequence[Message]]) -> dict[int, str]:
            self._replies[rollout] = asyncio.Future()
            self._send(rollout=rollout, result=as_json(chats[0]))
            reply = await self._replies[rollout]
            return {} if reply is None else {0: reply}

        turns, lead_in = self._request.turns, self._request.lead_in
        try:
            [played] = await self._taskset.play([task], sample, turns=turns, lead_in=lead_in)
        except Exception as error:
            self.fault = self.fault or error
            self._send(rollout=rollout, result=None)
        else:
            self.latest.append(played)
            if turns > 1:
                self.prompts.add(_text(played.chat))
            self._send(rollout=rollout, result=played.reward)
        del self._playing[rollout]

    def close(self) -> None:
        """Drop the rollouts that prime-rl began and no longer needs."""
        for task in self._playing.values():
            task.cancel()
