import json
import tempfile
from pathlib import Path

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aitai import ConfigError, ExtraTool, InfraError, Tool, ToolCall, hookimpl, load_setup
from support import guides
from support.plugins import Echo, ScriptedPolicy, call, turn
from support.steered import Steered, first_request, validate

TASK = Echo().task(0, "small")
JOB = Echo().reference_job(TASK)
TOOLS = {each.name: each for each in load_setup().tools}
WRITES = [call("write_file", path=name, content=text) for name, text in JOB.items()]


class Script(ScriptedPolicy):
    def __init__(self, turns):
        self.turns, self.requests = turns, []

    async def sample(self, request):
        self.requests.append(request)
        step = self.turns[min(len(self.requests), len(self.turns)) - 1]
        if isinstance(step, Exception):
            raise step
        return step


@pytest.fixture
def play(sandbox, tmp_path_factory):
    """Gives the episode, the replies to its tool calls, and the job's files."""

    def play(*turns, **caps):
        out = tmp_path_factory.mktemp("out")
        episode, _ = Steered(Script(turns), sandbox=sandbox).work(
            lambda orchestrator, task: orchestrator.play(task, 0, out / "0"), out, {"episode": caps}
        )
        messages = json.loads((out / "0/transcript.json").read_text())
        replies = [each["content"] for each in messages if each["role"] == "tool"]
        return episode, replies, {each.name: each.read_text() for each in out.glob("0/job/*")}

    return play


def test_the_agent_mends_a_refused_job_from_its_error(play):
    broken = call("edit_file", path="taskset.py", old="self.data.answer", new="self.data.anser")
    mended = call("edit_file", path="./taskset.py", old="anser", new="answer")
    episode, replies, job = play(
        turn(call("list_files"), call("read_file", path="train.jsonl")),
        turn(*WRITES, broken, call("submit")),
        turn(mended, call("submit")),
    )
    line = next(i for i, s in enumerate(JOB["taskset.py"].split("\n"), 1) if "data.answer" in s)
    assert replies[0].startswith("train.jsonl (") and replies[1] == TASK.files["train.jsonl"]
    assert f"taskset.py:{line}: AttributeError" in replies[5]
    assert (episode.submissions, episode.job.status, job) == (2, "ok", {**TASK.files, **JOB})


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (ToolCall("", "<oops"), "malformed"),
        (call("write"), "Did you mean write_file?"),
        (ToolCall("read_file", "{path}"), "not valid JSON"),
        (ToolCall("write_file", '{"path": "a", "content": "impo'), "cut off"),
        (ToolCall("write_file", '{"path": "a", '), "cut off"),
        (call("read_file", path=None), "read_file takes path"),
        (call("read_file", file="a"), "read_file takes path (string), offset (integer)"),
        (call("read_file", path="/etc/passwd"), "outside the workspace"),
        (call("write_file", path="a/../../b", content=""), "outside the workspace"),
        (call("write_file", path="train.jsonl", content=""), "read-only"),
        (call("edit_file", path="train.jsonl", old="prompt", new=""), "stands 12 times"),
    ],
)
def test_a_bad_call_gets_an_error_as_its_reply(play, bad, message):
    _, [reply], job = play(turn(bad), max_turns=1)
    assert reply.startswith("Error: ") and message in reply and job == TASK.files


def test_arguments_are_read_as_clients_mean_them(play):
    offsets = [None, "", "35", 35.0, "35.0", 35.5, "many", True]
    reads = [call("read_file", path="train.jsonl", offset=each, why="To see.") for each in offsets]
    digits = call("write_file", path="35", content="")
    _, replies, job = play(turn(ToolCall("list_files", "null"), digits, *reads), max_turns=1)
    text, refusal = job["train.jsonl"], "Error: read_file takes path (string), offset (integer)."
    assert replies[0].startswith("train.jsonl (") and job["35"] == ""
    assert replies[2:] == [text] * 2 + [text[35:]] * 3 + [refusal] * 3


@pytest.mark.parametrize(
    ("schema", "sent", "received"),
    [
        ({}, {"n": 1}, {}),
        ({"additionalProperties": True}, {"n": 1}, {"n": 1}),
        ({"required": ["n"]}, {"n": 1}, {"n": 1}),
        ({"required": ["n"]}, {}, "Error: echo takes n (any)."),
        ({"properties": {"n": {"enum": ["1"]}, "m": True}}, {"n": "1"}, {"n": "1"}),
        ({"properties": {"n": {"type": ["integer", "null"]}}}, {"n": "1"}, {"n": 1}),
        ({"properties": {"n": {"anyOf": [{"type": "array"}]}}}, {"n": "[1]"}, {"n": [1]}),
    ],
)
def test_a_plugins_tool_may_have_any_json_schema(tmp_path, schema, sent, received):
    async def echo(request):
        return str(request.arguments)

    class Plugin:
        @hookimpl
        def aitai_tools(self):
            return [ExtraTool(Tool("echo", "Echo.", schema), 1, echo)]

    steered = Steered(Script([turn(call("echo", **sent))]))
    steered.plugins.append(Plugin())
    steered.work(
        lambda o, task: o.play(task, 0, tmp_path / "0"), tmp_path, {"episode.max_turns": 2}
    )
    request = steered.policy.requests[1]
    assert request.messages[-1].content == str(received)
    assert all({"type", "properties"} <= each.parameters.keys() for each in request.tools)


