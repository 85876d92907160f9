"""Reads the examples out of a page of the docs, so that tests run what readers will type."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    """The text of each fenced block of that language, for a page such as "docs/eval.md"."""
    text = (ROOT / page).read_text("utf-8")
    found = re.findall(r"^```(\w*)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    chosen = [body for kind, body in found if kind == language]
    assert chosen, f"{page} has no {language} block."
    return chosen


def commands(page):
    """The words of each `$ ` line of the page's console blocks. A backslash joins two lines."""
    lines = "".join(blocks(page, "console")).replace("\\\n", "").splitlines()
    return [shlex.split(line[2:], comments=True) for line in lines if line.startswith("$ ")]
