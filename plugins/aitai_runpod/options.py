"""The `[backend]` table of the `runpod` backend, and the library that it needs."""

from importlib.util import find_spec
from typing import Literal

import attrs

from aitai_prime_rl import RentalOptions


@attrs.frozen(kw_only=True)
class RunpodOptions(RentalOptions):
    cloud: Literal["secure", "community"] = "secure"


def unavailable() -> str | None:
    missing = 'It needs asyncssh. In the checkout, run: pip install ".[runpod]"'
    return None if find_spec("asyncssh") else missing
