"""Tools that plugins give to the agent, beside those that edit and submit its job."""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

import attrs

from aitai.types.backend import Backend, Job
from aitai.types.policy import Tool
from aitai.types.sandbox import SandboxExecutor
from aitai.types.tasks import Task


@attrs.frozen(kw_only=True)
class ToolRequest:
    """A call of a tool. It holds no hidden item and no family, so no reply can depend on one."""

    episode: str
    task: Task
    sandbox: SandboxExecutor
    backend: Backend
    validate: Callable[[Mapping[str, str]], Awaitable[Job | list[Any]]]
    """Gives the job that some files make, or a `Problem` for each of its faults."""
    files: Mapping[str, str] = attrs.Factory(dict)
    """The agent's workspace."""
    arguments: Mapping[str, Any] = attrs.Factory(dict)
    trained: Mapping[int, tuple[str, Path]] = attrs.Factory(dict)
    """The base model and the adapter of each experiment that gave a model, by its number."""


@attrs.frozen
class ExtraTool:
    """The agent is told of a `JobError` that a function raises. An `InfraError` is retried."""

    tool: Tool
    calls: int
    """How many the agent may make in an episode. With 0, the tool is not offered."""
    answer: Callable[[ToolRequest], Awaitable[str]]
    check: Callable[[ToolRequest], object] = lambda _: None
    """It is called first, and a call that it refuses is not counted."""
