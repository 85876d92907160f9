"""The narrow channel to job code: only checked prompts and finite rewards come out of it.

The worker at the other end shares an interpreter with the job, so each byte from it is hostile.
"""

import asyncio
import contextlib
import itertools
import json
import math
import re
import tempfile
from asyncio.subprocess import Process
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from aitai.clock import Clock, Stopwatch, time_limit
from aitai.errors import InfraError, JobError, printable
from aitai.job.files import write_job
from aitai.types.backend import Completion, Rollout
from aitai.types.policy import Chat, Message
from aitai.types.sandbox import SandboxExecutor, SandboxLimits

MAX_ROWS = 50_000
MAX_MESSAGES = 64
MAX_VALUES, MAX_PARTS = 4, 16
MAX_PROMPT_CHARACTERS = 32_000
MAX_PROMPTS_BYTES = 16 << 20
MAX_REWARD = 1e6
MAX_PRINTED_BYTES = 64 << 20
MAX_ERROR_CHARACTERS = 1500
MAX_ERROR_BYTES = 96 << 10
START_SECONDS = 180
SLOWDOWN = 10
"""The worker times the job, which can tamper with it. So a tenth of the wait always counts."""

WORKER = Path(__file__).with_name("confined") / "worker.py"
ROLLOUTS = WORKER.with_name("rollouts.py")
TASKSET = "taskset.py"
GARBLED = "The job wrote to the pipe that carries its results. Use print() for output."
TOO_MUCH = f"The prompts are over {MAX_PROMPTS_BYTES >> 20} MiB in all. Use fewer."
NO_REWARD = "The job did not give one finite reward for each reply."
NO_COMPLETION = "[sft] needs examples. Give the TaskData a field `completion: str`, the reply."
SURROGATE = re.compile("[\ud800-\udfff]")

Sampler = Callable[[Mapping[int, Chat]], Awaitable[Mapping[int, str | Completion]]]


