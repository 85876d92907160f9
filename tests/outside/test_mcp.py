"""`aitai mcp`, as the official SDK's client meets it."""

import asyncio
import base64
import contextlib
import gzip
import json
import os
import re
import signal
import subprocess
import sys
import tomllib
from subprocess import PIPE

import psutil
import pytest
from mcp import Client, StdioServerParameters, stdio_client

from aitai import load_setup, read_run
from support import guides, plugins
from support.cli import sets

pytestmark = pytest.mark.anyio

SIMULATED = {"backend.name": "instant", "sandbox.name": "landlock"}
TASK = load_setup(plugins=[plugins]).task("echo", 0)
JOB = plugins.Echo().reference_job(TASK.task)


class Agent:
    def __init__(self, client):
        self.client, self.heard = client, []

    async def __call__(self, tool, fails=False, progress=None, **arguments):
        result = await self.client.call_tool(tool, arguments, progress_callback=progress)
        self.heard.append(text := result.content[0].text)
        assert result.is_error == fails, text
        return text

    async def write(self, files):
        for path, content in files.items():
            await self("write_file", path=path, content=content)


@contextlib.asynccontextmanager
async def connected(aitai, settings, family="echo", mode="auto"):
    flags = ["--family", family, "--out", "run", *sets(settings)]
    server = StdioServerParameters(
        command=sys.executable,
        args=["-m", "aitai", "mcp", *flags],
        cwd=aitai.cwd,
        env=os.environ | aitai.env,
    )
    with (aitai.cwd / "server.log").open("a") as log:
        async with Client(stdio_client(server, log), mode=mode) as client:
            yield Agent(client)


async def test_a_client_fixes_a_broken_job_which_trains_and_is_reported(aitai, tiny_model):
    real = {"tasks.models": [tiny_model], "sandbox.name": "landlock"}
    job = plugins.Echo().reference_job(
        load_setup(None, real, plugins=[plugins]).task("echo", 0).task
    )
    async with connected(aitai, real) as agent:
        tools = [each.name for each in (await agent.client.list_tools()).tools]
        assert {"get_task", "write_file", "submit"} < set(tools)
        assert not (aitai.cwd / "run").exists()
        assert "Echo a word." in await agent("get_task")
        await agent.write(job | {"job.toml": job["job.toml"].replace("max_steps", "max_step")})
        assert "Did you mean max_steps?" in await agent("submit", fails=True)
        assert "not valid" in await agent("validate", fails=True)
        await agent("write_file", path="notes.txt", content="Error: only a note")
        assert await agent("read_file", path="notes.txt") == "Error: only a note"
        await agent("edit_file", path="job.toml", old="max_step", new="max_steps")
        before_the_end = "".join(agent.heard)
        assert "The hidden score went from" in await agent("submit")
        assert "the episode is over" in await agent("list_files", fails=True)

    assert "hidden score" not in before_the_end.replace(agent.heard[0], "")
    assert not any(item.prompt in text for item in TASK.hidden for text in agent.heard)
    [episode] = aitai.episodes("run")
    assert (episode["status"], episode["submissions"], len(episode["curve"])) == ("ok", 2, 3)
    assert aitai.json("status", "run")["state"] == "finished"
    assert (aitai.cwd / "run/episodes/0001-00-00/result.json").is_file()
    aitai("report", "run")
    packed = re.findall(r"H4sI[\w+/=]+", (aitai.cwd / "run/report.html").read_text())
    assert any(b"mean max_steps?" in gzip.decompress(base64.b64decode(each)) for each in packed)


