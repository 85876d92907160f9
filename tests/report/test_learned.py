"""What the report says was learned, from runs whose answer is known."""

import random

import attrs
import pytest

import aitai
from aitai_report import plots
from aitai_report.baselines import read_baselines
from aitai_report.choices import choices
from aitai_report.job_diff import job_diff
from aitai_report.moves import learned
from run.harness import Harness
from support import plugins
from support.steered import CHOSEN


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    lab = Harness(tmp_path_factory.mktemp("learned") / "run")
    lab.run({"steps": 3, "group_size": 2})
    return aitai.read_run(lab.folder)


def made_up(run, seed, drift, high="H", low="L"):
    """The shares of lr H and of rank W rise by `drift`. Only H adds to the gain, by 0.3."""
    rng, episodes, chosen = random.Random(seed), [], {}
    for step in range(1, 61):
        share, ease = 0.2 + drift * (step > 30), rng.random() / 2
        for member in range(8):
            lr, rank = (a if rng.random() < share else b for a, b in ["HL", "WN"])
            chosen[name := f"{step}-{member}"] = {
                "lr": rng.choice(high if lr == "H" else low),
                "rank": rank,
                "steps": rng.choice("123"),
            }
            gain = ease + 0.3 * (lr == "H") + rng.gauss(0, 0.05)
            job = aitai.JobResult(status="ok", pre=0, post=gain)
            own = {"id": name, "step": step, "task_seed": step, "held_out": False, "job": job}
            episodes.append(attrs.evolve(run.episodes[0], **own))
    return learned(attrs.evolve(run, episodes=episodes, steps=run.steps * 20), chosen)


def test_a_move_is_told_with_its_worth_and_one_that_gains_nothing_as_noise(run):
    found = [{move.setting: move for move in made_up(run, seed, 0.6).moves} for seed in range(20)]
    for useful in (each["lr"] for each in found):
        assert (useful.value, useful.instead_of, useful.has_worth) == ("H", "L", True)
        assert useful.is_trend
    assert sum(each["lr"].worth for each in found) / 20 == pytest.approx(0.6 * 0.3, abs=0.01)
    # A 95% interval misses about once in twenty.
    assert sum(each["rank"].has_worth for each in found) <= 3


def test_a_rise_that_is_spread_over_several_numbers_is_told_as_a_range(run):
    found = made_up(run, 0, 0.6, high=["0.01", "0.003"], low=["0.001", "0.0001"]).moves[0]
    assert (found.setting, found.value) == ("lr", "0.003 or more")


def test_an_agent_that_does_not_change_is_seldom_said_to(run):
    assert sum(bool(made_up(run, seed, 0).moves) for seed in range(20)) <= 2
    assert learned(run, {}) is None


def test_a_stage_that_a_job_lacks_is_not_shown_as_a_default(tmp_path):
    (tmp_path / "taskset.py").touch()
    (tmp_path / "job.toml").write_text("trainer.model.lora.rank = 4\nsft.max_steps = 5")
    found = choices(tmp_path)
    assert found["learning rate"] == found["steps"] == found["reward design"] == "no RL stage"
    assert (found["stages"], found["LoRA rank"]) == ("supervised", "4")
    (tmp_path / "job.toml").write_text("max_steps = 5")
    found = choices(tmp_path)
    assert (found["supervised steps"], found["temperature"]) == ("no supervised stage", "default")


def test_the_diff_is_of_one_task_if_any_was_played_twice(run):
    diff = job_diff(run)
    assert diff.same_task and ("added", "+# 0003-held-00") in diff.files["job.toml"]
    diff = job_diff(attrs.evolve(run, episodes=[e for e in run.episodes if not e.held_out]))
    assert (diff.same_task, diff.early.step, diff.late.step) == (False, 1, 3)


def test_a_level_share_stays_near_100_percent_and_any_reward_can_be_drawn(run):
    config = {key: value for key, value in run.config.items() if not key.startswith("reward.")}
    _, valid, _, scores = plots.learning(attrs.evolve(run, config=config), [])
    assert valid.layout.yaxis.range == pytest.approx((0.95, 1.01))
    assert scores.data[1].name == "base model" and set(scores.data[1].y) == {0}


def test_a_baseline_is_drawn_only_if_it_was_scored_as_the_run_was(run, tmp_path):
    def baseline(name, **changed):
        settings = plugins.QUICK | CHOSEN | {"tasks.stages": ["rl"]} | changed
        del settings["policy.name"]
        given = {"settings": settings, "plugins": Harness(None).plugins, "out": tmp_path / name}
        aitai.evaluate_agent("rival:reference", tasks=1, **given)
        return [tmp_path / name]

    gain = plots.learning(run, read_baselines(same := baseline("same"), run))[2].data[-1]
    assert (gain.name, gain.y) == ("rival:reference, held out", (0.25, 0.25))
    with pytest.raises(aitai.ConfigError, match=r"Evaluate it with --family echo\."):
        read_baselines(same, attrs.evolve(run, episodes=run.episodes[1:3]))
    other = baseline("other", **{"tasks.stages": ["sft", "rl"], "reward.speed": 0})
    with pytest.raises(aitai.ConfigError, match=r"reward\.speed = 0\.05\s+tasks\.stages"):
        read_baselines(other, run)
