"""A GPU machine, seen from the orchestrator: one SSH session that runs `onboard`."""

import asyncio
import base64
import contextlib
import hashlib
import io
import json
import shlex
import zipfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import asyncssh
import attrs
import structlog

from aitai import (
    AitaiError,
    Context,
    GenerateRequest,
    InfraError,
    JobError,
    Trained,
    TrainRequest,
    open_taskset,
)
from aitai_prime_rl.limits import GENERATE_SECONDS, TRAIN_OVERHEAD_SECONDS
from aitai_prime_rl.onboard.protocol import Survey
from aitai_prime_rl.onboard.weights import CONFIG, WEIGHTS
from aitai_prime_rl.rollouts import RolloutServer, as_json
from aitai_prime_rl.targets import matching

log = structlog.get_logger()

# Reads the program without buffering, so that the requests behind it stay in the pipe.
LOADER = """
import asyncio, io, os, pathlib, sys, tempfile, zipfile
archive = b""
while len(archive) < {size}:
    archive += os.read(0, {size} - len(archive)) or sys.exit(1)
with tempfile.TemporaryDirectory(prefix="aitai-") as folder:
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
    sys.path[0] = folder
    from onboard.worker import serve
    asyncio.run(serve(pathlib.Path(folder), {silence}))
"""


def _program() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(Path(__file__).with_name("onboard").glob("*.py")):
            archive.writestr(f"onboard/{path.name}", path.read_bytes())
    return buffer.getvalue()


def _encoded(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: base64.b64encode(content).decode() for name, content in files.items()}


def _digest(adapter: Mapping[str, bytes]) -> list[bytes]:
    return [hashlib.sha256(adapter[name]).digest() for name in (CONFIG, WEIGHTS)]


