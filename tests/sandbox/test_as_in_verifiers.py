"""A job means here what it means in verifiers, or is refused."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from aitai import Completion, JobError, open_taskset

WITNESS = Path(__file__).with_name("witness")


def call(name, arguments):
    return {"name": f"shop_{name}", "arguments": arguments}


CALLS = [
    call("buy", {"item": "nails", "price": "2", "why": "asked"}),
    call("buy", '{"item": "glue"}'),
    call("buy", {"item": "a barn", "price": 900}),
    call("buy", {"price": 1}),
    call("sort", {"items": '["b", "a"]'}),
    call("sort", {"items": []}),
    call("catalogue", {}),
    call("sell", {}),
]
# Each reply's text, tool calls, tokens of prompt, own tokens, and whether it was cut.
SCRIPTS = {
    "Shop.": [
        ["Off I go.", CALLS, 30, 70, False],
        ["Done.", [], 160, 2, False],
        ["One more.", [call("buy", {"item": "rope", "price": 7})], 170, 9, False],
        ["Never said.", [], 190, 3, False],
    ],
    "Talk.": [["Hello.", [], 8, 3, False], ["Well, as I was", [], 15, 4, True]],
}


def play(sandbox, files, scripts):
    async def sample(chats):
        return {place: scripts[place].pop(0) for place in chats}

    async def run():
        async with open_taskset(files, sandbox, seconds=60, seed=0) as taskset:
            return await taskset.play(range(len(scripts)), sample, turns=5, lead_in="")

    return asyncio.run(run())


def completion(text, calls, prompt_tokens, tokens, truncated):
    text += "".join(f"<tool_call>{json.dumps(each)}</tool_call>" for each in calls)
    return Completion(text, prompt_tokens=prompt_tokens, tokens=tokens, truncated=truncated)


def test_a_reward_sees_what_it_sees_under_verifiers_own_agent_and_tool_server(landlock, tmp_path):
    real = subprocess.run(
        [sys.executable, WITNESS / "in_verifiers.py"],
        input=json.dumps(SCRIPTS).encode(),
        capture_output=True,
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(WITNESS), "HOME": str(tmp_path)},
    )
    assert real.returncode == 0, real.stderr.decode()
    shop, talk = json.loads(real.stdout)
    assert shop["reward"]["state"]["bought"] == ["nails", "glue", "rope"]
    assert shop["reward"]["stop_condition"] == "broke" and talk["reward"]["is_truncated"]
    files = {"taskset.py": (WITNESS / "taskset.py").read_bytes(), "expected.json": real.stdout}
    rollouts = play(landlock, files, [[completion(*r) for r in each] for each in SCRIPTS.values()])
    assert [each.reward for each in rollouts] == pytest.approx([shop["total"], talk["total"]])


@pytest.mark.parametrize(
    ("reward", "cause"),
    [
        ("sum(trace.branches[0].logprobs)", "no token ids or log-probabilities"),
        ("trace.timing.agent.duration", "no timing"),
        ("trace.is_truncated + trace.num_output_tokens", "does not count a reply's tokens"),
    ],
)
def test_a_reward_that_reads_what_is_not_recorded_is_refused(landlock, taskset, reward, cause):
    with pytest.raises(JobError, match=f"taskset.py:8: .*{cause}"):
        play(landlock, {"taskset.py": taskset(f"return {reward}")}, [["plain text"]])
