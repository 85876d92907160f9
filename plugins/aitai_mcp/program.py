"""One start of a command agent: its sandbox, its two sockets and its output."""

import asyncio
import contextlib
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path

import attrs

from aitai import TurnRequest
from aitai.errors import redact
from aitai_mcp import server
from aitai_mcp.lines import read_lines
from aitai_mcp.options import LOOPBACK, Options
from aitai_mcp.proxy import Proxy
from aitai_mcp.relay import Relay
from aitai_mcp.workspace import Workspace
from aitai_sandboxes import start_program

OWN = Path("/aitai")
LOG_BYTES = 2**20
SHORTEST_SECRET = 8

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


@attrs.define
class Program:
    workspace: Workspace
    exited: asyncio.Task[int]
    excess: asyncio.Task[str]
    """Done only if it was stopped at a limit, which it names."""
    _output: bytearray
    _secrets: Sequence[str]

    @property
    def output(self) -> str:
        """The end of what it has printed, without the values of the variables that it was given."""
        text = self._output.decode(errors="replace")
        for secret in self._secrets:
            text = text.replace(secret, "<hidden>")
        return redact(text)


@contextlib.asynccontextmanager
async def started(
    options: Options, request: TurnRequest, relay: Relay, proxy: Proxy, run: Path
) -> AsyncIterator[Program]:
    """Leaving the context ends the program and all that it started."""

    async def mcp(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await server.serve(relay, request.tools, read_lines(reader), _Output(writer))

    async with contextlib.AsyncExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="aitai-")))
        own, work = scratch / "own", scratch / "work"
        own.mkdir()
        shutil.copy(Path(__file__).with_name("inside.py"), own)
        (own / "mcp").write_text(f"#!/bin/sh\nexec /sandbox/aitai-python {OWN}/inside.py mcp\n")
        (own / "mcp").chmod(0o755)
        workspace = Workspace(work, request, OWN / "mcp", options)
        await stack.enter_async_context(_listening(own / "mcp.sock", mcp))
        await stack.enter_async_context(_listening(own / "proxy.sock", proxy.serve))
        given = {name: os.environ[name] for name in options.env}
        local = [f"{name}:{port}" for name, port in options.hosts() if name in LOOPBACK]
        process, excess = await stack.enter_async_context(
            start_program(
                ["/sandbox/aitai-python", f"{OWN}/inside.py", "run", options.command, *local],
                work,
                readable={OWN: own, **{path: path for path in readable(options)}},
                private=[run],
                environment=given,
                memory_mb=options.memory_mb,
                disk_mb=options.disk_mb,
            )
        )
        output = bytearray()

        async def keep(stream: asyncio.StreamReader | None) -> None:
            while stream and (data := await stream.read(2**16)):
                output.extend(data)
                del output[:-LOG_BYTES]

        async def wait() -> int:
            await asyncio.gather(keep(process.stdout), keep(process.stderr))
            return await process.wait()

        exited = asyncio.create_task(wait())
        stack.callback(exited.cancel)
        secrets = [each for each in given.values() if len(each) >= SHORTEST_SECRET]
        yield Program(workspace, exited, excess, output, secrets)


def readable(options: Options) -> list[Path]:
    return [Path(os.path.normpath(Path(each).expanduser().absolute())) for each in options.read]


@contextlib.asynccontextmanager
async def _listening(path: Path, handler: Handler) -> AsyncIterator[None]:
    connections: list[asyncio.Task[None]] = []

    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # A program that breaks the protocol, or hangs up, loses only that connection.
        with contextlib.closing(writer), contextlib.suppress(Exception):
            await handler(reader, writer)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.append(asyncio.create_task(handle(reader, writer)))

    listener = await asyncio.start_unix_server(accept, path)
    try:
        yield
    finally:
        listener.close()
        for each in connections:
            each.cancel()
        await asyncio.gather(*connections, return_exceptions=True)


@attrs.frozen
class _Output:
    """A socket, as the text file that the SDK writes to."""

    _writer: asyncio.StreamWriter

    async def write(self, text: str) -> None:
        self._writer.write(text.encode())

    async def flush(self) -> None:
        await self._writer.drain()
