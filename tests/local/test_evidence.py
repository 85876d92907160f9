"""What a real job leaves to explain its score."""

import json

import pytest

import aitai

TASKSET = """\
import verifiers.v1 as vf

__all__ = ["Rows"]
print("loaded <b>")

class Row(vf.TaskData):
    answer: str

class Task(vf.Task[Row]):
    @vf.reward(weight=2.0)
    async def present(self, trace):
        return 1.0

    @vf.reward
    async def right(self, trace):
        return {right}

class Rows(vf.Taskset[Task, vf.TasksetConfig]):
    def load(self):
        return [Task(Row(prompt=f"Say {{i}}.", answer="?!"), self.config.task) for i in range(9)]
"""
JOB = """\
model.name = '{model}'
max_steps = 4
seq_len = 64
orchestrator.batch_size = 8
orchestrator.group_size = 4
orchestrator.train.sampling.max_completion_tokens = 4
"""
FAMILY = """\
from aitai import Item
from aitai_families import plain_job, task_from

class Parts:
    reference_job = staticmethod(plain_job)

    def task(self, seed, level):
        return task_from([Item("Say a.", "a")], level, "Say it.", "It is")

    def hidden(self, seed, level, rng):
        return [Item(f"Repeat {word}.", word) for word in ("one", "two")]

    def score(self, item, reply):
        return {"score": reply.strip() == item.answer, "asks for one": item.answer == "one"}

family = Parts()
"""


@pytest.fixture
def train(tmp_path, tiny_model):
    def trained(right):
        (job := tmp_path / "job").mkdir()
        (job / "taskset.py").write_text(TASKSET.format(right=right))
        (job / "job.toml").write_text(JOB.format(model=tiny_model))
        (family := tmp_path / "parts.py").write_text(FAMILY)
        settings = {"tasks.models": [tiny_model], "sandbox.name": "landlock"}
        result = aitai.run_job(job, str(family), out=tmp_path / "out", settings=settings)
        return result, json.loads((tmp_path / "out/training.json").read_text())

    return trained


def test_a_job_keeps_its_named_rewards_replies_and_prints_and_says_why_it_failed(train, tmp_path):
    result, seen = train("trace.last_reply == self.data.answer")
    assert [each["parts"] for each in seen["steps"]] == [{"present": 2, "right": 0}] * 4
    assert {each["flat"] for each in seen["steps"]} == {1} and seen["printed"] == "loaded <b>\n"
    assert {each["step"] for each in seen["groups"]} == {1, 2, 3, 4}
    assert all(len(each["replies"]) == 4 and each["values"] == ["?!"] for each in seen["groups"])
    assert result.diagnosis.cause == "flat-rewards" and "4 of 4 steps" in result.diagnosis.detail
    assert result.score_parts == {"asks for one": 0.5}
    rows = map(json.loads, (tmp_path / "out/hidden.jsonl").read_text().splitlines())
    assert [each["parts"]["asks for one"] for each in rows] == [1, 0]


def test_a_crash_keeps_its_traceback_its_prompt_and_the_time_that_it_took(train):
    """Validation's replies have a prompt of one token, and so pass."""
    result, seen = train("1 / (trace.num_input_tokens == 1)")
    assert result.status == "job_failed" and 0 < result.nominal_seconds < 1
    assert all(each in seen["crash"] for each in ("in right", "ZeroDivisionError", "prompt: 'Say "))
