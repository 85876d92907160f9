import numpy as np
import pytest
from scipy import stats

from aitai import bootstrap
from aitai.run.results.intervals import difference


@pytest.mark.parametrize("tasks", [2, 3, 5, 12])
def test_the_interval_covers_the_true_mean_19_times_in_20(tasks):
    samples = np.random.default_rng(1).normal(3, 1, (400, tasks))
    found = [bootstrap(list(each)) for each in samples]
    assert 0.925 <= np.mean([each.low <= 3 <= each.high for each in found]) <= 0.975


def test_one_task_gives_no_interval_and_order_does_not_matter():
    assert f"{bootstrap([0.5]):.1f}" == "0.5"
    assert bootstrap([1, 2, 6]) == bootstrap([6, 1, 2])


def test_few_tasks_give_students_interval():
    """With one degree of freedom its quantile is 12.706, and with two 4.303."""
    assert f"{bootstrap([0, 2]):.3f}" == "1.000 (-11.706 to 13.706)"
    assert bootstrap([0, 3, 6]).high == pytest.approx(3 + 4.303 * 3**0.5, abs=1e-3)


def test_equal_values_give_an_interval_of_no_width():
    assert f"{bootstrap([1] * 8):+.0f}" == "+1 (+1 to +1)"


def test_an_interval_stays_in_its_range_unless_a_value_is_outside_it():
    assert f"{bootstrap([0.6, 0.9], (0, 1)):.2f}" == "0.75 (0.00 to 1.00)"
    assert f"{difference([(1, 0), (0.5, 0)], (0, 1)):.2f}" == "0.75 (-1.00 to 1.00)"
    assert bootstrap([0, 2], (0, 1)) == bootstrap([0, 2])


def test_four_valid_tasks_of_four_give_the_exact_binomial_interval():
    exact = stats.binomtest(4, 4).proportion_ci(method="exact")
    found = bootstrap([1] * 4, (0, 1))
    assert (found.low, found.high) == pytest.approx(exact)
