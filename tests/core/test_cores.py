import os

import pytest

from aitai.cores import usable_cores


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="Only Linux pins a process.")
def test_only_the_cores_that_the_process_was_given_count():
    given = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(given)])
    try:
        assert usable_cores() == 1
    finally:
        os.sched_setaffinity(0, given)
