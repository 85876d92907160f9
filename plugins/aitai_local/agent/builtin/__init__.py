"""The agents that ship with aitai. CONTRIBUTING.md has the command that remakes each."""

from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
START, TRAINED = "builtin:start", "builtin:trained"
RANK = 16
TRAINED_TEMPERATURE = 0.3
"""For when it is put to work. A run that trains it further must explore, and samples as usual."""
REPLIES = "replies.txt"
"""A few of an agent's latest replies. Its first batch is guessed from them, which saves passes."""
BETWEEN_REPLIES = "\n\n-----\n\n"


def folder(adapter: str) -> Path:
    """The folder that a built-in name or a path stands for."""
    if adapter in (START, TRAINED):
        return Path(__file__).with_name(adapter.partition(":")[2])
    return Path(adapter).expanduser()
