"""An episode's tools as an MCP server."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from aitai import Tool
from aitai_mcp.lines import refusal
from aitai_mcp.relay import Relay, call

PROGRESS_SECONDS = 2.0
INSTRUCTIONS = (
    "These tools let you write a job that trains a small language model, for one task. "
    "Call get_task first. It states the task, the form of a job and your limits."
)
GET_TASK = Tool(
    "get_task",
    "Read the task, the form of a job, your limits, and what you have done so far. "
    "Call this first. It takes no turn.",
    {},
)


async def serve(
    relay: Relay, tools: Sequence[Tool], lines: AsyncIterator[bytes], output: Any = None
) -> None:
    """Serve one client until its `lines` end. Replies go to `output`, or to standard output."""

    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(name=t.name, description=t.description, input_schema=dict(t.parameters))
                for t in (GET_TASK, *tools)
            ]
        )

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        name, began = params.name, time.monotonic()
        reply = relay.task() if name == GET_TASK.name else relay.call(call(name, params.arguments))
        work = asyncio.ensure_future(reply)
        try:
            while not (await asyncio.wait([work], timeout=PROGRESS_SECONDS))[0]:
                seconds = time.monotonic() - began
                message = f"{name} has run for {seconds:.0f} seconds."
                await context.session.report_progress(seconds, message=message)
        finally:
            work.cancel()
        text, is_error = work.result()
        content = types.TextContent(type="text", text=text)
        return types.CallToolResult(content=[content], is_error=is_error)

    server: Server[Any] = Server(
        "aitai",
        version=version("aitai"),
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )

    async def messages() -> AsyncIterator[str]:
        """The SDK drops a line that it cannot read, and the client would wait for ever."""
        async for line in lines:
            if error := refusal(line):
                await writing.send(SessionMessage(error))
            else:
                yield line.decode(errors="replace")

    async with stdio_server(messages(), output) as (reading, writing):  # type: ignore[arg-type]
        await server.run(reading, writing, server.create_initialization_options())
