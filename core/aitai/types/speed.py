"""How fast a backend's machines are, where it has measured that."""

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

import attrs


@attrs.frozen(kw_only=True)
class Speed:
    """Of one machine with one base model, in tokens a second."""

    sampled: float
    """Of each reply. Those of a batch are sampled side by side."""
    trained: float
    """Of prompts and replies together."""


@runtime_checkable
class Timed(Protocol):
    """A backend that times a machine as it opens."""

    def speeds(self) -> Mapping[str, Speed]:
        """By base model."""