async def test_experiments_show_progress_can_be_cancelled_and_outlive_the_client(aitai):
    settings = SIMULATED | {"episode.experiments": 3, "backend.seconds": 3}
    async with connected(aitai, settings, mode="legacy") as agent:
        await agent.write(JOB)
        waited = []

        async def progress(seconds, total, message):
            waited.append(seconds)

        assert "from 0.00 to 0.25" in await agent("run_experiment", progress=progress)
        assert waited
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(agent("run_experiment"), 0.5)
        assert "It was cancelled" in await agent("read_result", experiment=2)
        await agent.write({"notes.txt": "The first was fine."})

    async with connected(aitai, settings) as agent:
        assert "run_experiment: Experiment 1 took" in await agent("get_task")
        assert await agent("read_file", path="notes.txt") == "The first was fine."
        await agent.write({"notes.txt": "Submit the first."})
        [server] = [p for p in psutil.Process().children() if "mcp" in p.cmdline()]
        server.send_signal(signal.SIGKILL)

    async with connected(aitai, settings) as agent:
        assert await agent("read_file", path="notes.txt") == "Submit the first."
        assert "went from 0.00 to 0.25" in await agent("submit", experiment=1)
    [episode] = read_run(aitai.cwd / "run").episodes
    assert [each.status for each in episode.series] == ["ok", "job_failed"]


async def test_the_episodes_limits_hold_and_its_folder_takes_no_other_task(aitai):
    async with connected(aitai, SIMULATED | {"episode.max_turns": 2}) as agent:
        assert "takes path" in await agent("read_file", fails=True, file="train.jsonl")
        assert "ran out of turns" in await agent("list_files")
    assert read_run(aitai.cwd / "run").episodes[0].job.status == "invalid"
    refused = aitai("mcp", "--family", "echo", "--seed", 1, "--out", "run", code=2)
    assert "seed: 0 -> 1" in refused.stderr


async def test_a_users_table_is_a_task(aitai):
    rows = [f"ticket number {n},{'red' if n % 3 else 'blue'}" for n in range(120)]
    (aitai.cwd / "tickets.csv").write_text("\n".join(["text,team", *rows]))
    async with connected(aitai, SIMULATED, "table:tickets.csv?input=text&target=team") as agent:
        assert "ticket number" in await agent("get_task")
        assert "train.jsonl" in await agent("list_files")


def test_a_line_that_is_no_message_gets_an_error_and_the_server_goes_on(aitai):
    def ping(number, filler=""):
        return json.dumps(
            {"method": "ping", "params": {"x": filler}, "jsonrpc": "2.0", "id": number}
        )

    half_a_character = json.dumps({"jsonrpc": "2.0", "id": "b", "method": "\ud83d"})
    answers = [
        ("\n{oops", None, -32700, "Parse error"),
        (half_a_character, "b", -32700, "Parse error"),
        ('{"id": 0}', 0, -32600, "one JSON-RPC 2.0 message"),
        (ping(7, "x" * 200_000), 7, -32600, "over 100,000 bytes"),
    ]
    small = "import aitai.cli, aitai_mcp.lines as it; it.LINE_BYTES = 100_000; aitai.cli.main()"
    command = [sys.executable, "-c", small, "mcp", "--family", "echo", *sets(SIMULATED)]
    where = {"cwd": aitai.cwd, "env": os.environ | aitai.env}
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True, **where) as server:

        def ask(line):
            print(line, file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())

        for line, number, code, cause in answers:
            reply = ask(line)
            assert (reply["id"], reply["error"]["code"]) == (number, code)
            assert cause in reply["error"]["message"]
        assert ask(ping(8, "x" * 90_000)) == {"jsonrpc": "2.0", "id": 8, "result": {}}
    assert server.returncode == 0


def test_each_sample_config_waits_longer_than_a_full_size_job():
    job = load_setup(None, {"tasks.level": "full"}).task("triage", 0).task.limits.seconds
    [as_json], [as_toml] = (
        guides.blocks("docs/agents.md", each, "Connect an MCP client") for each in ("json", "toml")
    )
    assert json.loads(as_json)["mcpServers"]["aitai"]["timeout"] > 2 * job * 1000
    assert tomllib.loads(as_toml)["mcp_servers"]["aitai"]["tool_timeout_sec"] > 2 * job
