"""The `command` policy: a program is started for each episode, and its calls are the turns."""

import asyncio
import contextlib
import os
import time
from collections.abc import Sequence

from aitai import ConfigError, Context, JobError, Message, ToolCall, Turn, TurnRequest
from aitai_mcp import program
from aitai_mcp.options import Options
from aitai_mcp.proxy import Proxy
from aitai_mcp.relay import Edits, Relay, Reply, call, failure, turn

GRACE_SECONDS = 10
"""For a program to sum up and exit once its episode is over."""
NOT_RUNNABLE = (126, 127)
SHOWN_CHARACTERS = 300


class CommandPolicy:
    def __init__(self, options: Options) -> None:
        self._options, self._proxy = options, Proxy(options.hosts())
        self._slots = asyncio.Semaphore(options.concurrency)
        self._agents: dict[str, Agent] = {}
        for name in options.env:
            if name not in os.environ:
                raise ConfigError(f"policy.env names {name}, which is not set. Export it first.")
        for path in program.readable(options):
            if not path.exists():
                raise ConfigError(f"policy.read names {path}, which does not exist.")

    async def open(self, context: Context) -> None:
        self._context = context

    async def sample(self, request: TurnRequest) -> Turn:
        if request.episode not in self._agents:
            async with contextlib.AsyncExitStack() as stack:
                await stack.enter_async_context(self._slots)
                relay, run = Relay(), self._context.folder.parents[1]
                starting = program.started(self._options, request, relay, self._proxy, run)
                started = await stack.enter_async_context(starting)
                stack.callback(self._record, request.episode, started)
                agent = Agent(started, relay, self._options.seconds, stack.pop_all())
                self._agents[request.episode] = agent
        return await self._agents[request.episode].turn(request)

    def _record(self, episode: str, started: program.Program) -> None:
        (self._context.folder / f"{episode}.log").write_text(started.output, "utf-8")
        if usd := started.workspace.reported_usd():
            self._context.ledger.charge("reported_by_agent", 1, usd, episode)

    async def end_episode(self, episode: str, messages: Sequence[Message]) -> None:
        if agent := self._agents.get(episode):
            await agent.end(messages)
            del self._agents[episode]

    async def close(self) -> None:
        while self._agents:
            await self._agents.popitem()[1].stack.aclose()


class Agent:
    """The program of one episode."""

    def __init__(
        self,
        started: program.Program,
        relay: Relay,
        seconds: float,
        stack: contextlib.AsyncExitStack,
    ) -> None:
        self._program, self._relay, self.stack = started, relay, stack
        self._limit = self._seconds_left = seconds
        self._farewell: str | None = None
        self._last_turns: list[str] = []
        self._has_written = self._is_untried = False
        """Whether it has changed the job at all, and whether since its last experiment."""

    async def turn(self, request: TurnRequest) -> Turn:
        while not self._farewell and (made := await self._next_call(request)):
            try:
                return self._turn(made, self._program.workspace.edits())
            except JobError as error:
                # It can still put its folder right, so the call costs nothing.
                self._relay.answer(failure(f"{error} Then call {made.name} again."))
        try:
            return await self._submit_for_it(request)
        except JobError as error:
            return turn([], f"{self._farewell} {error}")

    def _turn(self, made: ToolCall, edits: Edits) -> Turn:
        if edits or made.name in ("write_file", "edit_file"):
            self._has_written = self._is_untried = True
        self._is_untried &= made.name != "run_experiment"
        return turn([made], edits=edits)

    async def _next_call(self, request: TurnRequest) -> ToolCall | None:
        began, calling = time.monotonic(), asyncio.create_task(self._relay.next_call(request))
        both = [calling, self._program.exited]
        try:
            await asyncio.wait(both, timeout=self._seconds_left, return_when="FIRST_COMPLETED")
        finally:
            is_late = calling.cancel()
        self._seconds_left -= time.monotonic() - began
        return None if is_late else calling.result()

    async def _submit_for_it(self, request: TurnRequest) -> Turn:
        """The program has ended or is out of time, so whatever it wrote is its job."""
        researching = any(tool.name == "run_experiment" for tool in request.tools)
        if not self._farewell:
            self._farewell = self._how_it_ended()
            edits = self._program.workspace.edits()
            await self.stack.aclose()
            if not (edits or self._has_written or request.experiments_done):
                return turn([], f"{self._farewell} It wrote no job.")
            if not researching:
                return turn([call("submit")], self._farewell, edits)
            self._last_turns = ["submit"]
            if request.experiments_left and (edits or self._is_untried):
                return turn([call("run_experiment")], self._farewell, edits)
        if self._last_turns and request.experiments_done:
            latest = {"experiment": request.experiments_done}
            return turn([call(self._last_turns.pop(), latest)], self._farewell)
        return turn([], self._farewell)

    def _how_it_ended(self) -> str:
        if self._program.excess.done():
            return f"The command was stopped: it used over {self._program.excess.result()}."
        if not self._program.exited.done():
            return f"The command ran out of time after {self._limit:g} seconds."
        status = self._program.exited.result()
        printed = " ".join(self._program.output[-SHOWN_CHARACTERS:].split())
        if status in NOT_RUNNABLE and not self._relay.wanted.is_set():
            raise ConfigError(
                f"The agent's command could not start: {printed} If the program lies outside the "
                "system's folders, name its folder in policy.read."
            )
        cause = f" Its output ends: {printed}" if status and printed else ""
        return f"The command exited with status {status}.{cause}"

    async def end(self, messages: Sequence[Message]) -> None:
        self._relay.end(messages, Reply("Your work is over. Exit now."))
        await asyncio.wait([self._program.exited], timeout=GRACE_SECONDS)
        await self.stack.aclose()
