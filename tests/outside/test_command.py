"""A program as the agent."""

import http.server
import os
import threading

import psutil
import pytest

import aitai as api
from support import guides, plugins
from support.cli import sets
from support.steered import Steered

if reason := api.list_plugins("policy_trainer")["command"].unavailable():
    pytestmark = pytest.mark.skip(reason)

CLIENT = """
import asyncio, json, pathlib, shutil, sys
from mcp import Client, StdioServerParameters, stdio_client

async def main():
    server = json.loads(pathlib.Path(".mcp.json").read_text())["mcpServers"]["aitai"]
    async with Client(stdio_client(StdioServerParameters(**server))) as client:
        print((await client.call_tool("get_task")).content[0].text)
        shutil.copytree(sys.argv[1], "job", dirs_exist_ok=True)
        print((await client.call_tool("submit")).content[0].text)
    pathlib.Path("cost_usd").write_text("0.25")

asyncio.run(main())
"""


CALL = """
import json, socket, sys

server = socket.socket(socket.AF_UNIX)
server.connect("/aitai/mcp.sock")
lines = server.makefile("rw")

def ask(method, **params):
    message = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
    print(json.dumps(message), file=lines, flush=True)
    return next(each["result"] for each in map(json.loads, lines) if "id" in each)

me = {"name": "test", "version": "1"}
ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=me)
print(ask("tools/call", name=sys.argv[1])["content"][0]["text"])
"""
"""Calls one tool, and starts much sooner than the SDK."""


@pytest.fixture
def call(tmp_path):
    (program := tmp_path / "call.py").write_text(CALL)
    return program


@pytest.fixture
def job(tmp_path):
    files = plugins.Echo().reference_job(plugins.Echo().task(0, "small"))
    return plugins.write_job(tmp_path / "my-job", files)


@pytest.fixture
def play(tmp_path):
    """Gives the episode, what the program printed, and the whole report."""

    def play(command, settings=None, family="echo", **options):
        settings = {"backend.name": "steered", "sandbox.name": "steered"} | (settings or {})
        settings |= {f"policy.{key}": value for key, value in options.items()}
        out = api.cli.new_folder(tmp_path / "evals")
        where = {"settings": settings, "plugins": Steered().plugins, "out": out}
        report = api.evaluate_agent(f"command:{command}", families=[family], tasks=1, **where)
        printed = (out / "plugins/policy/000-00.log").read_text()
        return report.tasks[0].episodes[0], printed, report

    return play


def test_a_program_works_through_mcp_on_the_files_that_it_wrote(play, job, tmp_path):
    (client := tmp_path / "client.py").write_text(CLIENT)
    episode, printed, report = play(f"aitai-python {client} {job}", read=[client, job])
    assert (episode.job.status, episode.job.post, report.spent_usd) == ("ok", 0.25, 0.25), printed
    assert "Echo a word." in printed and "The job is valid." in printed
    assert "score went" not in printed


@pytest.mark.parametrize("experiments", [1, 2])
def test_a_job_that_is_left_in_the_workspace_is_submitted(play, job, experiments):
    settings = {"episode.experiments": experiments}
    episode, _, _ = play(f"grep -q 'Echo a word' TASK.md && cp {job}/* job", settings, read=[job])
    assert (episode.job.status, episode.job.post) == ("ok", 0.25)


def test_checking_a_job_costs_none_of_its_reward(play, job, call):
    write = f"cp {job}/* job; seq 30000 > job/data.txt; seq 20 | split -l1 - job/part"
    check = f"aitai-python {call} validate"
    stray = rf"printf '\377' > job/stray; {check}; echo 1 > job/stray; {check}; rm job/stray"
    unchecked, _, _ = play(write, read=[job])
    checked, printed, _ = play(
        f"{write}; {stray}; aitai-python {call} list_files", read=[job, call]
    )
    assert (checked.job.status, checked.reward) == ("ok", unchecked.reward)
    refusal, verdict, files = printed.split("\n", 2)
    assert "job/stray is not UTF-8" in refusal and "The job is valid" in verdict
    assert "data.txt" in files and files.count("part") == 20 and "stray" not in files


def test_a_change_that_was_only_checked_is_trained_before_it_is_submitted(play, job, call):
    longer = "sed -i 's/max_steps = 3/max_steps = 9/' job/job.toml"
    tool = f"aitai-python {call}"
    command = f"cp {job}/* job; {tool} run_experiment; {longer}; {tool} validate"
    episode, _, _ = play(command, {"episode.experiments": 2}, read=[job, call])
    assert (episode.submitted, episode.job.post) == (2, 0.75)


def test_the_workspace_of_a_repair_task_holds_the_job_to_repair(play):
    episode, printed, _ = play("ls job", {"tasks.kinds": ["repair"]}, "triage")
    assert episode.kind == "repair" and {"job.toml", "taskset.py"} <= set(printed.split())


