"""aitai trains an agent to write RL training jobs for smaller models.

The names below are the public API, with those of `aitai.testing`. Other submodules are private.
"""

from aitai.api import choose_sandbox, create_plugin, run_job, train_agent
from aitai.backend import Backend, GenerateRequest, Job, Rollout, Trained, TrainRequest
from aitai.context import Context
from aitai.errors import AitaiError, ConfigError, InfraError, JobError, suggest
from aitai.events import (
    Alarm,
    Episode,
    EpisodeFinished,
    EvaluationFinished,
    Event,
    JobResult,
    Reward,
    RunEnded,
    RunStarted,
    StepFinished,
    Summary,
)
from aitai.hookspecs import Plugin, hookimpl
from aitai.intervals import Interval, bootstrap
from aitai.job.channel import Taskset, open_taskset
from aitai.job.spec import JobSpec
from aitai.money import Ledger, Paid, Quote, Workload
from aitai.policy import (
    Exporter,
    Message,
    Policy,
    PolicyTrainer,
    Tool,
    ToolCall,
    Trajectory,
    Turn,
    TurnRequest,
    Update,
)
from aitai.reward import advantages
from aitai.run.status import Run, read_run
from aitai.sandbox.executor import SandboxExecutor, SandboxLimits
from aitai.tasks import Family, Item, Level, Limits, Task

__all__ = [
    "AitaiError",
    "Alarm",
    "Backend",
    "ConfigError",
    "Context",
    "Episode",
    "EpisodeFinished",
    "EvaluationFinished",
    "Event",
    "Exporter",
    "Family",
    "GenerateRequest",
    "InfraError",
    "Interval",
    "Item",
    "Job",
    "JobError",
    "JobResult",
    "JobSpec",
    "Ledger",
    "Level",
    "Limits",
    "Message",
    "Paid",
    "Plugin",
    "Policy",
    "PolicyTrainer",
    "Quote",
    "Reward",
    "Rollout",
    "Run",
    "RunEnded",
    "RunStarted",
    "SandboxExecutor",
    "SandboxLimits",
    "StepFinished",
    "Summary",
    "Task",
    "Taskset",
    "Tool",
    "ToolCall",
    "TrainRequest",
    "Trained",
    "Trajectory",
    "Turn",
    "TurnRequest",
    "Update",
    "Workload",
    "advantages",
    "bootstrap",
    "choose_sandbox",
    "create_plugin",
    "hookimpl",
    "open_taskset",
    "read_run",
    "run_job",
    "suggest",
    "train_agent",
]
