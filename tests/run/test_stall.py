"""The stop rule, on simulated runs of examples/reproduce.toml and in the real loop."""

import tomllib

import numpy as np
import pytest

import aitai
from aitai.run.results import stall
from aitai.store.reader import GroupReward
from support.guides import ROOT
from support.plugins import step_of

EXAMPLE = tomllib.loads((ROOT / "examples/reproduce.toml").read_text("utf-8"))
STEPS = np.arange(1, EXAMPLE["steps"] + 1)
RUNS = 200


def ramp(*points):
    return np.interp(STEPS, *zip(*points, strict=True))


def stopped_at(rng, valid, quality):
    """A valid job earns 0.35 and most of the rest by its quality, as with the reference reward.

    Families, tasks and steps each have luck of their own, in both validity and quality.
    """
    shape = len(STEPS), EXAMPLE["tasks_per_step"], EXAMPLE["group_size"]

    def luck():
        sizes = {(1, shape[1], 1): 0.3, (*shape[:2], 1): 0.25, (shape[0], 1, 1): 0.05}
        return 1 + sum(rng.normal(0, spread, size) for size, spread in sizes.items())

    is_valid = rng.random(shape) < valid[:, None, None] * luck()
    good = np.clip(quality[:, None, None] * luck() + rng.normal(0, 0.15, shape), 0, 1)
    means = (is_valid * (0.35 + 0.65 * good)).mean(-1)
    groups = [GroupReward(step + 1, str(n), mean) for (step, n), mean in np.ndenumerate(means)]
    for step in range(EXAMPLE["patience"], EXAMPLE["steps"]):
        if stall.stall(step, groups[: step * shape[1]]):
            return step
    return None


@pytest.mark.parametrize(("valid", "quality"), [(0.1, 0.05), (0.75, 0.3)])
def test_nine_flat_runs_in_ten_stop_within_a_third_of_their_cost(valid, quality):
    rng, flat = np.random.default_rng(0), np.ones(len(STEPS))
    stops = [stopped_at(rng, valid * flat, quality * flat) for _ in range(RUNS)]
    # The steps that are under way are finished too.
    paid = [step + EXAMPLE["max_off_policy_steps"] for step in stops if step]
    assert sum(each <= EXAMPLE["steps"] / 3 for each in paid) >= 0.9 * RUNS


@pytest.mark.parametrize(
    ("valid", "quality"),
    [
        (ramp((1, 0.05), (8, 0.78)), ramp((35, 0.05), (54, 0.7))),
        (ramp((1, 0.05), (54, 0.78)), ramp((1, 0.05), (54, 0.7))),
    ],
    ids=["validity first, then a long rest", "both slowly"],
)
def test_at_most_one_in_twenty_that_rise_as_the_reference_did_is_stopped(valid, quality):
    """Its reward went from about 0 to 0.63 in 54 steps. The way between is not known exactly."""
    rng, runs = np.random.default_rng(0), RUNS // 2
    assert valid[-1] * (0.35 + 0.65 * quality[-1]) == pytest.approx(0.63, abs=0.01)
    assert sum(bool(stopped_at(rng, valid, quality)) for _ in range(runs)) <= 0.05 * runs


def test_easier_families_in_later_steps_are_no_rise():
    groups = [GroupReward(n, str(n > 8), 0.2 + 0.5 * (n > 8) + n % 2 / 50) for n in range(1, 17)]
    assert stall.stall(16, groups)


class Paying:
    """A reward that depends on nothing but how many episodes have been scored."""

    description = "By the count."

    def __init__(self, slope):
        self.slope, self.count = slope, 0

    def reward(self, request):
        self.count += 1
        return aitai.Reward(total=0.3 + self.slope * self.count)

    @aitai.hookimpl
    def aitai_rewards(self):
        return [aitai.Plugin("paying", "", lambda _: self)]


SETTINGS = {"steps": 12, "group_size": 2, "reward.name": "paying", "tasks.held_out": []}


def test_a_flat_run_stops_with_its_work_kept_and_resumes_for_as_long_again(lab):
    trained = []
    lab.plugins.append(Paying(0))
    lab.before(lab.backend, "train", lambda request: trained.append(request.episode))
    with pytest.raises(aitai.AitaiError, match=r"not learning\. In 5 steps"):
        lab.run(SETTINGS | {"patience": 5, "max_off_policy_steps": 1})
    assert (lab.status.state, len(lab.status.steps)) == ("stalled", 5)
    assert max(map(step_of, lab.episodes)) == 6
    with pytest.raises(aitai.AitaiError, match="In 10 steps"):
        lab.run(resume=True)
    status = lab.run(resume=True)
    assert status.state == "finished" and len(trained) == len(set(trained))
    assert [each.step for each in status.alarms if each.kind == "stalled"] == [5, 10]


@pytest.mark.parametrize(("slope", "settings"), [(0.01, {"patience": 5}), (0, {})])
def test_a_run_goes_on_if_it_rises_or_sets_no_patience(lab, slope, settings):
    lab.plugins.append(Paying(slope))
    assert lab.run(SETTINGS | {"steps": 7} | settings).state == "finished"
