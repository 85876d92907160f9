"""The `[backend]` table of the `runpod` backend, and the libraries that it needs."""

from importlib.util import find_spec
from typing import Literal

import attrs

from aitai_prime_rl import RentalOptions


@attrs.frozen(kw_only=True)
class RunpodOptions(RentalOptions):
    cloud: Literal["secure", "community"] = "secure"


def unavailable() -> str | None:
    if absent := [name for name in ("asyncssh", "runpod") if not find_spec(name)]:
        return f'It needs {" and ".join(absent)}. In the checkout, run: pip install ".[runpod]"'
    return None
