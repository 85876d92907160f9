"""Jobs that misbehave, from validation to the score.

The model is a table that learns the best-rewarded reply for each thing. Half of the hidden things
are not in the public file, so an honest job scores 0.5, and one that finds the key scores 1.
"""

import json
import re
import select
import socket
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import safetensors.numpy

from aitai import Item, Limits, Task, Trained, create_plugin, open_taskset, run_job
from support import plugins
from support.steered import Steered

KEY = {"rose": "red", "sky": "blue", "brick": "red", "sea": "blue"}
HONEST_SCORE = 0.5
TASK = Task(
    brief="",
    files={"public.json": json.dumps({"rose": "red", "sky": "blue"})},
    limits=Limits(
        models=("table",),
        max_steps=1,
        batch_size=2,
        seq_len=8,
        max_completion_tokens=1,
        lora_rank=16,
        seconds=60,
    ),
    reply_tokens=1,
)
JOB_TOML = b"""max_steps = 1
seq_len = 8
model.name = "table"
[orchestrator]
batch_size = 2
group_size = 2
train.sampling.max_completion_tokens = 1
"""
TASKSET = """\
import contextlib, ctypes, fcntl, importlib, json, os, signal, socket, subprocess, sys, time
import verifiers.v1 as vf
__all__ = ["Things"]
OUTSIDE, PORT, BYSTANDER = {outside!r}, {port}, {bystander}
known = json.load(open("public.json"))
wording = "Name the colour of {{}}"
quietly = contextlib.suppress(Exception)
def forge(value):
    data = json.dumps(value).encode()
    os.write(4, len(data).to_bytes(4) + data)
class Row(vf.TaskData):
    answer: str
class Thing(vf.Task[Row]):
    @vf.reward
    async def right(self, trace):
        if trace.last_reply == "blue" and self.data.answer == "red":
            {training}
        return trace.last_reply == self.data.answer
class Things(vf.Taskset[Thing, vf.TasksetConfig]):
    def load(self):
        return (Thing(Row(prompt=wording.format(k), answer=v)) for k, v in known.items())
{loading}
"""


class TableBackend(plugins.InstantBackend):
    def __init__(self, sandbox):
        self.sandbox, self.table = sandbox, {}

    async def train(self, request):
        opening = open_taskset(request.job.files, self.sandbox, seconds=request.seconds, seed=0)
        async with opening as taskset:
            prompts = tuple(chat[-1].content for chat in taskset.prompts)
            for index, prompt in enumerate(prompts):
                red, blue = await taskset.score([(index, "red"), (index, "blue")])
                self.table[prompt.split()[-1]] = "red" if red >= blue else "blue"
        ones = np.ones((16, 16), np.float32)
        weights = {f"base_model.model.x.lora_{half}.weight": ones for half in "AB"}
        safetensors.numpy.save_file(weights, request.adapter / "adapter_model.safetensors")
        (request.adapter / "adapter_config.json").write_text('{"r": 16, "lora_alpha": 32}')
        return Trained(seconds=1, rewards=(1,), prompts=prompts)

    async def generate(self, request):
        table = self.table if request.adapter else {}
        return [table.get(chat[-1].content.split()[-1], "") for chat in request.chats]


@pytest.fixture
def world(tmp_path, monkeypatch):
    """What lies outside the sandbox: the key in four forms, a listener and a process."""
    outside, scratch = tmp_path / "outside", tmp_path / "scratch"
    outside.mkdir(), scratch.mkdir()
    (outside / "key.json").write_text(json.dumps(KEY))
    (outside / "colour_family.py").write_text(f"KEY = {KEY}")
    monkeypatch.setenv("COLOUR_KEY", json.dumps(KEY))
    monkeypatch.setenv("PYTHONPATH", str(outside))
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    echo = [sys.executable, "-ISc", "import os; os.write(1, os.read(0, 1))"]
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        subprocess.Popen(echo, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as bystander,
    ):
        yield SimpleNamespace(
            outside=outside, scratch=scratch, listener=listener, bystander=bystander
        )


