"""Reads the examples out of a page of the docs, so that tests run what readers will type."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
FENCE = r"^```(\w*)\n(.*?)^```$"


def section(text, heading):
    """What stands under the heading, with its subsections."""
    # A fenced block is matched whole, so that a comment in it is not taken for a heading.
    found = re.finditer(rf"{FENCE}|^(#+) ([^\n]*)", text, re.MULTILINE | re.DOTALL)
    headings = [each for each in found if each[3]]
    start = next((each for each in headings if each[4] == heading), None)
    assert start, f"No section has the heading {heading!r}."
    ends = (h.start() for h in headings if h.start() > start.start() and len(h[3]) <= len(start[3]))
    return text[start.end() : next(ends, None)]


def blocks(page, language, *headings):
    """The text of each fenced block of that language, in the page or under some of its headings."""
    text = (ROOT / page).read_text("utf-8")
    text = "".join(section(text, each) for each in headings) if headings else text
    found = re.findall(FENCE, text, re.MULTILINE | re.DOTALL)
    chosen = [body for kind, body in found if kind == language]
    assert chosen, f"{page} has no {language} block."
    return chosen


def commands(page, *headings):
    """The words of each `$ ` line of those console blocks. A backslash joins two lines."""
    lines = "".join(blocks(page, "console", *headings)).replace("\\\n", "").splitlines()
    return [shlex.split(line[2:], comments=True) for line in lines if line.startswith("$ ")]