@pytest.mark.parametrize(
    ("step", "caps", "turns", "reason"),
    [
        (turn(text="Hm."), {"max_turns": 4}, 4, "turns"),
        (turn(call("list_files")), {"max_tokens": 6}, 2, "tokens"),
        (turn(call("submit")), {"max_retries": 2}, 3, "submissions"),
    ],
)
def test_turns_tokens_and_retries_are_capped(play, step, caps, turns, reason):
    episode, *_ = play(step, **caps)
    assert episode.turns == turns
    assert episode.job.status == "invalid" and f"out of {reason}" in episode.job.error


def test_validating_shows_the_faults_and_costs_no_reward(play):
    check = call("validate")
    episode, replies, _ = play(turn(check, *WRITES, check, check, call("submit")), validations=2)
    assert replies[0].startswith("The job is not valid:\njob.toml: This file is missing")
    assert replies[3].startswith("The job is valid, and not yet submitted. Training takes up to")
    assert replies[4].startswith("Error: No call of validate is left")
    assert (episode.submissions, episode.reward.validation) == (1, 1)


def test_a_script_reads_the_workspace_and_nothing_else(play, monkeypatch):
    monkeypatch.setattr("aitai.episode.probes.SCRIPT_SECONDS", 1)
    scripts = [
        "import mine; print(mine.X, len(open('train.jsonl').readlines()))",
        "print('a')\nimport aitai_families",
        "open('new.txt', 'w')",
        "print('begun')\nwhile True: pass",
        "while True: print('\x1b[2J' * 100)",
        "print(1)",
    ]
    calls = [call("run_script", code=each) for each in scripts]
    mine = call("write_file", path="mine.py", content="X = 7")
    _, [_, *replies], job = play(turn(mine, *calls), max_turns=1, scripts=5)
    assert replies[0] == "7 12\n" and sorted(job) == ["mine.py", "train.jsonl"]
    assert '"script.py", line 2' in replies[1] and "No module named" in replies[1]
    assert "status 1" in replies[2] and "stopped" in replies[3] and "begun" in replies[3]
    assert len(replies[4]) < 4200 and "\x1b" not in replies[4] and "No call" in replies[5]


def test_the_base_model_is_sampled_as_the_test_asks_and_a_bad_call_is_free(tmp_path):
    bad = [{"prompts": []}, {"prompts": ["a"] * 9}, {"prompts": [1]}, {"prompts": ["a" * 9999]}]
    good = {"prompts": ["a", "b"], "model": TASK.limits.models[1]}
    tries = [*bad, good | {"model": "gpt2"}, good, good]
    steered, asked = Steered(Script([turn(*(call("sample_model", **a) for a in tries))])), []

    async def generate(request):
        asked.append(request)
        return [chat[0].content.upper() for chat in request.chats]

    steered.backend.generate, caps = generate, {"max_turns": 2, "samples": 1}
    steered.work(lambda o, task: o.play(task, 0, tmp_path / "0"), tmp_path, {"episode": caps})
    replies = [each.content for each in steered.policy.requests[1].messages[3:]]
    assert [each for each in replies if not each.startswith("Error: ")] == ["1: 'A'\n2: 'B'"]
    [only] = [each for each in asked if each.chats[0][0].content == "a"]
    assert [each for each in asked if each.by_agent] == [only]
    assert (only.model, only.adapter) == (good["model"], None)
    assert (only.lead_in, only.max_tokens) == (TASK.lead_in, TASK.reply_tokens)


def test_the_guides_plugin_gives_the_agent_a_hint_and_a_tool(tmp_path):
    page = {"__name__": __name__}
    for code in guides.blocks("docs/plugins.md", "python", "Write a plugin"):
        exec(code, page)
    calls = [call("count_lines", path=each) for each in (7, "train.jsonl", "none", "none")]
    steered = Steered(Script([turn(*calls)]))
    steered.plugins.append(type("Plugin", (), {k: page[k] for k in ("aitai_brief", "aitai_tools")}))
    steered.work(
        lambda o, task: o.play(task, 0, tmp_path / "0"), tmp_path, {"episode.max_turns": 2}
    )
    request = steered.policy.requests[1]
    assert request.messages[1].content.endswith('"answer": "no"}\nUse few steps.')
    assert "Count the lines of a file. Calls allowed: 2." in [t.description for t in request.tools]
    wrong, *counts, spent = (each.content for each in request.messages[3:])
    assert "takes path (string)" in wrong and counts == ["12", "0"] and "No call" in spent


