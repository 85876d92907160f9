"""Writes the files that the user names, and never over anything that a run needs."""

from pathlib import Path

from aitai import ConfigError
from aitai_table import is_stream, open_output

DATABASE = "run.sqlite"
OF_A_RUN = ("run.lock", "config.toml", "log.jsonl", "episodes", "checkpoints", "plugins", "export")


def require_free(*paths: Path | None, notes: bool = False) -> None:
    """Refuse a path that is part of any run, or that is given twice. `notes` allows retro.md."""
    targets = [(path, path.resolve()) for path in paths if path]
    kept = OF_A_RUN if notes else (*OF_A_RUN, "retro.md")
    for path, target in targets:
        if [each for _, each in targets].count(target) > 1 and not is_stream(path):
            raise ConfigError(f"Two outputs would both be written to {path}. Give each its own.")
        for run in (each for each in target.parents if (each / DATABASE).is_file()):
            name = target.relative_to(run).parts[0].lower()
            if name.startswith(DATABASE) or name in kept:
                raise ConfigError(f"{path} is part of the run in {run}. Give another name.")


def save(path: Path, text: str, encoding: str = "utf-8") -> None:
    """Write through a link, and into a pipe or a device. A failed write leaves a file whole."""
    data = text.encode(encoding, "replace")
    with open_output(path) as file:
        file.write(data)