class Taskset:
    """A job's tasks, and its rewards. After one fault, every call raises that fault again."""

    def __init__(self, prompts: tuple[Chat, ...], worker: "_Worker") -> None:
        self.prompts = prompts
        self._worker = worker
        self._numbers = itertools.count()

    @property
    def seconds(self) -> float:
        """The time that the job has used: in its own code, and in `time_limit`."""
        return self._worker.seconds

    @property
    def printed(self) -> str:
        """The start and the end of what the job has printed."""
        return self._worker.printed

    @property
    def crash(self) -> str:
        """Once its code has raised: the traceback, and the prompt and reply that it was given."""
        return self._worker.crash

    @contextlib.asynccontextmanager
    async def time_limit(self, clock: Clock | None = None) -> AsyncIterator[None]:
        """Train in this. It raises `TimeoutError` when the job's seconds are used up.

        `clock` gives the trainer's seconds so far. By default they are all that passes outside
        the job's code, less any pause. If that code took most of the time, it is a `JobError`.
        """
        worker = self._worker
        worker.outside = Stopwatch()
        worker.trainer = clock or worker.outside
        try:
            async with time_limit(worker.limit, lambda: worker.seconds):
                yield
        except TimeoutError:
            raise worker.overtime() from None
        finally:
            seconds = worker.trainer()
            worker.trainer = lambda: seconds

    async def score(self, replies: Sequence[tuple[int, str | Completion]]) -> list[float]:
        """The reward of each (task index, reply), for a task that allows one turn."""
        moves = [(next(self._numbers), task, reply) for task, reply in replies]
        return await self._move(moves, last=True)

    async def completions(self, lead_in: str) -> dict[int, str]:
        """For a supervised stage: what should follow the lead-in, for each task that says so."""
        found = await self._worker.ask("completions", {}, MAX_PROMPTS_BYTES, TOO_MUCH)
        if not isinstance(found, list) or len(found) != len(self.prompts):
            raise self._worker.fail(GARBLED)
        texts = {
            index: _chat([["assistant", text]], f"The completion of task {index}")[0].content
            for index, text in enumerate(found)
            if text is not None
        }
        if not texts:
            raise self._worker.fail(NO_COMPLETION)
        # `trace.last_reply` is stripped, so an answer that serves a reward has no leading space.
        space = " " if re.search(r"[\w:;,.=]\Z", lead_in) else ""
        return {i: text if text[0].isspace() else space + text for i, text in texts.items()}

    async def values(self, task: int) -> list[str]:
        """A few short texts from a task's own data, to try as replies."""
        found = await self._worker.ask("values", {"task": task}, MAX_ERROR_BYTES, GARBLED)
        if not (isinstance(found, list) and all(isinstance(each, str) for each in found)):
            raise self._worker.fail(GARBLED)
        return list(map(_shown, found[:MAX_VALUES]))

    async def reward_parts(self) -> dict[str, float]:
        """The mean of each named reward, over the rollouts since this was last asked."""
        found = await self._worker.ask("parts", {"most": MAX_PARTS}, MAX_ERROR_BYTES, GARBLED)
        if not (isinstance(found, dict) and all(type(each) is float for each in found.values())):
            raise self._worker.fail(GARBLED)
        return {_shown(name): each for name, each in found.items() if math.isfinite(each)}

    async def opened(self, name: str) -> bool:
        """Whether the job's code has so far opened a file of this name."""
        return bool(await self._worker.ask("opened", {"name": name}, MAX_ERROR_BYTES, GARBLED))

    async def play(
        self, tasks: Sequence[int], sample: Sampler, *, turns: int, lead_in: str
    ) -> list[Rollout]:
        """One rollout of up to `turns` replies for each task index.

        `sample` gets the chats that await a reply, by their place in `tasks`, and gives the replies
        by the same keys. Leaving one out, when its context is full, ends that rollout.
        """
        numbers = [next(self._numbers) for _ in tasks]
        chats = [self.prompts[task] for task in tasks]
        rewards: dict[int, float] = {}
        for turn in range(1, turns + 1):
            waiting = {i: chat for i, chat in enumerate(chats) if i not in rewards}
            if not waiting:
                break
            replies = await sample(waiting)
            moves = [(numbers[i], tasks[i], replies.get(i)) for i in waiting]
            for i, result in zip(waiting, await self._move(moves, turn == turns), strict=True):
                if i in replies:
                    chats[i] += (Message("assistant", lead_in + _completion(replies[i])[0]),)
                if isinstance(result, float):
                    rewards[i] = result
                else:
                    chats[i] += result
        return [Rollout(chat, rewards[i]) for i, chat in enumerate(chats)]

    async def _move(
        self, moves: Sequence[tuple[int, int, str | Completion | None]], last: bool
    ) -> list[Any]:
        """For each (rollout, task, reply): a reward or, unless `last`, the next messages."""
        if not all(0 <= task < len(self.prompts) for _, task, _ in moves):
            raise IndexError(f"The taskset has {len(self.prompts)} tasks.")
        sent = [(n, int(task), None if r is None else _completion(r)) for n, task, r in moves]
        arguments = {"moves": sent, "last": last}
        most, too_much = MAX_PROMPTS_BYTES, TOO_MUCH
        if last:
            most, too_much = MAX_ERROR_BYTES + 32 * len(moves), GARBLED
        results = await self._worker.ask("score", arguments, most, too_much)
        if not isinstance(results, list) or len(results) != len(moves):
            raise self._worker.fail(NO_REWARD)
        for place, (result, (_, task, _)) in enumerate(zip(results, moves, strict=True)):
            if isinstance(result, list) and not last:
                try:
                    results[place] = _chat(result, f"A later turn of task {task}")
                except JobError as error:
                    raise self._worker.fail(error.problem.message) from None
            elif not (type(result) is float and abs(result) <= MAX_REWARD):
                raise self._worker.fail(NO_REWARD)
        return results


