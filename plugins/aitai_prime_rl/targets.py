"""The layers that a job's `target_modules` names."""

from collections.abc import Sequence

import regex

from aitai import JobError


def target_layers(layers: Sequence[str], patterns: Sequence[str] | None) -> list[str]:
    """Those of `layers` that the patterns name, by prime-rl's rule. None names them all.

    A plain name matches one part of a layer's path, and any other pattern is searched for in it.
    Unlike prime-rl, this refuses a pattern that matches nothing, or that takes long to match.
    """
    chosen = set(layers if patterns is None else ())
    for pattern in patterns or ():
        search = rf"(^|\.){pattern}(\.|$)" if regex.fullmatch(r"[\w-]+", pattern) else pattern
        try:
            found = [name for name in layers if regex.search(search, name, timeout=0.05)]
        except (TimeoutError, regex.error) as error:
            raise JobError(f"target_modules: {pattern!r} is too complex.", "job.toml") from error
        if not found:
            raise JobError(
                f"target_modules: {pattern!r} matches no linear layer. "
                f"They have names like {layers[-1]}.",
                "job.toml",
            )
        chosen.update(found)
    return [name for name in layers if name in chosen]
