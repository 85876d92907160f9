"""aitai trains an agent to write RL training jobs for smaller models.

The names below are the public API, with those of `aitai.cli` and `aitai.testing`. Every other
submodule is private.
"""

import sys
from types import ModuleType as _Module

if sys.platform == "win32":
    sys.exit("On Windows, run aitai in WSL 2: https://learn.microsoft.com/windows/wsl/install")

from aitai.api import choose_sandbox as choose_sandbox
from aitai.api import create_plugin as create_plugin
from aitai.api import evaluate_agent as evaluate_agent
from aitai.api import list_plugins as list_plugins
from aitai.api import run_job as run_job
from aitai.api import train_agent as train_agent
from aitai.api import validate_job as validate_job
from aitai.blocking import block_on as block_on
from aitai.clock import time_limit as time_limit
from aitai.errors import AitaiError as AitaiError
from aitai.errors import ConfigError as ConfigError
from aitai.errors import InfraError as InfraError
from aitai.errors import JobError as JobError
from aitai.errors import Problem as Problem
from aitai.errors import printable as printable
from aitai.hookspecs import Check as Check
from aitai.hookspecs import Plugin as Plugin
from aitai.hookspecs import hookimpl as hookimpl
from aitai.job.adapter import check_adapter as check_adapter
from aitai.job.channel import Taskset as Taskset
from aitai.job.channel import open_taskset as open_taskset
from aitai.job.files import write_job as write_job
from aitai.job.inner import Example as Example
from aitai.job.inner import InnerTrainer as InnerTrainer
from aitai.job.inner import run_inner_loop as run_inner_loop
from aitai.remote.backend import CommandBackend as CommandBackend
from aitai.remote.worker import Worker as Worker
from aitai.run.evaluation import EvaluationReport as EvaluationReport
from aitai.run.orchestrator import Orchestrator as Orchestrator
from aitai.run.results.intervals import Interval as Interval
from aitai.run.results.intervals import bootstrap as bootstrap
from aitai.run.results.status import Run as Run
from aitai.run.results.status import RunStatus as RunStatus
from aitai.run.results.status import read_run as read_run
from aitai.run.results.status import read_status as read_status
from aitai.run.setup import Setup as Setup
from aitai.run.setup import load_setup as load_setup
from aitai.run.setup import resumed_setup as resumed_setup
from aitai.seeds import derive_seed as derive_seed
from aitai.tasks.guard import FamilyError as FamilyError
from aitai.tasks.instance import TaskInstance as TaskInstance
from aitai.types.backend import Backend as Backend
from aitai.types.backend import Completion as Completion
from aitai.types.backend import GenerateRequest as GenerateRequest
from aitai.types.backend import Job as Job
from aitai.types.backend import JobSpec as JobSpec
from aitai.types.backend import Rollout as Rollout
from aitai.types.backend import Scheduler as Scheduler
from aitai.types.backend import SftSpec as SftSpec
from aitai.types.backend import Trained as Trained
from aitai.types.backend import TrainRequest as TrainRequest
from aitai.types.events import Alarm as Alarm
from aitai.types.events import Episode as Episode
from aitai.types.events import EpisodeFinished as EpisodeFinished
from aitai.types.events import EvaluationFinished as EvaluationFinished
from aitai.types.events import Event as Event
from aitai.types.events import JobResult as JobResult
from aitai.types.events import Reward as Reward
from aitai.types.events import RunEnded as RunEnded
from aitai.types.events import RunStarted as RunStarted
from aitai.types.events import StepFinished as StepFinished
from aitai.types.events import Summary as Summary
from aitai.types.method import Algorithm as Algorithm
from aitai.types.method import RewardFunction as RewardFunction
from aitai.types.method import RewardRequest as RewardRequest
from aitai.types.method import advantages as advantages
from aitai.types.money import Context as Context
from aitai.types.money import Ledger as Ledger
from aitai.types.money import Paid as Paid
from aitai.types.money import Quote as Quote
from aitai.types.money import Workload as Workload
from aitai.types.policy import Exporter as Exporter
from aitai.types.policy import Imitator as Imitator
from aitai.types.policy import Message as Message
from aitai.types.policy import Policy as Policy
from aitai.types.policy import PolicyTrainer as PolicyTrainer
from aitai.types.policy import Tool as Tool
from aitai.types.policy import ToolCall as ToolCall
from aitai.types.policy import Trajectory as Trajectory
from aitai.types.policy import Turn as Turn
from aitai.types.policy import TurnRequest as TurnRequest
from aitai.types.policy import Update as Update
from aitai.types.sandbox import SandboxExecutor as SandboxExecutor
from aitai.types.sandbox import SandboxLimits as SandboxLimits
from aitai.types.speed import Speed as Speed
from aitai.types.tasks import Family as Family
from aitai.types.tasks import Item as Item
from aitai.types.tasks import Level as Level
from aitai.types.tasks import Limits as Limits
from aitai.types.tasks import Task as Task
from aitai.types.tasks import TaskKind as TaskKind
from aitai.types.tools import ExtraTool as ExtraTool
from aitai.types.tools import ToolRequest as ToolRequest

__all__ = [name for name, it in globals().items() if name[0] != "_" and type(it) is not _Module]
