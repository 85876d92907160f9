"""How a row is put to a model that writes its answer, and how its reply is read."""

import collections
import difflib
from typing import Literal

import attrs

from aitai import ConfigError
from aitai_table.reading.columns import fold
from aitai_table.reading.read import Table

MOST_LISTED = 20
MOST_LABELS = 900
LONGEST_TEXT = 1000

Answers = Literal["labels", "text"]


@attrs.frozen(kw_only=True)
class Wording:
    question: str
    """What stands before each input."""
    lead_in: str
    reply_tokens: int
    labels: tuple[str, ...] = attrs.field(default=(), converter=tuple[str, ...])
    """There are none if the targets are free text."""

    def prompt(self, text: str) -> str:
        return self.question + text

    def answer(self, target: str) -> str:
        """A reply is one line, of bounded length."""
        return " ".join(target.split())[:LONGEST_TEXT]

    def read(self, reply: str) -> str:
        """The target that a reply stands for: its first line, or the label most like that."""
        said = reply.strip().partition("\n")[0].strip()
        if said in self.labels or not self.labels:
            return said
        return max(
            self.labels,
            key=lambda label: difflib.SequenceMatcher(None, said.lower(), label.lower()).ratio(),
        )

    def is_right(self, said: str, target: str) -> bool:
        return said == target if self.labels else _plain(said) == _plain(target)


def _plain(text: str) -> str:
    return fold(text).rstrip(".")


def choose_wording(table: Table, answers: Answers | None = None) -> Wording:
    sizes = sorted(len(row.target.encode()) for row in table.rows)
    # At worst a token is a byte. A space comes before the answer, and a stop after it.
    tokens = min(sizes[-1], LONGEST_TEXT) + 2
    if (answers or _kind(table)) == "text":
        if sizes[len(sizes) // 2] > LONGEST_TEXT:
            raise ConfigError(
                f"Most targets are free text of over {LONGEST_TEXT:,} bytes. An answer is scored "
                "by whether it matches its target, so use labels or shorter answers."
            )
        columns = " and ".join(table.columns.inputs)
        question = f"Give only the {table.columns.target} for this {columns}.\n\n"
        return Wording(question=question, lead_in="Answer:", reply_tokens=tokens)
    if len(labels := table.labels) > MOST_LABELS:
        raise ConfigError(
            f"There are {len(labels):,} labels, and the limit is {MOST_LABELS}. Join the rare "
            "ones, or pass --answers text."
        )
    names = ", ".join(" ".join(label.split())[:60] for label in labels)
    listed = f" Labels: {names}." if len(labels) <= MOST_LISTED else ""
    question = f"Which label fits this text?{listed}\nText: "
    return Wording(question=question, lead_in="Label:", reply_tokens=tokens, labels=tuple(labels))


def _kind(table: Table) -> Answers:
    """The share of rows whose target is their own is the chance that the next row's is new."""
    counts, rows = collections.Counter(row.target for row in table.rows), len(table.rows)
    repeats = len(counts) * 2 <= rows or len(counts) <= 2
    alone = sum(count == 1 for count in counts.values())
    is_open = len(counts) > MOST_LABELS or alone > max(rows / 10, MOST_LISTED)
    return "labels" if repeats and not is_open else "text"
