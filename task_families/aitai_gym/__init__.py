"""reasoning-gym's generators, with their own verifiers, as the families `gym:NAME`."""

import importlib.util
import warnings

from aitai import ConfigError, Family, Plugin, hookimpl

PREFIX = "gym:"


@hookimpl
def aitai_find_plugin(kind: str, name: str) -> Plugin[Family] | None:
    if kind != "task_family" or not name.startswith(PREFIX):
        return None
    if not importlib.util.find_spec("reasoning_gym"):
        raise ConfigError(f"{name} needs reasoning-gym. Install it: pip install 'aitai[gym]'.")
    # One of its dependencies warns of its own source at every import.
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        from aitai_gym.family import find

    family = find(name.removeprefix(PREFIX))
    return Plugin(name, f"reasoning-gym's {family.name}.", lambda _: family)
