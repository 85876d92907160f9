"""An MCP client's lines of JSON-RPC, and the answer to one that is no message."""

import asyncio
import re
from collections.abc import AsyncIterator

from mcp import types

LINE_BYTES = 2**27
"""Room for a job's largest file as JSON."""
EDGE_BYTES = 256

_ID = rb'"id"\s*:\s*(?:(-?\d{1,18})|"([\w.:-]*)")\s*'
_PLAIN_FIELD = rb'"\w+"\s*:\s*"[^"\\]*"\s*'
_ID_FIRST = re.compile(rb"\s*\{\s*(?:%b,\s*)*%b[,}]" % (_PLAIN_FIELD, _ID))
_ID_LAST = re.compile(rb"%b(?:,\s*%b)*\}\s*$" % (_ID, _PLAIN_FIELD))


async def read_lines(reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
    """A line that is over `LINE_BYTES` stays so, but loses its middle."""
    line = bytearray()
    while data := await reader.read(2**16):
        for piece in re.split(rb"(?<=\n)", data):
            line += piece
            del line[LINE_BYTES:-EDGE_BYTES]
            if piece.endswith(b"\n"):
                if line.strip():
                    yield bytes(line)
                line.clear()
    if line.strip():
        yield bytes(line)


def refusal(line: bytes) -> types.JSONRPCError | None:
    """The error for a line that cannot be served."""
    if len(line) > LINE_BYTES:
        advice = "Send smaller files, or have the job make its data."
        return _error(line, types.INVALID_REQUEST, f"A line is over {LINE_BYTES:,} bytes. {advice}")
    try:
        types.jsonrpc_message_adapter.validate_json(line.decode(errors="replace"), by_name=False)
    except ValueError as error:
        first = error.errors()[0]  # type: ignore[attr-defined]
        if first["type"] == "json_invalid":
            return _error(line, types.PARSE_ERROR, f"Parse error. {first['msg']}.")
        return _error(line, types.INVALID_REQUEST, "A line must be one JSON-RPC 2.0 message.")
    return None


def _error(line: bytes, code: int, message: str) -> types.JSONRPCError:
    """Only an error with its request's id ends a client's wait. Clients put that first or last."""
    found = _ID_FIRST.match(line[:EDGE_BYTES]) or _ID_LAST.search(line[-EDGE_BYTES:])
    request = found and (int(found[1]) if found[1] else found[2].decode())
    error = types.ErrorData(code=code, message=message)
    return types.JSONRPCError(jsonrpc="2.0", id=request, error=error)
