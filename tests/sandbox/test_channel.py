import asyncio
import codecs
import json
import math
import sys
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aitai import InfraError, JobError, Message, open_taskset

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def play(sandbox, source, replies=((0, "yes"),), seed=0, seconds=60, **files):
    async def run():
        job = {"taskset.py": source, **files}
        async with open_taskset(job, sandbox, seconds=seconds, seed=seed) as taskset:
            return taskset.prompts, await taskset.score(replies)

    return asyncio.run(run())


def test_prompts_become_chats_and_rewards_are_weighted_sums(landlock, taskset):
    source = taskset(
        "print('noise'); return trace.last_reply == self.data.answer",
        rows="""[Row(prompt="a", system_prompt="Be brief."), Row(answer="no", prompt=[
            vf.UserMessage(content=[{"type": "text", "text": "b"}]),
            vf.AssistantMessage(content="c"), vf.UserMessage(content="d")])]""",
        end="""
            import numpy
            @vf.reward(weight=0.5)
            async def keyed(self, task, trace):
                return {"turns": numpy.float32(trace.num_turns), "idx": numpy.int64(task.idx)}
            One.keyed = keyed
        """,
    )
    prompts, rewards = play(landlock, source, [(0, "yes"), (0, "no"), (1, "no")])
    assert prompts == (
        (Message("system", "Be brief."), Message("user", "a")),
        (Message("user", "b"), Message("assistant", "c"), Message("user", "d")),
    )
    assert rewards == [1.5, 0.5, 2.0]


def test_verifiers_loads_without_its_clients_and_a_job_can_still_import_one(landlock, taskset):
    source = taskset(
        "import sys; skipped = not {'openai', 'httpx'} & set(sys.modules); "
        "import httpx; return skipped and httpx.codes.OK == 200"
    )
    assert play(landlock, source)[1] == [1.0]


def test_files_load_as_windows_saves_them_and_never_shadow_a_library(landlock, taskset):
    source = taskset(
        "import colorsys, parts.words; return parts.words.SCORE + colorsys.ONE_THIRD",
        rows="[Row(**json.loads(line)) for line in open('data.jsonl', encoding='utf-8')]",
        end="import json",
    )
    files = {
        "data.jsonl": codecs.BOM_UTF8 + '{"prompt": "é"}\r\n'.encode(),
        "parts/words.py": b"SCORE = 2\r\n",
        **dict.fromkeys(["json.py", "colorsys.py", "verifiers.py"], b"raise SystemExit"),
    }
    source = codecs.BOM_UTF8 + source.replace(b"\n", b"\r\n")
    assert play(landlock, source, **files) == (((Message("user", "é"),),), [2 + 1 / 3])


def test_the_seed_fixes_all_that_a_job_draws(landlock, taskset):
    rows = "[Row(prompt=str(x)) for x in (random.random(), numpy.random.rand(), hash('a'))]"
    source = taskset(rows=rows, end="import numpy, random")
    first, again, other = (play(landlock, source, seed=seed)[0] for seed in (2**40, 2**40, 1))
    assert first == again
    assert first[0] != other[0] and first[1] != other[1]


def test_service_clients_are_not_imported_for_scoring(landlock, taskset):
    # Each of these is imported by a skipped library alone, and stays if the quick way fails.
    reward = "import sys; return len({'sympy', 'yarl', 'connectrpc'} & set(sys.modules))"
    assert play(landlock, taskset(reward))[1] == [0]


def test_a_job_that_needs_a_skipped_library_gets_the_real_one(landlock, taskset):
    source = taskset("return vf.verify_boxed_math_answer(trace.last_reply, '0.5')")
    replies = [(0, r"\boxed{\frac{1}{2}}"), (0, r"\boxed{2}")]
    assert play(landlock, source, replies)[1] == [1, 0]


