"""How a row is put to a model that writes its answer, and how its reply is read."""

import collections
import difflib
import re
from typing import Literal

import attrs

from aitai import ConfigError
from aitai_table.reading.read import Table
from aitai_table.reading.spelling import as_labels

MOST_LISTED = 20
MOST_LABELS = 900
LONGEST_TEXT = 1000
MOST_FRACTIONS, MOST_WHOLE = 10, 20
"""More different numbers than these are no longer grades or codes."""
NUMBER = re.compile(r"[-+\u2212]?[$€£]? ?(?!0\d)(\d+(?:[, ]\d{3})*)([.,]\d+)? ?[%$€£]?")

Answers = Literal["labels", "text"]


@attrs.frozen(kw_only=True)
class Wording:
    question: str
    """What stands before each input."""
    lead_in: str
    reply_tokens: int
    labels: tuple[str, ...] = attrs.field(default=(), converter=tuple[str, ...])
    """There are none if the targets are free text."""
    lines: int = 1
    """The most in a target."""

    def prompt(self, text: str) -> str:
        return self.question + text

    def answer(self, target: str) -> str:
        """A reply is of bounded length."""
        return target[:LONGEST_TEXT]

    def read(self, reply: str) -> str:
        """The target that a reply stands for: its first lines, or the label most like those."""
        said = "\n".join(reply.strip().split("\n")[: self.lines]).strip()
        if said in self.labels or not self.labels:
            return said
        return max(
            self.labels,
            key=lambda label: difflib.SequenceMatcher(None, said.lower(), label.lower()).ratio(),
        )


def choose_wording(table: Table, answers: Answers | None = None) -> Wording:
    sizes = sorted(len(row.target.encode()) for row in table.rows)
    # At worst a token is a byte. A space comes before the answer, and a stop after it.
    tokens = min(sizes[-1], LONGEST_TEXT) + 2
    lines = max(row.target.count("\n") for row in table.rows) + 1
    labelled = table.spelled_as(table, as_labels)
    if (answers or _kind(labelled)) == "text":
        if sizes[len(sizes) // 2] > LONGEST_TEXT:
            raise ConfigError(
                f"Most targets are free text of over {LONGEST_TEXT:,} bytes. An answer is scored "
                "by whether it matches its target, so use labels or shorter answers."
            )
        columns = " and ".join(table.columns.inputs)
        question = f"Give only the {table.columns.target} for this {columns}.\n\n"
        return Wording(question=question, lead_in="Answer:", reply_tokens=tokens, lines=lines)
    if len(labels := labelled.labels) > MOST_LABELS:
        raise ConfigError(
            f"There are {len(labels):,} labels, and the limit is {MOST_LABELS}. Join the rare "
            "ones, or pass --answers text."
        )
    names = ", ".join(" ".join(label.split())[:60] for label in labels)
    listed = f" Labels: {names}." if len(labels) <= MOST_LISTED else ""
    question = f"Which label fits this text?{listed}\nText: "
    return Wording(
        question=question, lead_in="Label:", reply_tokens=tokens, labels=tuple(labels), lines=lines
    )


def _kind(table: Table) -> Answers:
    """The share of rows whose target is their own is the chance that the next row's is new."""
    if are_quantities(table):
        raise ConfigError(
            f"The targets look like quantities: there are {len(table.labels):,} different numbers, "
            f"such as {' and '.join(table.labels[:2])}. The model would not know which are close "
            "to each other. Group them into a few ranges, or go on with --answers labels, or with "
            "--answers text for numbers that must be written exactly."
        )
    counts, rows = collections.Counter(row.target for row in table.rows), len(table.rows)
    repeats = len(counts) * 2 <= rows or len(counts) <= 2
    alone = sum(count == 1 for count in counts.values())
    is_open = len(counts) > MOST_LABELS or alone > max(rows / 10, MOST_LISTED)
    return "labels" if repeats and not is_open else "text"


def are_quantities(table: Table) -> bool:
    """Not a few grades, nor classes numbered from 0 or 1, nor numbers copied from the input."""
    numbers = {label: found for label in table.labels if (found := NUMBER.fullmatch(label))}
    rows = [row for row in table.rows if row.target in numbers]
    copied = sum(row.target in row.input for row in rows)
    if len(rows) < 0.9 * len(table.rows) or copied > 0.9 * len(rows):
        return False
    if any(found[2] and found[2][1:].strip("0") for found in numbers.values()):
        return len(numbers) > MOST_FRACTIONS
    whole = {found[1] for found in numbers.values()}
    return len(numbers) > MOST_WHOLE and not whole <= set(map(str, range(len(numbers) + 1)))
