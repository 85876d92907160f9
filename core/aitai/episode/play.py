"""The conversation in which the agent writes a job."""

import asyncio
from collections.abc import Mapping
from functools import partial

import attrs

from aitai.config import EpisodeConfig
from aitai.episode.brief import opening
from aitai.episode.tools import TOOLS, Workspace, parse_arguments
from aitai.errors import InfraError, JobError
from aitai.events import JobResult
from aitai.job.files import encoded
from aitai.job.spec import JobSpec
from aitai.job.validate import validate
from aitai.policy import Message, Policy, ToolCall, Turn, TurnRequest
from aitai.redact import redact
from aitai.retry import retrying
from aitai.sandbox.executor import SandboxExecutor
from aitai.seeds import derive
from aitai.tasks import Task

MAX_CALLS_A_TURN = 16
NUDGE = "That had no tool call. Use the tools to write the job, then submit."


@attrs.frozen(kw_only=True)
class Draft:
    """An episode up to its last submission. It has either a `spec` or a `failure`."""

    messages: tuple[Message, ...]
    turns: tuple[Turn, ...]
    files: Mapping[str, str]
    submissions: int
    spec: JobSpec | None
    failure: JobResult | None


class Conversation:
    def __init__(
        self,
        task: Task,
        config: EpisodeConfig,
        policy: Policy,
        sandbox: SandboxExecutor,
        probes: asyncio.Semaphore,
    ) -> None:
        """`probes` bounds how many conversations have a sandbox running at once."""
        self._probes = probes
        self._task, self._config, self._policy, self._sandbox = task, config, policy, sandbox
        self._workspace = Workspace(task.files)
        self._messages = opening(task, config)
        self._turns: list[Turn] = []
        self._refusals: list[str] = []
        self._spec: JobSpec | None = None

    async def play(self, episode: str, seed: int) -> Draft:
        try:
            reason = await self._converse(episode, seed)
            error = " ".join([reason, *self._refusals[-1:]])
            failure = None if self._spec else JobResult(status="invalid", error=error)
        except InfraError as fault:
            failure = JobResult(status="infra_failed", error=redact(str(fault)))
        return Draft(
            messages=tuple(self._messages),
            turns=tuple(self._turns),
            files=self._workspace.files,
            submissions=len(self._refusals) + bool(self._spec),
            spec=self._spec,
            failure=failure,
        )

    async def _converse(self, episode: str, seed: int) -> str:
        """Take turns until a job is valid or a cap is met, and say which."""
        for number in range(self._config.max_turns):
            tokens_left = self._config.max_tokens - sum(turn.length for turn in self._turns)
            if tokens_left <= 0:
                return "The agent ran out of tokens."
            request = TurnRequest(
                episode=episode,
                task=self._task,
                messages=tuple(self._messages),
                tools=tuple(TOOLS.values()),
                earlier=tuple(self._turns),
                max_tokens=tokens_left,
                seed=derive(seed, number),
            )
            turn = await retrying(partial(self._policy.sample, request))
            if not turn.length:
                return "The agent's context is full."
            self._turns.append(turn)
            self._messages.append(turn.message)
            if not turn.message.tool_calls:
                self._messages.append(Message("user", NUDGE))
            for position, call in enumerate(turn.message.tool_calls):
                reply = redact(await self._answer(call, position))
                self._messages.append(Message("tool", reply, tool_call_id=call.id))
                if self._spec:
                    return "The job is valid."
                if len(self._refusals) > self._config.max_retries:
                    return "The agent ran out of submissions."
        return "The agent ran out of turns."

    async def _answer(self, call: ToolCall, position: int) -> str:
        if position >= MAX_CALLS_A_TURN:
            return f"Error: only {MAX_CALLS_A_TURN} calls are run in a turn."
        try:
            arguments = parse_arguments(call)
            if call.name == "submit":
                return await self._submit()
            return str(getattr(self._workspace, call.name)(**arguments))
        except JobError as error:
            return f"Error: {error}"

    async def _submit(self) -> str:
        files = encoded(self._workspace.files)
        async with self._probes:
            job = await retrying(partial(validate, files, self._task, self._sandbox))
        if isinstance(job, list):
            self._refusals.append(redact("\n".join(map(str, job))))
            return f"The job is not valid:\n{self._refusals[-1]}"
        self._spec = job.spec
        return "The job is valid."
