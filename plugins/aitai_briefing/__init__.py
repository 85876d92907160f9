"""What the agent is told, and the tools with which it tries things before it submits."""

from collections.abc import Mapping
from typing import Any

from aitai import ExtraTool, Message, RewardFunction, Task, hookimpl
from aitai_briefing import brief, probes


@hookimpl
def aitai_brief(
    task: Task, settings: Mapping[str, Any], reward: RewardFunction, compute_seconds: float
) -> tuple[Message, ...]:
    return brief.opening(task, settings, reward, compute_seconds)


@hookimpl
def aitai_tools(settings: Mapping[str, Any]) -> list[ExtraTool]:
    return probes.tools(settings)