@pytest.mark.parametrize(
    ("command", "limit"),
    [
        ("for i in 1 2 3; do aitai-python -c '{hold}' & done", "100 MB of memory"),
        ("for at in . /tmp ~ /dev/shm; do head -c 3M /dev/zero > $at/a; done", "10 MB of disk"),
        ("exec 3> a; rm a; head -c 11M /dev/zero >&3", "10 MB of disk"),
    ],
)
def test_a_program_is_stopped_when_all_its_parts_pass_a_limit(play, command, limit):
    hold = 'import time; held = b"x" * (40 << 20); time.sleep(60)'
    command = f"touch /dev/a || {{ {command.format(hold=hold)}; sleep 60; }}"
    episode, _, _ = play(command, memory_mb=100, disk_mb=10)
    assert f"The command was stopped: it used over {limit}." in episode.job.error


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("true", "exited with status 0. It wrote no job."),
        ("echo no key >&2; exit 3", "status 3. Its output ends: no key"),
        ("kill -SEGV $$", "status 139"),
        ("setsid sleep {mark} & sleep {mark}", "ran out of time after 1 seconds"),
        ("setsid sleep {mark} & exit 0", "exited with status 0"),
        ("echo steps = 1 > job/job.toml", "status 0. taskset.py: This file is missing"),
        (r"printf '\377' > job/data.bin", "job/data.bin is not UTF-8 text"),
    ],
)
def test_a_program_that_fails_gets_a_clear_status_and_leaves_no_process(play, command, cause):
    mark = f"600.{os.getpid()}"
    episode, _, _ = play(command.format(mark=mark), seconds=1 if "time" in cause else 60)
    assert (episode.job.status, episode.reward.total) == ("invalid", 0)
    assert cause in episode.job.error
    assert not [p for p in psutil.process_iter(["cmdline"]) if mark in (p.info["cmdline"] or ())]


def test_a_program_finds_no_family_no_run_and_no_variable_that_was_not_named(
    play, tmp_path, monkeypatch
):
    monkeypatch.setenv("NAMED", "a value for the agent")
    names = ["aitai_families", "triage.py", "hidden-seed", ".git", ".unfinished", "TASK.md"]
    search = " -o ".join(f"-name {each}" for each in names)
    family = guides.ROOT / "task_families/aitai_families/triage.py"
    episode, printed, _ = play(
        f"find / -path /proc -prune -o -path /usr/share -prune -o \\( {search} \\) -print"
        f" 2>/dev/null; echo ---; ln -s {family} job/a; ln -s {family.parent} job/b; mkfifo job/c;"
        ' cat /proc/[0-9]*/environ; test "$NAMED" = "a value for the agent" && echo given',
        env=["NAMED"],
    )
    found, environment = printed.split("---")
    assert found.split() == ["/workspace/TASK.md"] and "It wrote no job" in episode.job.error
    assert "NAMED=<hidden>" in environment and "given" in environment
    assert "AITAI_HIDDEN_SEED" not in environment


def test_a_program_reaches_only_the_hosts_that_are_named(play):
    class Hello(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(204)
            self.end_headers()

    servers = [http.server.HTTPServer(("127.0.0.1", 0), Hello) for _ in range(2)]
    for server in servers:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    named, other = (server.server_port for server in servers)
    program = f"""
import http.client, os
for port in {named}, {other}:
    proxy = http.client.HTTPConnection(os.environ["HTTPS_PROXY"].removeprefix("http://"))
    proxy.set_tunnel("127.0.0.1", port)
    for way in http.client.HTTPConnection("127.0.0.1", port), proxy:
        try:
            way.request("GET", "/")
            print(way.getresponse().status)
        except OSError:
            print("refused")
"""
    _, printed, _ = play(f"aitai-python -c '{program}'", network=[f"127.0.0.1:{named}"])
    for server in servers:
        server.shutdown()
        server.server_close()
    assert printed.split() == ["204", "204", "refused", "refused"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "could not start: .*not found.*policy.read"),
        ({"read": [guides.ROOT]}, "may not read .* it would see into"),
        ({"read": ["absent"]}, "does not exist"),
        ({"env": ["ABSENT_KEY"]}, "is not set"),
        ({"env": ["KEY=value"]}, "takes only names"),
        ({"network": ["https://api.example.com/v1"]}, "no scheme or path"),
    ],
)
def test_a_wrong_setup_stops_the_evaluation_and_is_not_scored(play, options, cause):
    with pytest.raises(api.ConfigError, match=cause):
        play("no-such-agent", **options)


def test_compare_ranks_evaluations_on_the_tasks_that_they_share(aitai, job, tmp_path):
    common = ["--family", "echo", *sets({"backend.name": "instant", "sandbox.name": "landlock"})]
    copying = [f"command:cp {job}/* job; echo 0.5 > cost_usd", *sets({"policy.read": [str(job)]})]
    aitai("eval", "command:true", *common, "--tasks", 3, "--out", "idle")
    aitai("eval", *copying, *common, "--tasks", 2, "--out", "copier")
    best, worst = aitai.json("compare", "idle", "copier")["evaluations"]
    assert (best["evaluation"], best["usd_per_episode"], best["gain"]["n"]) == ("copier", 0.5, 2)
    assert worst["behind_best"]["mean"] == -best["reward"]["mean"] < 0
    assert "$0.50" in aitai("compare", "idle", "copier").stdout

    report = (path := tmp_path / "idle/eval.json").read_text()
    newer = [(f'"{each}_version": "1"', f'"{each}_version": "2"') for each in ("family", "kind")]
    for old, new in ('"small"', '"full"'), ('"examples"', '"write"'), *newer:
        path.write_text(report.replace(old, new))
        assert "no task in common" in aitai("compare", "idle", "copier", code=2).stderr


def test_the_guides_commands_run(aitai, tmp_path):
    (tmp_path / "examples").symlink_to(guides.ROOT / "examples")
    sections = "Connect an MCP client", "Score a command-line agent"
    check, evaluate = guides.commands("docs/agents.md", *sections)
    assert aitai.json(*check[1:], "--sandbox", "landlock")["valid"]
    simulated = sets({"backend.name": "instant", "sandbox.name": "landlock"})
    assert aitai.json(*evaluate[1:], *simulated)["reward"]["mean"] == 0
