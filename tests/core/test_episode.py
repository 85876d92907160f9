import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aitai import InfraError, JobError, ToolCall
from aitai.episode.tools import TOOLS, Workspace, parse_arguments
from aitai.job import files
from support.plugins import Echo, ScriptedPolicy, call, turn
from support.steered import Steered, first_request, validate

TASK = Echo().task(0, "small")
JOB = Echo().reference_job(TASK)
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


def test_null_stands_for_arguments_that_are_left_out(play):
    whole = call("read_file", path="train.jsonl", offset=None)
    _, replies, _ = play(turn(ToolCall("list_files", "null"), whole), max_turns=1)
    assert replies[0].startswith("train.jsonl (") and replies[1] == TASK.files["train.jsonl"]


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


@given(st.sampled_from([*TOOLS, "", "__init__"]), st.text() | JSON.map(json.dumps))
def test_any_call_is_answered_or_refused(name, arguments):
    try:
        parsed = parse_arguments(ToolCall(name, arguments))
        assert name in TOOLS
        assert name == "submit" or type(getattr(Workspace({"": "a"}), name)(**parsed)) is str
    except JobError as error:
        assert str(error).endswith((".", "?"))


@given(
    st.lists(st.sampled_from(["..", ".", "/", "\\", "~", "\0", "a", "b"]) | st.text()).map("".join)
)
def test_an_accepted_path_stays_inside_the_workspace(path):
    try:
        name = files.clean_path(path)
    except JobError:
        return
    assert Path("/job") in Path("/job", name).resolve().parents
    assert files.clean_path(f"./{name}") == name


def test_a_workspace_past_its_limits_refuses_the_write_and_keeps_the_rest():
    workspace = Workspace({})
    for number in range(files.MAX_FILES):
        workspace.write_file(f"{number}.txt", "")
    for path, content in ("one-more", ""), ("0.txt", "x" * (files.MAX_BYTES + 1)), ("0.txt/a", ""):
        with pytest.raises(JobError):
            workspace.write_file(path, content)
    assert list(workspace.files.values()) == [""] * files.MAX_FILES
