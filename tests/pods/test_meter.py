"""What a pod is charged when its price changes, as it does when the pod stops."""

import time

import pytest

from aitai_prime_rl.rental.meter import Meter
from pods.work import Charges


@pytest.mark.parametrize(("before", "after"), [(0.4, 0.01), (0.4, 1.2)])
def test_the_time_before_a_change_of_price_is_charged_at_the_higher(tmp_path, before, after):
    meter = Meter(tmp_path, ledger := Charges())
    meter.start("pod", before, since=time.time() - 3600)
    meter.reprice("pod", after)
    meter.stop("pod", ended=time.time() + 3600)
    assert ledger.total(None) == pytest.approx(max(before, after) + after, rel=0.01)
