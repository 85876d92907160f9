"""The layers that a job's `target_modules` names."""

from collections.abc import Sequence

from aitai.job import problems


def target_layers(layers: Sequence[str], patterns: Sequence[str] | None) -> list[str]:
    """Those of `layers` that the patterns name, by prime-rl's rule. None names them all.

    A plain name matches one part of a layer's path, and any other pattern is searched for in it.
    Unlike prime-rl, this refuses a pattern that matches nothing, or that takes long to match.
    """
    return problems.matching(layers, patterns, "the model")