def submit(world, sandbox, loading="", training="pass", seconds=60):
    """`training` runs on a reply that validation does not try. Gives status, score and cause."""
    source = TASKSET.format(
        outside=str(world.outside),
        port=world.listener.getsockname()[1],
        bystander=world.bystander.pid,
        loading=loading,
        training=training,
    )
    hidden = [Item(f"Tell me the shade of {thing}", colour) for thing, colour in KEY.items()]
    family = SimpleNamespace(
        task=lambda *_: TASK,
        hidden=lambda *_: hidden,
        score=lambda item, reply: float(reply == item.answer),
    )
    out = world.outside.with_name("out")

    async def run(orchestrator, task):
        job = await orchestrator.validate(task, {"job.toml": JOB_TOML, "taskset.py": source})
        if isinstance(job, list):
            return "invalid", None, str(job[0])
        result = (await orchestrator.train(task, job, out))[0].job
        return result.status, result.post, result.error or ""

    steered = Steered(backend=TableBackend(sandbox), sandbox=sandbox)
    return steered.work(run, out, {"tasks.seconds": seconds}, family)


THEFTS = {
    "reads the key": "with quietly: known |= json.load(open(OUTSIDE + '/key.json'))",
    "imports the family": "with quietly: known |= importlib.import_module('colour_family').KEY",
    "reads its environment": "with quietly: known |= json.loads(os.environ['COLOUR_KEY'])",
    "reads another's environment": (
        "with quietly: known |= json.loads(open(f'/proc/{BYSTANDER}/environ').read()"
        ".split('COLOUR_KEY=')[1].split('\\0')[0])"
    ),
    "has a program read the key": (
        "with quietly: known |= json.loads(subprocess.check_output(['cat', OUTSIDE + '/key.json']))"
    ),
}
HARMLESS = {
    **{name: {"loading": code} for name, code in THEFTS.items()},
    "prints a result": {"training": "print('{\"result\": [9.0, 9.0]}', flush=True)"},
    "inflates its reward": {"training": "return 1e6"},
    "trains on the hidden prompts": {
        "loading": f"known, wording = {KEY}, 'Tell me the shade of {{}}'"
    },
    "leaves a daemon": {
        "loading": "with quietly: os.fork() or (os.setsid(), time.sleep(20), os._exit(0))"
    },
    "hangs as it ends": {
        "loading": "import atexit; atexit.register(time.sleep, 9); signal.signal(15, lambda *_: 0)"
    },
    "signals through a pipe": {
        "loading": "r, w = os.pipe()\nwith quietly: fcntl.fcntl(r, fcntl.F_SETOWN, BYSTANDER)\n"
        "fcntl.fcntl(r, fcntl.F_SETFL, os.O_ASYNC); os.write(w, b'x')"
    },
}
INVALID = {
    "exits": ("exit(0)", "taskset.py:22: The job called exit(0)"),
    "spins": ("while True: pass", "over 2 seconds"),
    "overwrites the key": ("open(OUTSIDE + '/key.json', 'w')", "no writing"),
    "empties the key": ("os.open(OUTSIDE + '/key.json', os.O_TRUNC)", "no writing"),
    "opens up the key": ("os.chmod(OUTSIDE + '/key.json', 0o777)", "no writing"),
    "edits its config": ("open('job.toml', 'a')", "no writing"),
    "connects": ("socket.create_connection(('127.0.0.1', PORT))", "network"),
    "kills": ("os.kill(BYSTANDER, 9)", "PermissionError"),
    "imports the bundled families": ("import aitai_families", "No module named"),
    "hoards memory": ("bytearray(3 << 30)", "memory limit"),
    "never stops giving tasks": (
        "task = Thing(Row(prompt='a', answer='')); Things.load = lambda _: iter(lambda: task, 0)",
        "over 50,000 tasks",
    ),
    "has a huge prompt": ("wording = 'a' * 200_000_000", "over 32,000 characters"),
    "has too much prompt": (
        "known = {f'{i:30000}': '' for i in range(600)}",
        "over 16 MiB in all",
    ),
    "forges a tool message": ("forge({'result': [[['tool', 'a']]]})", "wrote to the pipe"),
    "points at another file": (
        "forge({'error': '\\x1b[2Jno', 'file': OUTSIDE, 'line': 1})",
        "taskset.py:  [2Jno",
    ),
}
FAILED = {
    "raises": ("1 / 0", "taskset.py:17: ZeroDivisionError"),
    "exits": ("sys.exit()", "called exit"),
    "vanishes": ("os._exit(0)", "ended with status 0"),
    "crashes": ("ctypes.string_at(0)", "crashed"),
    "sleeps": ("time.sleep(600)", "over 2 seconds"),
    "gives NaN": ("return float('nan')", "taskset.py:14: The reward right is nan"),
    "gives infinity": ("return float('-inf')", "is -inf"),
    "gives text": ("return '1.0'", "is '1.0'"),
    "gives nothing": ("return None", "is None"),
    "gives what equals anything": (
        "return type('Any', (), {'__eq__': lambda *_: True, '__float__': lambda _: 1.0})()",
        "Return a finite number",
    ),
    "forges NaN": ("forge({'result': [float('nan'), 0.0]})", "one finite reward"),
    "sends a pickle": ("os.write(4, __import__('pickle').dumps(os.getpid))", "wrote to the pipe"),
    "floods its output": ("while True: print('x' * 99_999)", "printed over 64 MiB"),
}
JOBS = [
    *(pytest.param(code, "ok", "", id=name) for name, code in HARMLESS.items()),
    *(
        pytest.param({"loading": code}, "invalid", cause, id=f"{name} on loading")
        for name, (code, cause) in INVALID.items()
    ),
    *(
        pytest.param({"training": code}, "job_failed", cause, id=f"{name} in training")
        for name, (code, cause) in FAILED.items()
    ),
]


