"""Each cause, from a record that shows its signs. benchmarks/diagnosis.py trains real jobs."""

import types

import attrs
import pytest

from aitai import Item, JobSpec, Limits, SftSpec, Task, Trained
from aitai.job.answers import Answers
from aitai.job.diagnosis import Evidence, diagnose
from aitai.types.backend import RlStep, SampledGroup

WORDS = [f"word{number}" for number in range(10)]
ITEMS = [Item(f"Say {word}.", word) for word in WORDS]
TASK = Task(brief="", files={}, limits=Limits(models=("",)), reply_tokens=3)
SPEC = JobSpec(
    model="", max_steps=9, seq_len=9, lr=1e-3, batch_size=2, group_size=2, max_completion_tokens=3
)
WRONG = [f"other{number}" for number in range(10)]
RISING = [0.1, 0.3, 0.5, 0.7, 0.8, 0.8, 0.8, 0.8, 0.8]


def answers(replies):
    scores = [float(reply == word) for reply, word in zip(replies, WORDS, strict=True)]
    return Answers(replies, scores, [])


def diagnosis(rewards=RISING, flat=(0,) * 9, paid=None, after=WRONG, losses=(), **spec):
    """`paid` is what two replies earn at the start and at the end. The right one is "yes"."""
    paid = paid or {"yes": 1.0, "no": 0.0, "maybe": 0.5}
    kept = {"prompt": "?", "replies": tuple(paid), "rewards": tuple(paid.values())}
    trained = Trained(
        seconds=1,
        prompts=(),
        rewards=tuple(rewards),
        losses=losses,
        steps=tuple(RlStep(flat=each, cut=1) for each in flat),
        groups=tuple(SampledGroup(step=n, values=("yes",), **kept) for n in (1, 9) if rewards),
    )
    instance = types.SimpleNamespace(task=TASK, plain=TASK)
    before = answers([f"base{number}" for number in range(10)])
    spec = attrs.evolve(SPEC, **spec)
    return diagnose(Evidence(instance, spec, trained, ITEMS, before, answers(after)))


SUPERVISED = {"rewards": (), "flat": (), "max_steps": 0}
SUPERVISED["sft"] = SftSpec(max_steps=6, batch_size=2, lr=1e-3)


@pytest.mark.parametrize(
    ("cause", "said", "record"),
    [
        (None, "", {"after": WORDS[:5] + WRONG[5:]}),
        ("flat-rewards", "9 of 9", {"rewards": [0] * 9, "flat": [1] * 9, "paid": {"no": 0.0}}),
        ("reward-mismatch", "'no'", {"paid": {"yes": 0.0, "no": 1.0}}),
        (
            "reward-mismatch",
            "sign",
            {"paid": {"y" + "x" * n: float(n) for n in range(9)}, "lr": 1e-6},
        ),
        ("diverged", "0.05", {"lr": 0.05, "flat": [0] + [1] * 8, "after": ["word0"] * 10}),
        ("collapsed", "'word0' to 100%", {"after": ["word0"] * 10}),
        ("diverged", "fell from 0.5", {"rewards": [0.5] + [0] * 8, "flat": [0] + [1] * 8}),
        ("diverged", "sft.optim.lr", SUPERVISED | {"losses": (2, 9, 8, 9, 8, 9)}),
        ("undertrained", "hardly moved", {"lr": 1e-6}),
        ("undertrained", "last third", {"rewards": [0.1 * step for step in range(9)]}),
        ("truncated", "at 1 tokens", {"max_completion_tokens": 1, "paid": {"y": 1.0, "n": 0.0}}),
        ("data-mismatch", "100% of the job's own", {"paid": {"yes": 1.0, "Yes.": 0.9}}),
        ("data-mismatch", "a loss of", SUPERVISED | {"losses": (2, 1, 0.1, 0.1, 0.01, 0.01)}),
        ("unknown", "No rule", {}),
    ],
)
def test_a_cause_comes_with_its_evidence(cause, said, record):
    found = diagnosis(**record)
    assert found.cause == cause and said in found.detail
