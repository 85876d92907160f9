"""A sweep's file: the config that its arms share, its seeds, and the keys of each arm."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from aitai.config.options import structure
from aitai.config.run import read_table
from aitai.errors import ConfigError, suggest

ARM_NAME = re.compile(r"\w[\w .,+=-]{0,63}")
KEYS = ("config", "seeds", "arms")


@attrs.frozen(kw_only=True)
class SweepConfig:
    config: str | None = None
    seeds: tuple[int, ...] = ()
    arms: Mapping[str, Mapping[str, Any]] = attrs.Factory(dict)

    def __attrs_post_init__(self) -> None:
        if not self.seeds:
            raise ValueError("A sweep needs seeds. Put seeds = [0, 1, 2] above the first arm.")
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("A seed is listed twice, and would count twice. List each once.")
        if not self.arms:
            raise ValueError("A sweep needs arms. Add a table for each, such as [arms.grpo].")
        folders = [name.casefold() for name in self.arms]
        for name, keys in self.arms.items():
            if not ARM_NAME.fullmatch(name) or folders.count(name.casefold()) > 1:
                raise ValueError(
                    f"The arm {name!r} cannot have a folder of its own. Name it with up to 64 "
                    "letters, digits and hyphens, and unlike any other arm in more than case."
                )
            if {"seed", "seeds"} & keys.keys():
                raise ValueError(
                    f"The arm {name} sets a seed, but every arm plays the same tasks. Use only "
                    "`seeds`, above the first arm."
                )


def read_sweep(path: Path) -> SweepConfig:
    """In the file, `config` is relative to the file."""
    table = read_table(path)
    if unknown := next((key for key in table if key not in KEYS), None):
        raise ConfigError(
            f"{path}: a sweep has no key {unknown}. {suggest(unknown, KEYS)} A run's keys go in "
            "an arm, or in the file that `config` names."
        )
    try:
        sweep = structure(table, SweepConfig)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from error
    shared = sweep.config and str(path.parent / Path(sweep.config).expanduser())
    return attrs.evolve(sweep, config=shared or None)
