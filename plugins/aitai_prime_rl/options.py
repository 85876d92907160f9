"""The `[backend]` tables of the backends that use prime-rl."""

import re
from typing import Any

import attrs
from attrs import validators

from aitai_prime_rl.onboard.protocol import PRIME_RL

IMAGE = f"ghcr.io/primeintellect-ai/prime-rl:{PRIME_RL}"
GPUS = r"\d+(?:,\d+)?"
HOST = re.compile(
    r"(?:(?P<user>[^@\s]+)@)?(?:\[(?P<ipv6>[0-9a-fA-F:]+)\]|(?P<name>\w[\w.-]*))"
    rf"(?::(?P<port>\d{{1,5}}))?(?:#{GPUS})?"
)


def _shaped(pattern: str | re.Pattern[str], example: str) -> Any:
    def check(_: object, field: Any, value: str | tuple[str, ...]) -> None:
        values = (value,) if isinstance(value, str) else value
        if not values or len(set(values)) < len(values):
            raise ValueError(f"'{field.name}' must list at least one, each once, such as {example}")
        for each in values:
            if not re.fullmatch(pattern, each):
                raise ValueError(f"'{field.name}' must look like {example}, not {each[:80]!r}")

    return check


@attrs.frozen(kw_only=True)
class PrimeRlOptions:
    python: str = "python"
    """The Python of prime-rl's environment."""
    gpus: tuple[str, ...] = attrs.field(default=())
    """Each entry runs one job at a time, on one GPU or two. By default every GPU runs a job."""

    @gpus.validator
    def _check_gpus(self, field: Any, value: tuple[str, ...]) -> None:
        if value:
            _shaped(GPUS, '"0" or "0,1"')(self, field, value)


@attrs.frozen(kw_only=True)
class SshOptions:
    hosts: tuple[str, ...] = attrs.field(validator=_shaped(HOST, '"me@gpu-box:22#0,1"'))
    """Each runs one job at a time. After `#` come the one or two GPUs to use."""
    python: str = "python"
    """The Python of prime-rl's environment on those machines."""


@attrs.frozen(kw_only=True)
class RentalOptions:
    """The options that every cloud shares. A cloud's own options are a subclass."""

    gpus: tuple[str, ...] = attrs.field(
        default=("NVIDIA A40", "NVIDIA RTX A6000"),
        validator=_shaped(r"[\w .-]+", '"NVIDIA A40"'),
    )
    """The cloud's ids of GPU types, the best liked first."""
    image: str = attrs.field(
        default=IMAGE,
        validator=_shaped(r"[\w./:@-]+", '"ghcr.io/owner/name:tag"'),
    )
    gpu_count: int = attrs.field(default=1, validator=[validators.ge(1), validators.le(2)])
    max_pods: int = attrs.field(default=16, validator=[validators.ge(1), validators.le(16)])
    max_usd_per_hour: float = attrs.field(default=0.75, validator=validators.gt(0))
    """For one pod, with its disk."""
    boot_minutes: float = attrs.field(default=20.0, validator=validators.gt(0))
    """The time that a new pod has to become ready for work."""
    idle_minutes: float = attrs.field(default=5.0, validator=validators.gt(0))
    """A pod ends after this long without work, or without word from the orchestrator."""
