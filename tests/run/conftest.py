import pytest

from run.harness import Harness


@pytest.fixture
def lab(tmp_path, no_backoff):
    return Harness(tmp_path / "run")