def test_idle_time_and_a_blocked_loop_are_not_the_jobs(landlock, taskset):
    async def run():
        files = {"taskset.py": taskset("import time; time.sleep(0.2); return 1")}
        async with open_taskset(files, landlock, seconds=3, seed=0) as opened:
            scoring = asyncio.create_task(opened.score([(0, "")]))
            await asyncio.sleep(0.05)
            time.sleep(3.1)
            return await scoring + await opened.score([(0, "")])

    assert asyncio.run(run()) == [1, 1]


def test_the_time_of_all_calls_is_added_up_and_the_fault_stays(landlock, taskset):
    async def run():
        files = {"taskset.py": taskset("import time; time.sleep(0.3); return 1")}
        async with open_taskset(files, landlock, seconds=2, seed=0) as opened:
            calls = [opened.score([(0, "")]) for _ in range(30)]
            return await asyncio.gather(*calls, return_exceptions=True)

    assert all("over 2 seconds" in str(each) for each in asyncio.run(run())[-2:])


OLD = b"""import verifiers as vf
from datasets import Dataset

def load_environment():
    return vf.SingleTurnEnv(rubric=vf.Rubric())
"""


def test_old_style_code_is_shown_a_form_that_works(landlock):
    with pytest.raises(JobError, match="load_environment is from an old verifiers") as caught:
        play(landlock, OLD)
    assert caught.value.problem.line == 4
    form = caught.value.problem.message.partition("in this form:\n")[2]
    assert play(landlock, form.encode(), [(0, "4")])[1] == [1]


def test_an_error_names_its_place_in_the_job_and_no_path_of_the_machine(landlock, taskset):
    helper = b"import json\ndef go():\n    raise KeyError(__file__, json.__file__, 'x' * 9999)"
    with pytest.raises(JobError) as caught:
        play(landlock, taskset("import sub.part; sub.part.go()"), **{"sub/part.py": helper})
    assert str(caught.value).startswith(
        "sub/part.py:3: KeyError: ('sub/part.py', 'json/__init__.py'"
    )
    assert len(caught.value.problem.message) == 1500


@pytest.mark.parametrize(
    ("end", "cause", "line"),
    [
        ("def broken(:", "SyntaxError", 12),
        ("__all__ = []", "exactly one vf.Taskset", None),
        ("Set.load = lambda self: [{'prompt': 'a'}]", "must give vf.Task objects", 12),
        ("Set.load = lambda self: []", "has no tasks", None),
        ("Set.INFINITE = True", "INFINITE", None),
        ("del One.right", "has no reward", None),
        ("One.right = vf.reward(lambda self: 1.0)", "async def", 12),
        ("async def f(self, runtime): return 1\nOne.f = vf.reward(f)", "takes `runtime`", 12),
        ("async def f(self, trace): pass\nOne.setup = f", "One.setup needs a runtime", 12),
        ("One.f = vf.intercept(lambda self: None)", "uses @vf.intercept", None),
        ("class Chat(vf.Env): pass\n__all__.append('Chat')", "Chat has 0 agents", None),
        ("Set.load = lambda self: [One(Row())]", "has no prompt", None),
        ("Set.load = lambda self: [One(Row(prompt='a', image='x'))]", "sets `image`", None),
    ],
)
def test_what_cannot_be_honoured_is_refused(landlock, taskset, end, cause, line):
    with pytest.raises(JobError, match=cause) as caught:
        play(landlock, taskset(end=end))
    assert (caught.value.problem.file, caught.value.problem.line) == ("taskset.py", line)


@pytest.mark.parametrize("name", ["../out.py", "/out.py", "taskset.py/inner.py"])
def test_a_file_cannot_be_laid_outside_the_job(name):
    with pytest.raises(JobError):
        play(Scripted(b""), b"", **{name: b""})


def test_any_reply_reaches_the_reward_unchanged(landlock, taskset):
    source = taskset("return sum(map(ord, trace.nodes[-1].message.content)) % 999_983")
    batches = []

    @seeded
    @given(st.lists(st.text(), max_size=5))
    def collect(replies):
        batches.append(replies)

    async def run():
        async with open_taskset({"taskset.py": source}, landlock, seconds=60, seed=0) as opened:
            return await asyncio.gather(*(opened.score([(0, r) for r in b]) for b in batches))

    collect()
    assert asyncio.run(run()) == [[sum(map(ord, r)) % 999_983 for r in b] for b in batches]


