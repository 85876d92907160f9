import pytest

import aitai
from support.plugins import Free


@pytest.fixture
def context(tmp_path, sandbox, tiny_model):
    return aitai.Context(
        run="test", folder=tmp_path, seed=0, models=(tiny_model,), sandbox=sandbox, ledger=Free()
    )