def test_a_plugins_tool_cannot_take_the_name_of_a_built_in_one():
    class Plugin:
        @hookimpl
        def aitai_tools(self):
            return [ExtraTool(TOOLS["submit"], 1, print)]

    with pytest.raises(ConfigError, match="offers the tool submit"):
        assert load_setup(plugins=[Plugin()]).tools


def test_the_agent_is_told_its_own_reward_and_only_the_tools_that_it_has():
    setup = load_setup(None, {"episode.scripts": 0, "reward.validation": 0.125})
    assert "reward is 0.125 for a valid" in setup.prompt(setup.task("triage", 0))[0].content
    assert TOOLS.keys() - {each.name for each in setup.tools} == {"run_script"}


def test_a_failing_sampler_is_not_the_agents_fault(play, no_backoff):
    assert play(InfraError("down"))[0].job.status == "infra_failed"
    assert play(InfraError("down"), turn(*WRITES, call("submit")))[0].job.status == "ok"


def test_the_example_in_the_brief_is_a_valid_job(sandbox):
    example = first_request().messages[0].content.split("```")[1].removeprefix("python")
    assert validate({**JOB, "taskset.py": example}, TASK, sandbox).spec.max_steps == 3


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: (
        st.lists(inner)
        | st.dictionaries(st.sampled_from(["path", "content", "offset", "old", "new"]), inner)
    ),
    max_leaves=4,
)


def answered(calls):
    """The reply to each call, and the size of each file that the episode leaves, by its path."""
    turns = [turn(*calls[start : start + 16]) for start in range(0, len(calls), 16)]
    steered, caps = (
        Steered(Script(turns)),
        {"max_turns": len(turns), "max_retries": 99, "scripts": 0},
    )
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out")
        steered.work(lambda o, task: o.play(task, 0, out / "0"), out, {"episode": caps})
        messages = json.loads((out / "0/transcript.json").read_text())
        files = (each for each in Path(scratch).rglob("*") if each.is_file())
        left = {str(each.relative_to(scratch)): each.stat().st_size for each in files}
    assert left.pop("out/0/transcript.json") and left.pop("out/0/job/train.jsonl")
    return [each["content"] for each in messages if each["role"] == "tool"], left


CALLS = st.builds(
    ToolCall, st.sampled_from([*TOOLS, "", "__init__"]), st.text() | JSON.map(json.dumps)
)
PATHS = st.lists(st.sampled_from(["..", ".", "/", "\\", "~", "\0", "a", "b"]) | st.text()).map(
    "".join
)


@settings(max_examples=10)
@given(st.lists(CALLS, min_size=32, max_size=32))
def test_any_call_is_answered_or_refused(calls):
    replies, _ = answered(calls)
    for each, reply in zip(calls, replies, strict=True):
        assert reply.endswith((".", "?")) if reply.startswith("Error: ") else each.name in TOOLS


@settings(max_examples=10)
@given(st.lists(PATHS, min_size=32, max_size=32))
def test_an_accepted_path_stays_inside_the_workspace(paths):
    replies, left = answered([call("write_file", path=each, content="") for each in paths])
    names = {each[len("Wrote ") : -1] for each in replies if not each.startswith("Error: ")}
    assert set(left) == {f"out/0/job/{name}" for name in names}


def test_a_workspace_past_its_limits_refuses_the_write_and_keeps_the_rest(monkeypatch):
    monkeypatch.setattr("aitai.job.files.MAX_BYTES", 100_000)
    writes = [(f"{number}.txt", "") for number in range(199)]
    writes += [("one-more", ""), ("0.txt", "x" * 100_001), ("0.txt/a", "")]
    replies, left = answered([call("write_file", path=p, content=text) for p, text in writes])
    assert [each.startswith("Error: ") for each in replies] == [False] * 199 + [True] * 3
    assert list(left.values()) == [0] * 199


@pytest.mark.parametrize(("most", "told"), [(10, "1 to 10, required"), (16, "1 to 16, default 16")])
def test_the_brief_offers_no_default_that_the_task_refuses(most, told):
    setup = load_setup()
    instance = setup.task("triage", 0)
    limits = attrs.evolve(instance.task.limits, lora_rank=most)
    instance.task = attrs.evolve(instance.task, limits=limits)
    assert f"lora.rank: {told}\n" in setup.prompt(instance)[1].content
