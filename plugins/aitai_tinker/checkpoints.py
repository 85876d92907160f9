"""A checkpoint folder holds only the address of the weights, which stay on Tinker."""

import datetime
import json
import re
import shlex
from pathlib import Path

from aitai import ConfigError

FILE = "tinker.json"
_STATE = re.compile(r"tinker://[^/\s]+/weights/[^/\s]+")


def write(folder: Path, model: str, state: str, expires: datetime.date) -> None:
    facts = {"model": model, "state": state, "expires": str(expires), "keep": keep_command(state)}
    (folder / FILE).write_text(json.dumps(facts, indent=2) + "\n")


def keep_command(state: str) -> str:
    """The command of Tinker's SDK that takes the expiry off these weights."""
    return shlex.join(["tinker", "checkpoint", "set-ttl", state, "--remove"])


def read(folder: Path) -> str:
    try:
        state: str = json.loads((folder / FILE).read_bytes())["state"]
        if not _STATE.fullmatch(state):
            raise ValueError(state)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ConfigError(
            f"{folder} is not a checkpoint of the tinker trainer, such as RUN/checkpoints/0010 "
            f"or the folder of a warm start: its {FILE} is missing or damaged."
        ) from error
    return state


def opens(place: str) -> dict[str, str] | None:
    """The options that play the agent in a folder that `save` wrote."""
    try:
        model = json.loads(Path(place, FILE).read_bytes())["model"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return {"model": model, "adapter": str(Path(place).resolve())}


def locate(adapter: str) -> str:
    if not adapter.startswith("tinker:"):
        return read(Path(adapter).expanduser())
    if not _STATE.fullmatch(adapter):
        raise ConfigError(
            f"Weights to start from must look like tinker://RUN/weights/NAME, not {adapter}. "
            "Weights that were saved for sampling cannot be trained."
        )
    return adapter
