"""The conversation in which the agent writes a job."""

import json
import shutil
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import attrs

from aitai.config.run import EpisodeConfig
from aitai.episode.research import Experiment, Research
from aitai.episode.tools import InvalidJob, Workspace, offered, parse_arguments
from aitai.errors import InfraError, JobError, redact
from aitai.job.files import encoded, write_folder
from aitai.job.retry import retrying
from aitai.seeds import derive_seed
from aitai.types.backend import Job, JobSpec
from aitai.types.events import JobResult
from aitai.types.policy import Chat, Message, Policy, ToolCall, Turn, TurnRequest
from aitai.types.tools import ExtraTool, ToolRequest

MAX_CALLS_A_TURN = 16
NUDGE = "That had no tool call. Use the tools to write the job, then submit."


@attrs.frozen(kw_only=True)
class Draft:
    """An episode up to its submission. It has a `spec` or a `failure`, unless it is under way."""

    messages: tuple[Message, ...]
    turns: tuple[Turn, ...]
    files: Mapping[str, str]
    submissions: int
    spec: JobSpec | None
    failure: JobResult | None
    refusals: tuple[str, ...] = ()
    experiments: tuple[Experiment, ...] = ()
    submitted: int | None = None
    used: tuple[str, ...] = ()
    """The calls so far of the tools that have a budget."""

    @property
    def finished(self) -> bool:
        return self.failure.status != "infra_failed" if self.failure else bool(self.spec)

    @property
    def job(self) -> Job | None:
        return Job(encoded(self.files), self.spec) if self.spec else None

    def write(self, folder: Path) -> None:
        """Lay `transcript.json` and `job/` into the episode's folder."""
        shutil.rmtree(folder / "job", ignore_errors=True)
        transcript = json.dumps([attrs.asdict(each) for each in self.messages], indent=1)
        files = {f"job/{name}": text for name, text in self.files.items()}
        write_folder(folder, encoded(files | {"transcript.json": redact(transcript)}))