@contextlib.asynccontextmanager
async def open_taskset(
    files: Mapping[str, bytes], sandbox: SandboxExecutor, *, seconds: float, seed: int
) -> AsyncIterator[Taskset]:
    """Load a job in a fresh sandbox. Its code and its training get `seconds` in all."""
    with tempfile.TemporaryDirectory(prefix="aitai-job-") as scratch:
        folder = Path(scratch, "job")
        write_job(folder, files)
        limits = SandboxLimits(seconds=seconds + START_SECONDS)
        async with sandbox.start(WORKER, folder, limits) as process:
            worker = _Worker(process, files, seconds)
            try:
                await worker.wait_until_ready()
                arguments = {
                    "source": ROLLOUTS.read_text("utf-8"),
                    "seed": seed,
                    "rows": MAX_ROWS,
                    "longest": MAX_PROMPT_CHARACTERS,
                    "characters": MAX_PROMPTS_BYTES,
                    "largest": MAX_REWARD,
                }
                chats = await worker.ask("load", arguments, MAX_PROMPTS_BYTES, TOO_MUCH)
                yield Taskset(_prompts(chats), worker)
            finally:
                worker.printing.cancel()


def _shown(text: str) -> str:
    return printable(SURROGATE.sub("?", text))


def _completion(reply: str | Completion) -> tuple[Any, ...]:
    if isinstance(reply, str):
        return (reply,)
    return reply.text, reply.prompt_tokens, reply.tokens, reply.truncated


def _prompts(chats: Any) -> tuple[Chat, ...]:
    if not isinstance(chats, list):
        raise JobError(GARBLED, TASKSET)
    if not chats:
        raise JobError("The taskset has no tasks. Make load() give at least one.", TASKSET)
    if len(chats) > MAX_ROWS:
        raise JobError(f"The taskset has over {MAX_ROWS:,} tasks. Make fewer.", TASKSET)
    return tuple(_chat(chat, f"The prompt of task {index}") for index, chat in enumerate(chats))


def _chat(chat: Any, name: str) -> Chat:
    def refuse(fault: str) -> JobError:
        return JobError(f"{name} {fault}", TASKSET)

    if not isinstance(chat, list):
        raise JobError(GARBLED, TASKSET)
    if len(chat) > MAX_MESSAGES:
        raise refuse(f"has over {MAX_MESSAGES} messages. Use fewer.")
    messages = []
    for each in chat:
        match each:
            case [("system" | "user" | "assistant") as role, str(text)]:
                messages.append(Message(role, text))
            case _:
                raise JobError(GARBLED, TASKSET)
    whole = "".join(message.content for message in messages)
    if not whole:
        raise refuse("is empty. Give it some text.")
    if len(whole) > MAX_PROMPT_CHARACTERS:
        raise refuse(f"is over {MAX_PROMPT_CHARACTERS:,} characters. Shorten it.")
    if SURROGATE.search(whole):
        raise refuse("has a lone surrogate, which is not text. Remove it.")
    return tuple(messages)