class SshMachine:
    def __init__(
        self,
        name: str,
        process: asyncssh.SSHClientProcess[bytes],
        bill: Callable[[str | None], None],
    ) -> None:
        self.name, self.bill = name, bill
        self.model: str | None = None
        self.lost = False
        self._process = process
        self._adapter: list[bytes] = []
        self._errors = b""

    async def survey(self, gpus: Sequence[str] = ()) -> Survey:
        return Survey(**await self._call("survey", 300, gpus=gpus))

    async def prepare(self, context: Context) -> None:
        """Download the models and start the sampler, which also shows that the GPU works."""
        self._layers = await self._call("prepare", 3600, names=context.models, seed=context.seed)
        self.model, self._sandbox = context.models[-1], context.sandbox

    async def train(self, request: TrainRequest) -> Trained:
        job, seconds, seed = request.job, request.seconds, request.seed
        layers = matching(self._layers[job.spec.model], job.spec.target_modules)
        async with open_taskset(job.files, self._sandbox, seconds=seconds, seed=seed) as taskset:
            self.model, self._adapter = job.spec.model, []
            rollouts = RolloutServer(taskset, request, self._send)
            try:
                with structlog.contextvars.bound_contextvars(episode=request.episode):
                    result = await self._call(
                        "train",
                        seconds + TRAIN_OVERHEAD_SECONDS,
                        rollouts.hear,
                        spec=attrs.asdict(job.spec) | {"target_modules": layers},
                        tasks=len(taskset.prompts),
                        lead_in=request.lead_in,
                        seconds=seconds,
                        seed=seed,
                    )
            except JobError as error:
                # The machine knows only that the job's code failed, not how.
                raise rollouts.fault or error from None
            finally:
                rollouts.close()
        adapter = {name: base64.b64decode(result["adapter"][name]) for name in (CONFIG, WEIGHTS)}
        for name, content in adapter.items():
            (request.adapter / name).write_bytes(content)
        self._adapter = _digest(adapter)
        return Trained(
            seconds=result["seconds"],
            rewards=tuple(result["rewards"]),
            prompts=tuple(sorted(rollouts.prompts)),
            samples=tuple(rollouts.latest),
        )

    async def generate(self, request: GenerateRequest) -> Sequence[str]:
        self.model, upload = request.model, None
        if request.adapter:
            try:
                files = {name: (request.adapter / name).read_bytes() for name in (CONFIG, WEIGHTS)}
            except OSError as error:
                raise AitaiError(f"The adapter cannot be read: {error}") from error
            upload = {} if _digest(files) == self._adapter else _encoded(files)
            self._adapter = [] if upload else self._adapter
        result = await self._call(
            "generate",
            GENERATE_SECONDS,
            name=request.model,
            adapter=upload,
            chats=[as_json(chat) for chat in request.chats],
            lead_in=request.lead_in,
            limit=request.max_tokens,
        )
        return list(result["replies"])

    async def _call(
        self, call: str, within: float, hear: Callable[..., None] | None = None, **fields: object
    ) -> Any:
        # Unless the answer is read to its end, the session is out of step and of no more use.
        self.lost = True
        try:
            async with asyncio.timeout(within):
                self._send(call=call, **fields)
                while not {"result", "fault"} & (answer := await self._read()).keys():
                    if "step" in answer:
                        log.debug("job step", machine=self.name, **answer)
                    elif hear:
                        hear(**answer)
        except TimeoutError:
            raise InfraError(f"{self.name} took over {within:g} s to {call}.") from None
        except (OSError, EOFError, asyncssh.Error) as error:
            output = self._errors.decode(errors="replace").strip()
            last = f" Its last output: {output}" if output else ""
            raise InfraError(f"{self.name} stopped answering ({error}).{last}") from error
        self.lost = False
        match answer.get("fault"):
            case {"blame": "job", "message": message, "file": file, "line": line}:
                raise JobError(message, file, line)
            case {"blame": blame, "message": message}:
                raise (InfraError if blame == "machine" else AitaiError)(f"{self.name}: {message}")
        return answer["result"]

    def _send(self, **message: object) -> None:
        # If the session has ended, the next read says so.
        with contextlib.suppress(OSError, asyncssh.Error):
            self._process.stdin.write(json.dumps(message).encode() + b"\n")

    async def _read(self) -> Any:
        while True:
            # asyncssh gives a long line in pieces.
            pieces = [await self._process.stdout.readline()]
            while not pieces[-1].endswith(b"\n"):
                if self._process.stdout.at_eof():
                    await asyncio.wait_for(self._process.wait_closed(), 10)
                    raise EOFError("the session ended")
                pieces.append(await self._process.stdout.readline())
            # A login script may print before the program starts.
            if pieces[0].startswith(b'{"'):
                return json.loads(b"".join(pieces))

    async def keep_errors(self) -> None:
        with contextlib.suppress(OSError, asyncssh.Error):
            while chunk := await self._process.stderr.read(2**16):
                self._errors = (self._errors + chunk)[-2000:]
        self.lost = True

    async def beat(self, seconds: float) -> None:
        with contextlib.suppress(OSError, asyncssh.Error):
            while True:
                self._process.stdin.write(b"\n")
                await asyncio.sleep(seconds)


@contextlib.asynccontextmanager
async def session(
    connection: asyncssh.SSHClientConnection,
    name: str,
    python: str,
    silence: float,
    bill: Callable[[str | None], None] = lambda episode: None,
) -> AsyncIterator[SshMachine]:
    """The program ends, with all that it started, on leaving or after `silence` seconds alone."""
    program = _program()
    loader = LOADER.format(size=len(program), silence=silence)
    script = 'p=$(command -v "$0") || { echo "There is no $0." >&2; exit 127; }; exec "$p" -c "$1"'
    async with connection:
        connection.set_keepalive(interval=30, count_max=4)
        try:
            command = shlex.join(["sh", "-c", script, python, loader])
            process = await connection.create_process(command, encoding=None)
            process.stdin.write(program)
        except (OSError, asyncssh.Error) as error:
            raise InfraError(f"{name} would not run a command: {error}") from error
        machine = SshMachine(name, process, bill)
        chores = [machine.keep_errors(), machine.beat(min(15, silence / 10))]
        tasks = [asyncio.create_task(each) for each in chores]
        try:
            yield machine
        finally:
            with contextlib.suppress(OSError, asyncssh.Error):
                process.stdin.write_eof()
                # Wait for it to free the GPU, which the next session may want at once.
                await asyncio.wait(tasks[:1], timeout=5)
            for task in tasks:
                task.cancel()
            connection.abort()
