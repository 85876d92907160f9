"""The taskset and harness that prime-rl is given in place of the job's own.

prime-rl imports a taskset into its launcher, its orchestrator and its environment server, none of
which can be confined. So they get this file, copied beside a socket, and it asks the worker for
each prompt and reward. The harness takes its turns in process, where verifiers' `null` harness
would install packages from the network and then start a Python for every rollout.
"""

# mypy: allow-subclassing-any, allow-untyped-decorators

import asyncio
import json
from pathlib import Path
from typing import Any

import aiohttp
import verifiers.v1 as vf
from verifiers.v1.runtimes import ProgramResult

__all__ = ["JobTaskset", "Turns"]

HERE = Path(__file__).parent


async def ask(**request: object) -> Any:
    reader, writer = await asyncio.open_unix_connection(HERE / "socket", limit=2**28)
    try:
        writer.write(json.dumps(request).encode() + b"\n")
        return json.loads(await reader.readline())
    finally:
        writer.close()


class JobTask(vf.Task[vf.TaskData]):
    @vf.reward(weight=1.0)
    async def job(self, trace: Any) -> float:
        return float(trace.info["reward"])


class JobTaskset(vf.Taskset[JobTask, vf.TasksetConfig]):
    def load(self) -> list[JobTask]:
        count = int((HERE / "count").read_text())
        return [JobTask(vf.TaskData(idx=n, prompt=f"task {n}")) for n in range(count)]


class Turns(vf.Harness[vf.HarnessConfig]):
    EXECUTES_CODE = False
    NEEDS_CONTAINER = False

    async def launch(
        self,
        ctx: Any,
        trace: Any,
        runtime: Any,
        endpoint: str,
        secret: str,
        mcp_urls: Any,
        data: Any,
    ) -> ProgramResult:
        result = await ask(rollout=trace.id, task=data.idx)
        while isinstance(result, list):
            async with aiohttp.request(
                "POST",
                f"{endpoint}/chat/completions",
                json={"model": ctx.model, "messages": result},
                headers={"Authorization": f"Bearer {secret}"},
                timeout=aiohttp.ClientTimeout(total=None),
            ) as response:
                body = await response.text()
            if not response.ok:
                await ask(failure=body[-2000:])
                return ProgramResult(exit_code=1, stdout="", stderr=body)
            reply = json.loads(body)["choices"][0]["message"]["content"] or ""
            result = await ask(rollout=trace.id, reply=reply)
        trace.info["reward"] = result
        return ProgramResult(exit_code=0, stdout="", stderr="")
