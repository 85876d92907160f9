"""Keeps the values of keys out of logs, transcripts and the store."""

import os
import re

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|HIDDEN_SEED)$", re.IGNORECASE)
_SHORTEST = 8


def redact(text: str) -> str:
    """Replace the value of each environment variable that is named like a key."""
    for name in os.environ:
        if _SECRET_NAME.search(name) and len(value := os.environ[name].strip()) >= _SHORTEST:
            text = text.replace(value, f"<{name}>")
    return text
