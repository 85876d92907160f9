"""The whole plugin surface. A plugin is a module in the entry-point group `aitai`."""

# mypy: disable-error-code="empty-body"

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import attrs
import click
import pluggy

from aitai.backend import Backend
from aitai.events import Event
from aitai.policy import Policy
from aitai.sandbox.executor import SandboxExecutor
from aitai.tasks import Family

hookspec = pluggy.HookspecMarker("aitai")
hookimpl = pluggy.HookimplMarker("aitai")

T_co = TypeVar("T_co", covariant=True)


@attrs.frozen
class NoOptions:
    pass


@attrs.frozen
class Plugin(Generic[T_co]):
    """A thing that a config can choose by name."""

    name: str
    description: str
    create: Callable[[Any], T_co]
    """Called with an instance of `options`. Heavy libraries are imported here, or later."""
    options: type = attrs.field(default=NoOptions, kw_only=True)
    """An attrs class, filled from the plugin's table in the config."""
    unavailable: Callable[[], str | None] = attrs.field(default=lambda: None, kw_only=True)
    """Says, quickly, why the plugin cannot work on this machine and how to fix that."""


@hookspec
def aitai_policy_trainers() -> Sequence[Plugin[Policy]]:
    """Agents. `aitai run` needs one that is a `PolicyTrainer`."""


@hookspec
def aitai_gpu_backends() -> Sequence[Plugin[Backend]]:
    """Places where jobs train."""


@hookspec
def aitai_sandbox_executors() -> Sequence[Plugin[SandboxExecutor]]:
    """Ways to confine job code."""


@hookspec
def aitai_task_families() -> Sequence[Plugin[Family]]:
    """Sources of tasks."""


@hookspec
def aitai_event(event: Event) -> None:
    """Watch a run. An exception here is logged, and the run goes on."""


@hookspec
def aitai_commands() -> Sequence[click.Command]:
    """More commands for the command line."""
