"""Runs a job's code in the jail, and checks everything that comes out."""

import asyncio
import contextlib
import json
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any

from . import jail
from .protocol import Fault

LOAD_SECONDS = 120
MAX_REWARD = 1e6
MAX_ANSWER_BYTES = 64 * 2**20
USER = jail.user_for(os.getpid())
PACKAGE = Path(__file__).parent
ENVIRONMENT = {
    "HOME": "/nonexistent",
    "MALLOC_ARENA_MAX": "2",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
}

Chat = list[dict[str, str]]


async def _start(module: str, *arguments: object) -> asyncio.subprocess.Process:
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-B", "-m", f"{PACKAGE.name}.{module}", str(USER), *map(str, arguments)),
        cwd=PACKAGE.parent,
        env=ENVIRONMENT,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        limit=MAX_ANSWER_BYTES,
    )


async def gaps() -> list[str]:
    """What job code could do on this machine, of the things that it must not."""
    with tempfile.TemporaryDirectory() as private:
        output, errors = await (await _start("jail", private)).communicate()
    if not output:
        raise Fault("setup", f"The jail for job code did not start:\n{errors.decode()[-2000:]}")
    report = json.loads(output)
    if report["unreadable"]:
        raise Fault(
            "setup",
            f"Job code runs as a user of its own, who cannot read {report['unreadable'][0]}. "
            "Install prime-rl and its Python where every user can read them, such as /opt.",
        )
    return list(report["gaps"])


class JobCode:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process
        self._turn = asyncio.Lock()

    async def _ask(self, request: object, key: str, file: str = "taskset.py") -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            async with self._turn:
                self._process.stdin.write(json.dumps(request).encode() + b"\n")
                answer = json.loads(await self._process.stdout.readline())
            if "error" not in answer:
                return answer[key]
            line = answer["line"] if type(answer["line"]) is int else None
            raise Fault("job", str(answer["error"])[:2000], file, line)
        except (ValueError, TypeError, KeyError, RecursionError):
            message = f"The job's code ended, or wrote over {MAX_ANSWER_BYTES >> 20} MiB."
            raise Fault("job", message, file) from None

    async def _ask_in_time(self, request: object, key: str, file: str) -> Any:
        try:
            return await asyncio.wait_for(self._ask(request, key, file), LOAD_SECONDS)
        except TimeoutError:
            raise Fault("job", f"Loading took over {LOAD_SECONDS} s.", file) from None

    async def matching(self, layers: list[str], patterns: list[str]) -> list[str]:
        """Ask this first, while the process has yet to import the job."""
        found = await self._ask_in_time(
            {"layers": layers, "patterns": patterns}, "layers", "job.toml"
        )
        if not found:
            message = f"target_modules matches no linear layer. One of them is {layers[0]}."
            raise Fault("job", message, "job.toml")
        return list(found)

    async def chats(self) -> list[Chat]:
        found = await self._ask_in_time({}, "chats", "taskset.py")
        if found and isinstance(found, list) and all(chats := list(map(_chat, found))):
            return chats
        message = "load() must give at least one task, and each a prompt made of text."
        raise Fault("job", message, "taskset.py")

    async def move(self, rollout: str, task: int, reply: str | None, last: bool) -> Chat | float:
        """The reward or, unless `last`, what the model is told next."""
        reward = await self._ask({"move": [rollout, task, reply, last]}, "result")
        if not last and (chat := _chat(reward)):
            return chat
        if type(reward) is not float or not abs(reward) <= MAX_REWARD:
            message = f"A reward must be finite and within ±{MAX_REWARD:,.0f}, not {reward!r:.40}."
            raise Fault("job", message, "taskset.py")
        return reward

    async def end(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self._process.kill()
        async with self._turn:
            await self._process.communicate()


def _chat(given: Any) -> Chat:
    """Empty, unless it is a list of messages."""
    with contextlib.suppress(TypeError, ValueError):
        chat = [{"role": role, "content": text} for role, text in given]
        if all(map(_is_message, chat)):
            return chat
    return []


def _is_message(message: Mapping[str, object]) -> bool:
    content = message["content"]
    # Encoding refuses a lone surrogate here, which the tokenizer would refuse later.
    is_text = isinstance(content, str) and content.encode() is not None
    return is_text and message["role"] in ("system", "user", "assistant")


@contextlib.asynccontextmanager
async def running(files: Mapping[str, bytes], seed: int) -> AsyncIterator[JobCode]:
    """On leaving, the job's one process is dead and its files are gone."""
    with tempfile.TemporaryDirectory(prefix="aitai-job-") as name:
        folder = Path(name).resolve()
        for relative, content in files.items():
            path = (folder / relative).resolve()
            if folder not in path.parents:
                raise Fault("job", f"The file {relative!r} lies outside the job's folder.")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        for path in (*folder.rglob("*"), folder):
            path.chmod(0o750)
            with contextlib.suppress(PermissionError):
                os.chown(path, -1, USER)
        process = await _start("guest", folder, seed)
        code = JobCode(process)
        try:
            assert process.stdout and process.stderr
            if not await process.stdout.readline():
                cause = (await process.stderr.read()).decode(errors="replace")[-2000:]
                raise Fault("machine", f"The process for job code did not start:\n{cause}")
            yield code
        finally:
            await code.end()
