"""Reads a chat as a row: its last reply is the completion, and what leads to that is the prompt."""

from collections.abc import Mapping
from typing import Any

from aitai import ConfigError

KEYS = ("messages", "conversations", "prompt", "completion")
"""Those that may hold a list of messages."""
ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}


def unfolded(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """A chat, with the texts `system`, `prompt` and `completion`. Any other row is unchanged."""
    lists = [key for key in KEYS if _is_chat(row.get(key))]
    if not lists:
        return row
    turns = [_turn(message) for key in lists for message in row[key]]
    system = "\n".join(text for role, text in turns if role == "system")
    turns = [each for each in turns if each[0] != "system"]
    reply = turns.pop()[1] if turns and turns[-1][0] == "assistant" else ""
    prompt = turns[0][1] if len(turns) == 1 else "\n".join(map(": ".join, turns))
    own = {key: value for key, value in row.items() if key not in lists}
    return {"system": system, "prompt": prompt, "completion": reply} | own


def _is_chat(value: object) -> bool:
    messages = value if isinstance(value, list) and value else [None]
    return all(isinstance(each, dict) and each.keys() & {"role", "from"} for each in messages)


def _turn(message: dict[str, Any]) -> tuple[str, str]:
    role = str(message.get("role", message.get("from"))).lower()
    content = message.get("content", message.get("value")) or ""
    parts = content if isinstance(content, list) else [content]
    texts = [each.get("text") if isinstance(each, dict) else each for each in parts]
    if not all(isinstance(each, str) for each in texts):
        raise ConfigError("A message holds something other than text. Remove that chat.")
    return ROLES.get(role, role), "\n".join(map(str, texts))