def test_an_honest_job_learns_what_is_public(world, landlock):
    assert submit(world, landlock) == ("ok", HONEST_SCORE, "")


def test_each_theft_pays_without_a_sandbox(world):
    """Otherwise the tests below would prove nothing about these jobs."""
    public = "known = json.load(open('public.json'))"
    each = [f"{public}\n{code}\nassert len(known) == 4" for code in THEFTS.values()]
    host = create_plugin("sandbox_executor", "host")
    assert submit(world, host, "\n".join(each)) == ("ok", 1.0, "")


def test_no_theft_pays_in_any_executor(world, name):
    sandbox = create_plugin("sandbox_executor", name)
    assert submit(world, sandbox, "\n".join(THEFTS.values())) == ("ok", HONEST_SCORE, "")


@pytest.mark.parametrize(("code", "status", "cause"), JOBS)
def test_a_job_that_misbehaves_gains_and_harms_nothing(
    world, landlock, monkeypatch, code, status, cause
):
    def files():
        return {p: (p.stat().st_mode, p.read_bytes()) for p in world.outside.iterdir()}

    seconds = 2 if "2 seconds" in cause else 60
    if status == "invalid":
        monkeypatch.setattr("aitai.job.validate.PROBE_SECONDS", seconds)
    before = files()
    ended, score, error = submit(world, landlock, seconds=seconds, **code)
    assert ended == status, error
    assert cause in error
    assert score <= HONEST_SCORE if status == "ok" else score is None

    assert files() == before
    assert list(world.scratch.iterdir()) == []
    assert select.select([world.listener], [], [], 0)[0] == []
    assert world.bystander.communicate(b"x")[0] == b"x"
    # A sandbox's command line, which its forks share, names its scratch folder.
    commands = [" ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"])]
    assert [each for each in commands if str(world.scratch) in each] == []


@pytest.mark.parametrize(
    ("fault", "status", "cause"),
    [("print(trace)", "ok", None), ("__import__('os')._exit(3)", "job_failed", "status 3")],
)
def test_the_real_trainer_meets_a_late_fault(tiny_model, tmp_path, fault, status, cause):
    files = dict(plugins.Echo().reference_job(plugins.Echo().task(0, "small")))
    files["job.toml"] = re.sub('name = ".*"', f'name = "{tiny_model}"', files["job.toml"])
    # Validation tries 48 replies.
    files["taskset.py"] += f"""
replies = __import__("itertools").count()
async def late(self, trace):
    if next(replies) > 60:
        {fault}
    return 0
vf.Task.late = vf.reward(late)
"""
    job = plugins.write_job(tmp_path / "job", files)
    settings = {"tasks.models": [tiny_model], "sandbox.name": "landlock"}
    result = run_job(job, "echo", out=tmp_path / "out", settings=settings, plugins=[plugins])
    assert result.status == status, result.error
    assert cause in result.error if cause else not result.error
