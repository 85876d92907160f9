"""The baseline `rival:reference`, which submits each task's reference job."""

from collections.abc import Mapping
from typing import Any

import attrs

from aitai import Context, Message, Plugin, Policy, Turn, TurnRequest
from aitai_agent.demonstrations import submission

NAME = "rival:reference"


@attrs.frozen
class ReferenceOptions:
    @property
    def label(self) -> str:
        return NAME


class Reference:
    def __init__(self, options: ReferenceOptions) -> None:
        self._jobs: dict[str, Mapping[str, str]] = {}

    async def open(self, context: Context) -> None:
        """It holds nothing."""

    def take_reference_job(self, episode: str, files: Mapping[str, str]) -> None:
        self._jobs[episode] = files

    async def sample(self, request: TurnRequest) -> Turn:
        if request.earlier:
            return Turn(Message("assistant", "The reference job was refused."), (), (), ())
        return Turn(submission(self._jobs[request.episode]), (), (), (), length=1)

    async def end_episode(self, episode: str, messages: object) -> None:
        self._jobs.pop(episode, None)

    async def close(self) -> None:
        """It holds nothing."""


def _conflict(settings: Mapping[str, Any]) -> str | None:
    is_single = settings["episode.experiments"] == 1
    return None if is_single else f"{NAME} has one job for a task. Set episode.experiments = 1."


PLUGIN: Plugin[Policy] = Plugin(
    "reference",
    "Each task's reference job, to compare an agent with.",
    Reference,
    options=ReferenceOptions,
    conflict=_conflict,
    opens=lambda place: {} if place == NAME else None,
)
