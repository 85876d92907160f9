import numpy as np
import pytest

from aitai import intervals


def test_the_bootstrap_covers_the_true_mean_with_a_dozen_tasks():
    samples = np.random.default_rng(1).normal(3, 1, (400, 12))
    found = [intervals.bootstrap(list(each)) for each in samples]
    assert 0.925 <= np.mean([each.low <= 3 <= each.high for each in found]) <= 0.975


def test_one_task_gives_no_interval_and_order_does_not_matter():
    assert f"{intervals.bootstrap([0.5]):.1f}" == "0.5"
    assert intervals.bootstrap([1, 2, 6]) == intervals.bootstrap([6, 1, 2])


def test_pairing_removes_what_the_tasks_differ_by():
    assert f"{intervals.paired([2, 12, 32], [1, 11, 31]):+.0f}" == "+1 (+1 to +1)"


def test_a_proportion_is_wilsons_and_stays_wide_at_the_ends():
    assert f"{intervals.proportion([1] * 8 + [0] * 2):.3f}" == "0.800 (0.490 to 0.943)"
    assert f"{intervals.proportion([1] * 10):.3f}" == "1.000 (0.722 to 1.000)"


@pytest.mark.parametrize(
    ("wins", "losses", "clear"),
    [(0, 0, False), (5, 0, False), (6, 0, True), (60, 40, False), (61, 39, True), (0, 9, False)],
)
def test_a_win_is_clear_only_beyond_luck(wins, losses, clear):
    new, old = [1] * wins + [0] * losses + [1] * 50, [0] * wins + [1] * losses + [1] * 50
    assert intervals.beats(new, old) is clear
