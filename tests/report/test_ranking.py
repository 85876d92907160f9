"""Only evaluations that were scored alike are ranked."""

import json

import pytest

import aitai
from aitai.run.evaluation import Evaluation
from support.cli import call
from support.steered import Steered


def evaluate(out, settings=None):
    work = Evaluation(Steered().setup(settings), ["echo"], tasks=2)
    aitai.block_on(work.run(out, lambda _: None))
    return out


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"reward.name": "ai-trains-ai"}, "reward.name: teaching and ai-trains-ai"),
        ({"reward.speed": 0}, "reward.speed"),
        ({"tasks.seconds": 9}, "limits.seconds"),
        ({"episode.max_tokens": 99}, "episode.max_tokens"),
        ({}, "hidden items"),
    ],
)
def test_another_reward_limit_or_hidden_key_is_refused(tmp_path, monkeypatch, change, named):
    first = evaluate(tmp_path / "a")
    if not change:
        monkeypatch.setenv("AITAI_HIDDEN_SEED", "someone else's")
    assert named in call("compare", first, evaluate(tmp_path / "b", change), code=2).output


def test_what_a_search_brings_is_no_difference_and_no_interval_leaves_its_range(tmp_path):
    steered, folders = Steered(), [tmp_path / "fixed", tmp_path / "tpe-2"]
    for out in folders:
        chosen = {"backend.name": "steered", "sandbox.name": "steered"}
        given = {"families": ["echo"], "tasks": 2, "settings": chosen, "plugins": steered.plugins}
        aitai.evaluate_agent(f"rival:{out.name}", out=out, **given)
    for each in json.loads(call("compare", *folders, "--json").stdout)["evaluations"]:
        assert 0 <= each["reward"]["low"] < each["reward"]["high"] <= 1
        assert -1 <= each["gain"]["low"] < each["gain"]["high"] <= 1