class _Worker:
    """One request at a time, on the job's clock."""

    def __init__(self, process: Process, files: Mapping[str, bytes], seconds: float) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process, self._requests, self._answers = process, process.stdin, process.stdout
        self._files = files
        self.limit, self._in_code = seconds, 0.0
        self.trainer: Clock = lambda: 0.0
        self.outside = Stopwatch()
        """It stands still while the worker is asked."""
        self._turn = asyncio.Lock()
        self._fault: JobError | InfraError | None = None
        self._first_printed, self._last_printed, self._printed_bytes = b"", b"", 0
        self.crash = ""
        self.printing = asyncio.create_task(self._read_prints(process.stderr))

    @property
    def printed(self) -> str:
        between = b"\n[...]\n" * (self._printed_bytes > 2 * MAX_ERROR_CHARACTERS)
        return _shown((self._first_printed + between + self._last_printed).decode(errors="replace"))

    def fail(self, message: str, file: str = TASKSET, line: int | None = None) -> Exception:
        self._fault = self._fault or JobError(message, file, line)
        return self._fault

    @property
    def seconds(self) -> float:
        return self._in_code + self.trainer()

    def overtime(self, file: str = TASKSET, line: int | None = None) -> Exception:
        if self.trainer() > self._in_code:
            return TimeoutError()
        return self.fail(
            f"The job took over {self.limit:g} seconds, most of them in its own code. "
            "Look for an endless loop, or make load() and the rewards quicker.",
            file,
            line,
        )

    async def wait_until_ready(self) -> None:
        try:
            async with time_limit(START_SECONDS):
                await self._receive(MAX_ERROR_BYTES, GARBLED)
        except (TimeoutError, JobError) as error:
            await asyncio.wait([self.printing], timeout=1)
            said = self.printed.strip()[-MAX_ERROR_CHARACTERS:] or "It gave no reason."
            raise InfraError(
                f"The sandbox failed before it ran the job. Try `aitai sandbox check`. {said}"
            ) from error

    async def ask(self, name: str, arguments: Mapping[str, Any], most: int, too_much: str) -> Any:
        async with self._turn:
            if self._fault:
                raise self._fault
            left, waited = self.limit - self.seconds, Stopwatch()
            data = json.dumps([name, {**arguments, "seconds": left}]).encode()
            self._requests.write(len(data).to_bytes(4) + data)
            try:
                with self.outside.stopped():
                    patience = SLOWDOWN * max(left, 1)
                    async with time_limit(patience, lambda: math.inf if self._fault else waited()):
                        answer = await self._receive(most, too_much)
            except TimeoutError:
                self._in_code += self.limit
                raise self.overtime() from None
            except asyncio.CancelledError:
                # The answer is still to come, and would be taken for that of the next request.
                self._fault = InfraError("The taskset was used after a call was cancelled.")
                raise
        match answer:
            case {"seconds": float(seconds)} if 0 <= seconds < math.inf:
                self._in_code += max(seconds, waited() / SLOWDOWN)
            case _:
                self._in_code += waited()
        match answer:
            case {"result": result} if not self._fault:
                return result
            case {"error": str() | None as message, "file": str(file), "line": line}:
                if file not in self._files:
                    file, line = TASKSET, None
                known = type(line) is int and 0 < line <= len(self._files.get(file, b""))
                place = file, line if known else None
                self.crash = _shown(str(answer.get("crash", ""))[: 2 * MAX_ERROR_CHARACTERS])
                if message is None:
                    raise self.overtime(*place)
                raise self.fail(printable(message[:MAX_ERROR_CHARACTERS]), *place)
        raise self.fail(GARBLED)

    async def _receive(self, most: int, too_much: str) -> Any:
        try:
            size = int.from_bytes(await self._answers.readexactly(4))
            if size > most:
                # Stray text reads as a length of hundreds of megabytes.
                raise self.fail(too_much if size < 1 << 27 else GARBLED)
            return json.loads(await self._answers.readexactly(size))
        except (ValueError, RecursionError):
            raise self.fail(GARBLED) from None
        except asyncio.IncompleteReadError:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._process.wait(), 1)
            status = self._process.returncode
            how = "closed its pipe" if status is None else f"ended with status {status}"
            raise self.fail(
                f"The job's process {how}. It exited, crashed, or ran out of memory."
            ) from None

    async def _read_prints(self, printed: asyncio.StreamReader) -> None:
        while chunk := await printed.read(1 << 16):
            room = MAX_ERROR_CHARACTERS - len(self._first_printed)
            self._first_printed += chunk[:room]
            self._last_printed = (self._last_printed + chunk[room:])[-MAX_ERROR_CHARACTERS:]
            self._printed_bytes += len(chunk)
            if self._printed_bytes > MAX_PRINTED_BYTES:
                self.fail(f"The job printed over {MAX_PRINTED_BYTES >> 20} MiB. Print less.")
                return
