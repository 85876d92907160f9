"""A command agent's only way to the network: an HTTP CONNECT proxy with a list of hosts."""

import asyncio
import contextlib
import re
from collections.abc import Collection

import structlog

log = structlog.get_logger()

_CONNECT = re.compile(r"CONNECT ([\w.-]{1,255}):(\d{1,5}) HTTP/1\.[01]\r\n", re.ASCII)
MOST_WARNINGS = 10


class Proxy:
    def __init__(self, allowed: Collection[tuple[str, int]]) -> None:
        self._allowed = allowed
        self._refused: set[str] = set()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        head = await reader.readuntil(b"\r\n\r\n")
        match = _CONNECT.match(head.decode(errors="replace"))
        if not match or (host := (match[1].lower(), int(match[2]))) not in self._allowed:
            self._warn(f"{match[1]}:{match[2]}" if match else "a request that is not CONNECT")
            writer.write(b"HTTP/1.1 403 Not in policy.network\r\n\r\n")
            return
        try:
            far_reader, far_writer = await asyncio.open_connection(*host)
        except OSError as error:
            log.warning("the agent cannot reach a host", host=host[0], error=str(error))
            writer.write(b"HTTP/1.1 502 Bad Gateway\r\n\r\n")
            return
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with contextlib.closing(far_writer):
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))

    def _warn(self, host: str) -> None:
        if host not in self._refused and len(self._refused) < MOST_WARNINGS:
            self._refused.add(host)
            log.warning("the agent asked for a host that is not in policy.network", host=host)


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()
    with contextlib.suppress(OSError):
        writer.write_eof()