# Job code can put any bytes in the worker's place. The tests below do so directly.


def frame(value):
    data = json.dumps(value).encode()
    return len(data).to_bytes(4) + data


READY = frame({"result": "ready"})
LOADED = frame({"result": [[["user", "a"]]]})


class Scripted:
    def __init__(self, answers, printed=b""):
        self.streams = answers, printed

    @asynccontextmanager
    async def start(self, program, folder, limits):
        readers = asyncio.StreamReader(), asyncio.StreamReader()
        for reader, data in zip(readers, self.streams, strict=True):
            reader.feed_data(data)
            reader.feed_eof()
        yield SimpleNamespace(
            stdin=SimpleNamespace(write=len),
            stdout=readers[0],
            stderr=readers[1],
            wait=lambda: asyncio.sleep(0),
            returncode=1,
        )


def test_a_failure_before_the_job_runs_is_not_the_jobs():
    with pytest.raises(InfraError, match="No space left"):
        play(Scripted(b"", printed=b"No space left"), b"")


texts = st.text(st.characters(codec=None, exclude_categories=()) | st.just("\ud800"), max_size=6)
atoms = st.none() | st.booleans() | st.integers() | st.floats() | texts
values = st.recursive(
    atoms, lambda v: st.lists(v, max_size=3) | st.dictionaries(texts, v), max_leaves=6
)
roles = st.sampled_from(["system", "user", "assistant", "tool"])
chats = st.lists(st.lists(st.tuples(roles, texts) | values, max_size=2), max_size=2)
errors = st.fixed_dictionaries(
    {"error": texts, "file": st.just("taskset.py") | texts, "line": st.integers(-1, 9) | values}
)


def answers(results):
    frames = st.one_of(results.map(lambda each: {"result": each}), errors, values).map(frame)
    deep = (20_000).to_bytes(4) + b"[" * 20_000
    return st.one_of(frames, frames, st.binary(), st.just(deep))


def holds(answered):
    try:
        prompts, rewards = play(Scripted(READY + answered), b"1\n2\n")
    except JobError as error:
        assert error.problem.file == "taskset.py"
        assert error.problem.line in (None, 1, 2, 3, 4)
        assert error.problem.message.replace("\n", "").isprintable()
        return
    assert len(rewards) == 1 and type(rewards[0]) is float and abs(rewards[0]) <= 1e6
    assert prompts and all(prompts)
    for message in (message for chat in prompts for message in chat):
        assert message.role in ("system", "user", "assistant")
        message.content.encode()


@seeded
@given(answers(chats))
def test_any_answer_to_loading_gives_checked_prompts_or_a_job_error(answer):
    holds(answer + frame({"result": [1.0]}))


@seeded
@given(answers(st.lists(st.floats() | values, max_size=2)))
def test_any_answer_to_scoring_gives_finite_rewards_or_a_job_error(answer):
    holds(LOADED + answer)


@pytest.mark.parametrize("reward", [math.nan, math.inf, sys.float_info.max, "1.0", None, True])
def test_a_forged_reward_is_refused(reward):
    with pytest.raises(JobError, match="one finite reward"):
        play(Scripted(READY + LOADED + frame({"result": [reward]})), b"")


@pytest.mark.parametrize(
    ("limit", "make"),
    [
        (50_000, lambda n: [[["user", "a"]]] * n),
        (64, lambda n: [[["user", "a"]] * n]),
        (32_000, lambda n: [[["user", "a" * n]]]),
    ],
)
def test_a_limit_is_allowed_and_one_more_is_refused(limit, make):
    def load(size):
        return play(Scripted(READY + frame({"result": make(size)}) + frame({"result": [1.0]})), b"")

    assert load(limit)[1] == [1]
    with pytest.raises(JobError, match=f"over {limit:,}"):
        load(limit + 1)
