"""The whole plugin surface. A plugin is a module in the entry-point group `aitai`."""

# mypy: disable-error-code="empty-body"

from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import attrs
import click
import pluggy

from aitai.errors import Problem
from aitai.types.backend import Backend, Job
from aitai.types.events import Alarm, Event, Summary
from aitai.types.method import Algorithm, RewardFunction
from aitai.types.policy import Chat, Policy, Update
from aitai.types.sandbox import SandboxExecutor
from aitai.types.tasks import Family, Task, TaskKind
from aitai.types.tools import ExtraTool

hookspec = pluggy.HookspecMarker("aitai")
hookimpl = pluggy.HookimplMarker("aitai")

T_co = TypeVar("T_co", covariant=True)
Kind = Literal[
    "policy_trainer", "gpu_backend", "sandbox_executor", "task_family", "algorithm", "reward"
]
WriteModel = Callable[[Path], None]
"""Fills an empty folder with one whole model, in the form that `transformers` loads."""


@attrs.frozen
class NoOptions:
    pass


@attrs.frozen
class Check:
    name: str
    passed: bool
    detail: str = ""
    """For a check that failed, what is wrong and how to fix it."""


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
    doctor: Callable[[Any], AsyncIterator[Check]] | None = attrs.field(default=None, kw_only=True)
    """Called with its options by `aitai doctor`, for a config that chooses the plugin."""
    conflict: Callable[[Any], str | None] = attrs.field(default=lambda _: None, kw_only=True)
    """Given the whole config by dotted key, says why new work cannot start and how to fix that."""
    defaults: Callable[[Any], dict[str, Any]] = attrs.field(default=lambda _: {}, kw_only=True)
    """Given what the config sets, by dotted key, gives defaults of options that depend on that."""
    resumable: Collection[str] = attrs.field(default=(), kw_only=True)
    """The options that alter no result, and so may change when a run resumes."""
    opens: Callable[[str], dict[str, Any] | None] | None = attrs.field(default=None, kw_only=True)
    """For a policy: its options, and any dotted keys, for the agent at a path or URL, if it can."""
    starts_from: str | None = attrs.field(default=None, kw_only=True)
    """For a policy: the option that names its first weights. A run's checkpoint 0 stands in."""
    files: Collection[Path] = attrs.field(default=(), kw_only=True)
    """For a plugin in a file: the modules beside it that it imports, which a run keeps too."""
    members: Sequence[str] = attrs.field(default=(), kw_only=True)
    """For a name that stands for several families: those. A list of families takes them all."""
    priority: int | None = attrs.field(default=None, kw_only=True)
    """For a sandbox: "auto" tries the highest first, and never one that has none."""
    job_tables: Collection[str] = attrs.field(default=(), kw_only=True)
    """For a backend: which it honours of `job.toml`'s tables "sft" and "trainer.scheduler"."""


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
def aitai_task_kinds() -> Mapping[str, TaskKind]:
    """Other ways to set any family's task, by the names that `tasks.kinds` takes."""


@hookspec(firstresult=True)
def aitai_brief(
    task: Task, settings: Mapping[str, Any], reward: RewardFunction, compute_seconds: float
) -> Chat:
    """The messages with which an episode starts. `settings` is the whole config by dotted key."""


@hookspec
def aitai_tools(settings: Mapping[str, Any]) -> Sequence[ExtraTool]:
    """More tools for the agent, beside those that edit and submit its job."""


@hookspec
def aitai_algorithms() -> Sequence[Plugin[Algorithm]]:
    """Ways to turn a group's rewards into advantages."""


@hookspec
def aitai_rewards() -> Sequence[Plugin[RewardFunction]]:
    """Ways to turn an episode's outcome into its reward."""


@hookspec(firstresult=True)
def aitai_find_plugin(kind: Kind, name: str, locate: Callable[[str], Path]) -> Plugin[Any] | None:
    """A plugin for a name that no list can hold, such as the path of a family's file.

    Pass any path in the name through `locate`. A run then keeps that file, and resumes with it.
    """


@hookspec
def aitai_defaults() -> Mapping[str, Any]:
    """Which plugins a config gets when it names none, by key, such as {"backend.name": "mine"}.

    The bundled plugins mark theirs `trylast`, so that any other package's go over them.
    """


@hookspec
def aitai_checks(kind: Kind, subject: Any, quick: bool) -> AsyncIterator[Check]:
    """Test a plugin's object. An executor must pass the `quick` checks to be used."""


@hookspec
def aitai_job_problems(
    job: Job, task: Task, prompts: Sequence[Chat], completions: Mapping[int, str]
) -> Sequence[Problem]:
    """Reasons to refuse a job whose config is valid and whose code loads. It runs in a thread."""


@hookspec
def aitai_alarms(
    recent: Sequence[Summary], groups: Sequence[Sequence[Job | None]], update: Update | None
) -> Sequence[Alarm]:
    """Signs that a run is not learning, after the last of the `recent` steps. None: not valid."""


@hookspec
def aitai_event(event: Event) -> None:
    """Watch a run. An exception here is logged, and the run goes on."""


@hookspec(firstresult=True)
def aitai_export(folder: Path) -> WriteModel | None:
    """How `aitai export` writes the model or the adapter in `folder`, if it is this plugin's."""


@hookspec
def aitai_figures(arms: Mapping[str, Sequence[Path]], folder: Path) -> Sequence[Path]:
    """Draw a finished sweep into `folder`, from the runs of each arm. Gives the files written."""


@hookspec
def aitai_commands() -> Sequence[click.Command]:
    """More commands for the command line."""


@hookspec
def aitai_notices(command: str) -> Sequence[str]:
    """Warnings to show before any command, such as of money being lost. It must be quick."""
