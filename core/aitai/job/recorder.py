"""Keeps what a job's training saw, for its diagnosis and for whoever reads the result."""

import statistics
from collections.abc import Sequence

from aitai.job.channel import Taskset
from aitai.types.backend import Completion, RlStep, Rollout, SampledGroup, Trained, TrainRequest
from aitai.types.policy import Chat

EARLY_GROUPS, MIDDLE_GROUPS, LATE_GROUPS = 3, 3, 6
PROMPT_CHARACTERS, REPLY_CHARACTERS = 2000, 300


def cut_short(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]} [...] {text[-most // 2 :]}"


def as_text(chat: Chat) -> str:
    return "\n".join(message.content for message in chat)


class Recorder:
    def __init__(self, taskset: Taskset, request: TrainRequest) -> None:
        self._taskset, self._request = taskset, request
        self.seen = set(map(as_text, taskset.prompts))
        self.losses: list[float | None] = []
        self.rewards: list[float] = []
        self.sampled: list[Completion] = []
        """The replies of the step that is under way."""
        self._steps: list[RlStep] = []
        self._groups: list[SampledGroup] = []
        self._latest: Sequence[Rollout] = ()

    async def add_step(self, tasks: Sequence[int], groups: Sequence[Sequence[Rollout]]) -> None:
        """There is a group for each of the tasks."""
        step, total = len(self._steps), self._request.job.spec.max_steps * len(groups)
        for place, (task, group) in enumerate(zip(tasks, groups, strict=True), step * len(groups)):
            is_middle = 0 <= place - total // 2 < MIDDLE_GROUPS
            if place < EARLY_GROUPS or is_middle or place >= total - LATE_GROUPS:
                self._groups.append(await self._group(step + 1, task, group))
        self._latest = [rollout for group in groups for rollout in group]
        self.rewards.append(statistics.fmean(each.reward for each in self._latest))
        self._steps.append(
            RlStep(
                flat=statistics.fmean(len({each.reward for each in g}) == 1 for g in groups),
                cut=statistics.fmean(each.truncated for each in self.sampled),
                parts=await self._taskset.reward_parts(),
            )
        )
        self.sampled = []
        if self._request.turns > 1:
            self.seen.update(as_text(each.chat) for each in self._latest)

    async def _group(self, step: int, task: int, group: Sequence[Rollout]) -> SampledGroup:
        def reply(rollout: Rollout) -> str:
            last = next(each for each in reversed(rollout.chat) if each.role == "assistant")
            return cut_short(last.content.removeprefix(self._request.lead_in), REPLY_CHARACTERS)

        return SampledGroup(
            step=step,
            prompt=cut_short(as_text(self._taskset.prompts[task]), PROMPT_CHARACTERS),
            replies=tuple(map(reply, group)),
            rewards=tuple(each.reward for each in group),
            values=tuple(await self._taskset.values(task)),
        )

    def trained(self) -> Trained:
        return Trained(
            seconds=self._taskset.seconds,
            rewards=tuple(self.rewards),
            prompts=tuple(sorted(self.seen)),
            samples=tuple(self._latest),
            losses=tuple(each for each in self.losses if each is not None),
            steps=tuple(self._steps),
            groups=tuple(self._groups),
            printed=self._taskset.printed,
            crash=self._taskset.crash,
        )
