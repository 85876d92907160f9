"""Starts `onboard` in another Python, here or over SSH, and makes calls to it."""

import asyncio
import contextlib
import io
import itertools
import json
import zipfile
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

from aitai import AitaiError, InfraError, JobError

# Reads the program without buffering, so that the requests behind it stay in the pipe.
LOADER = """
import asyncio, io, os, pathlib, sys, tempfile, zipfile
archive = b""
while len(archive) < {size}:
    archive += os.read(0, {size} - len(archive)) or sys.exit(1)
with tempfile.TemporaryDirectory(prefix="aitai-") as folder:
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
    sys.path[0] = folder
    try:
        from onboard.worker import serve
    except ModuleNotFoundError as error:
        sys.exit(f"{{sys.executable}} is not prime-rl's Python: {{error}}. Check backend.python.")
    asyncio.run(serve(pathlib.Path(folder), {silence}))
"""
LAUNCHER = 'p=$(command -v "$0") || { echo "There is no $0." >&2; exit 127; }; exec "$p" -c "$1"'

Spawn = Callable[[list[str]], Awaitable[Any]]
"""Runs a command, and gives an asyncio or asyncssh process whose three streams carry bytes."""


def _program() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(Path(__file__).with_name("onboard").glob("*.py")):
            archive.writestr(f"onboard/{path.name}", path.read_bytes())
    return buffer.getvalue()


class Link:
    """The orchestrator's end of `onboard.protocol`. A call may be cancelled, and another made."""

    def __init__(self, name: str, process: Any) -> None:
        self.name, self.lost = name, False
        self._process = process
        self._ids = itertools.count()
        self._answers: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue()
        self._errors = b""

    async def call(self, call: str, within: float | None, **fields: object) -> Any:
        number = next(self._ids)
        self.send(json.dumps({"id": number, "call": call, **fields}).encode() + b"\n")
        try:
            async with asyncio.timeout(within):
                answer = await self._answer(number)
        except TimeoutError:
            self.lost = True
            raise InfraError(f"{self.name} took over {within:.0f} s to answer `{call}`.") from None
        match answer.get("fault"):
            case {"blame": "job", "message": message, "file": file}:
                raise JobError(message, file)
            case {"blame": blame, "message": message}:
                raise (InfraError if blame == "machine" else AitaiError)(f"{self.name}: {message}")
        return answer["result"]

    async def _answer(self, number: int) -> dict[str, Any]:
        while not self.lost and (answer := await self._answers.get()):
            if answer["id"] == number:
                return answer
        output = self._errors.decode(errors="replace").strip()
        last = f" Its last output: {output}" if output else ""
        raise InfraError(f"{self.name} stopped answering.{last}")

    def send(self, data: bytes) -> None:
        # If the session has ended, `listen` says so.
        with contextlib.suppress(OSError):
            if not self.lost:
                self._process.stdin.write(data)

    async def listen(self) -> None:
        """Read the program's output until it ends or the connection breaks."""
        await asyncio.gather(self._read_answers(), self._keep_errors(), return_exceptions=True)
        self.lost = True
        self._answers.put_nowait(None)

    async def _read_answers(self) -> None:
        line = bytearray()
        # A long line comes in pieces.
        while piece := await self._process.stdout.readline():
            line += piece
            if line.endswith(b"\n"):
                # A login script may print before the program starts.
                if line.startswith(b'{"id"'):
                    self._answers.put_nowait(json.loads(line))
                line.clear()

    async def _keep_errors(self) -> None:
        while chunk := await self._process.stderr.read(2**16):
            self._errors = (self._errors + chunk)[-2000:]

    async def beat(self, seconds: float) -> None:
        while True:
            self.send(b"\n")
            await asyncio.sleep(seconds)


@contextlib.asynccontextmanager
async def open_link(name: str, spawn: Spawn, python: str, silence: float) -> AsyncIterator[Link]:
    """The program ends, with all that it started, on leaving or after `silence` seconds alone."""
    program = _program()
    loader = LOADER.format(size=len(program), silence=silence)
    process = await spawn(["sh", "-c", LAUNCHER, python, loader])
    link = Link(name, process)
    link.send(program)
    listening = asyncio.create_task(link.listen())
    beating = asyncio.create_task(link.beat(min(15, silence / 10)))
    try:
        yield link
    finally:
        beating.cancel()
        with contextlib.suppress(OSError):
            process.stdin.write_eof()
        # Wait for it to free the GPU, which the next session may want at once.
        await asyncio.wait([listening], timeout=5)
        listening.cancel()
