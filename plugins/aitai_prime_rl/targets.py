"""The layers that a job's `target_modules` names."""

from collections.abc import Sequence

import regex

from aitai import JobError


def matching(layers: Sequence[str], patterns: Sequence[str] | None) -> list[str]:
    """prime-rl's rule. It is applied here because a pattern can take for ever to match."""
    chosen = set(layers if patterns is None else ())
    for pattern in patterns or ():
        search = rf"(^|\.){pattern}(\.|$)" if regex.fullmatch(r"[\w-]+", pattern) else pattern
        try:
            chosen.update(name for name in layers if regex.search(search, name, timeout=0.05))
        except (TimeoutError, regex.error) as error:
            raise JobError(f"target_modules: {pattern!r} is too complex.", "job.toml") from error
    if not chosen:
        message = f"target_modules matches no linear layer. One of them is {layers[0]}."
        raise JobError(message, "job.toml")
    return [name for name in layers if name in chosen]