class Conversation:
    def __init__(
        self,
        opening: Chat,
        config: EpisodeConfig,
        policy: Policy,
        context: ToolRequest,
        extras: Mapping[str, ExtraTool],
        research: Research | None = None,
    ) -> None:
        self._task, self._config, self._policy = context.task, config, policy
        self._context, self._extras, self._research = context, extras, research
        self._tools = offered(config, extras.values())
        self._workspace = Workspace(self._task.files, self._task.draft)
        self._messages = list(opening)
        self._used: list[str] = []
        self._turns: list[Turn] = []
        self._refusals: list[str] = []
        self._edit_errors: list[str] = []
        self._experiments = research.done if research else []
        self._spec: JobSpec | None = None
        self._submitted: int | None = None

    def restore(self, draft: Draft) -> None:
        """Go on from a draft that is not finished."""
        self._messages, self._turns = list(draft.messages), list(draft.turns)
        self._workspace.files, self._refusals = dict(draft.files), list(draft.refusals)
        self._experiments[:], self._used = draft.experiments, list(draft.used)

    async def play(
        self, episode: str, seed: int, save: Callable[[Draft], None] = lambda _: None
    ) -> Draft:
        """`save` is given drafts for a crash to go back to.

        One comes before and after each experiment, and after each call of an outside agent, whose
        turns have no tokens and cannot be sampled again.
        """
        try:
            reason = await self._converse(episode, seed, save)
            error = " ".join([reason, *self._refusals[-1:]])
            failure = None if self._spec else JobResult(status="invalid", error=error)
        except InfraError as fault:
            failure = JobResult(status="infra_failed", error=redact(str(fault)))
        if end_episode := getattr(self._policy, "end_episode", None):
            await end_episode(episode, tuple(self._messages))
        return self.draft(failure)

    def draft(self, failure: JobResult | None = None) -> Draft:
        return Draft(
            messages=tuple(self._messages),
            turns=tuple(self._turns),
            files=self._workspace.files,
            submissions=len(self._refusals) + bool(self._spec),
            spec=self._spec,
            failure=failure,
            refusals=tuple(self._refusals),
            experiments=tuple(self._experiments),
            submitted=self._submitted,
            used=tuple(self._used),
        )

    @property
    def _may_retry(self) -> bool:
        return len(self._refusals) <= self._config.max_retries

    @property
    def _experiments_left(self) -> int:
        return self._research.left if self._research and self._may_retry else 0

    async def _converse(self, episode: str, seed: int, save: Callable[[Draft], None]) -> str:
        """Take turns until a job is submitted or a cap is met, and say which."""
        while True:
            for position, call in self._unanswered():
                if is_experiment := self._research and call.name == "run_experiment":
                    save(self.draft())
                self._messages.append(await self._reply(call, position))
                if self._spec:
                    return "The job is valid."
                if not (self._may_retry or self._experiments):
                    return "The agent ran out of submissions."
                if is_experiment or not self._turns[-1].tokens:
                    save(self.draft())
            if reason := await self._take_turn(episode, seed):
                return reason

    def _unanswered(self) -> list[tuple[int, ToolCall]]:
        answered = next(i for i, each in enumerate(reversed(self._messages)) if each.role != "tool")
        return list(enumerate(self._messages[-1 - answered].tool_calls))[answered:]

    async def _take_turn(self, episode: str, seed: int) -> str | None:
        """The reason, if there can be no further turn."""
        if len(self._turns) >= self._config.max_turns:
            return "The agent ran out of turns."
        tokens_left = self._config.max_tokens - sum(turn.length for turn in self._turns)
        if tokens_left <= 0:
            return "The agent ran out of tokens."
        request = TurnRequest(
            episode=episode,
            task=self._task,
            messages=tuple(self._messages),
            tools=tuple(self._tools.values()),
            earlier=tuple(self._turns),
            max_tokens=tokens_left,
            seed=derive_seed(seed, len(self._turns)),
            experiments_left=self._experiments_left,
            experiment_scores=tuple(each.result.post for each in self._experiments),
        )
        turn = await retrying(partial(self._policy.sample, request))
        if not turn.length:
            return turn.message.content or "The agent's context is full."
        self._edit_errors = self._workspace.take(turn.edits)
        self._turns.append(attrs.evolve(turn, edits={}))
        self._messages.append(turn.message)
        if not turn.message.tool_calls:
            self._messages.append(Message("user", NUDGE))
        return None

    async def _reply(self, call: ToolCall, position: int) -> Message:
        errors, self._edit_errors = self._edit_errors, []
        try:
            text, is_error = await self._answer(call, position), bool(errors)
        except InvalidJob as error:
            text, is_error = f"The job is not valid:\n{error}", True
        except JobError as error:
            text, is_error = f"Error: {error}", True
        text = redact("\n".join([*errors, text]))
        return Message("tool", text, tool_call_id=call.id, is_error=is_error)

    async def _answer(self, call: ToolCall, position: int) -> str:
        if position >= MAX_CALLS_A_TURN:
            raise JobError(f"only {MAX_CALLS_A_TURN} calls are run in a turn.")
        arguments = parse_arguments(call, self._tools)
        if extra := self._extras.get(call.name):
            return await self._use(extra, arguments)
        match call.name, self._research:
            case "submit", None:
                self._spec = await self._validate()
                return "The job is valid."
            case "submit", Research() as research:
                chosen = research.get(number := arguments["experiment"])
                self._spec, self._workspace.files = chosen.spec, dict(chosen.files)
                self._submitted = number
                return f"Experiment {number} is submitted."
            case "read_result", Research() as research:
                return research.read(arguments["experiment"])
            case "run_experiment", Research() as research:
                if not self._experiments_left:
                    raise JobError("No experiment is left. Submit one of those that you ran.")
                return await research.run(self._workspace.files, await self._validate())
        return str(getattr(self._workspace, call.name)(**arguments))

    async def _use(self, extra: ExtraTool, arguments: Mapping[str, object]) -> str:
        files, trained = self._workspace.files, self._research.models if self._research else {}
        request = attrs.evolve(self._context, files=files, arguments=arguments, trained=trained)
        extra.check(request)
        if self._used.count(name := extra.tool.name) >= extra.calls:
            raise JobError(f"No call of {name} is left. Go on without it.")
        self._used.append(name)
        return await retrying(partial(extra.answer, request))

    async def _validate(self) -> JobSpec:
        job = await retrying(partial(self._context.validate, self._workspace.files))
        if isinstance(job, list):
            self._refusals.append(redact(str(error := InvalidJob(job))))
            raise error
        return job.spec
