"""Finds hidden prompts in what a job trained on, whatever the case and punctuation."""

import json
import re
from collections.abc import Sequence

from aitai.types.tasks import Task

_WORD = re.compile(r"[^\W_]+")
_ESCAPE = re.compile(r"\\([\\nrt]|u[0-9a-fA-F]{4})")


def overlapping(hidden: Sequence[str], trained: Sequence[str]) -> list[bool]:
    """Whether each hidden prompt stands in a trained one, whatever the case and punctuation."""
    everything = "\n".join(map(plain, set(trained)))
    return [plain(prompt) in everything for prompt in hidden]


def trained_on(hidden: Sequence[str], trained: Sequence[str], task: Task) -> list[bool]:
    """In real data a test row can be part of a longer public row. It then counts only if whole."""
    files = [_ESCAPE.sub(lambda m: json.loads(f'"{m[0]}"'), each) for each in task.files.values()]
    whole = set(map(plain, trained))
    found = zip(hidden, overlapping(hidden, trained), overlapping(hidden, files), strict=True)
    return [plain(prompt) in whole if is_public else seen for prompt, seen, is_public in found]


def plain(text: str) -> str:
    return f" {' '.join(_WORD.findall(text.casefold()))} "
