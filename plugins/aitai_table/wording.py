"""How a row is put to the model, and how its reply is read.

Reinforcement learning can only reward what the model says by chance, so answers must be short.
A label is known by one of its words, or else by a number. Free text must be written in full.
"""

import collections
import re
from collections.abc import Mapping, Sequence
from typing import Literal

import attrs

from aitai import ConfigError
from aitai_table.reading.columns import fold
from aitai_table.reading.read import Table

MOST_LISTED = 20
MOST_LABELS = 900
LONGEST_TEXT = 100
HEAD = 3
"""The letters by which a label is known. A word's first token nearly always has this many."""


@attrs.frozen(kw_only=True)
class Wording:
    kind: Literal["labels", "numbers", "text"]
    question: str
    """What stands before each input."""
    lead_in: str
    pattern: str
    """Its first group is the part of a reply that counts."""
    answers: Mapping[str, str]
    """What the model should say for each label. Empty for free text."""
    tokens: int
    """The fewest that a right reply needs."""
    labels: Mapping[str, str] = attrs.field(init=False)
    """Each label, by the part of its answer that counts."""

    @labels.default
    def _labels(self) -> Mapping[str, str]:
        return {self._part(answer).casefold(): label for label, answer in self.answers.items()}

    @property
    def reply_tokens(self) -> int:
        return HEAD if self.kind == "labels" else self.tokens

    def prompt(self, text: str) -> str:
        return self.question + text

    def answer(self, target: str) -> str:
        return self.answers.get(target) or " ".join(target.split())

    def read(self, reply: str) -> str | None:
        """The target that a reply stands for."""
        part = self._part(reply)
        return self.labels.get(part.casefold()) if self.labels else part

    def is_right(self, said: str | None, target: str) -> bool:
        return said == target if self.labels else _plain(said or "") == _plain(target)

    def _part(self, reply: str) -> str:
        found = re.match(self.pattern, reply)
        return found[1].strip() if found else ""


def _plain(text: str) -> str:
    return fold(text).rstrip(".")


def choose_wording(table: Table) -> Wording:
    labels = table.labels
    repeats = len(labels) * 2 <= len(table.rows) or len(labels) <= 2
    if not repeats or len(labels) > MOST_LABELS:
        return _free_text(table)
    if all(re.fullmatch(r"[0-9]{1,3}", each) for each in labels):
        shown = _either(labels) if len(labels) <= MOST_LISTED else "a number"
        return _numbers(f"Label this text as {shown}.", dict(zip(labels, labels, strict=True)))
    if len(labels) <= MOST_LISTED:
        starts = [re.match(r"[A-Za-z]+(?![^\W_])", each) for each in labels]
        if words := _tell_apart([[each[0]] if each else [] for each in starts]):
            return _words(labels, dict(zip(labels, words, strict=True)))
        if words := _tell_apart(_keywords(labels)):
            return _words(words, dict(zip(labels, words, strict=True)))
    # All of one width, so that none is the start of another.
    first = 1 if len(labels) < 10 else 10 if len(labels) <= 90 else 100
    numbers = {label: str(number) for number, label in enumerate(labels, first)}
    lines = [f"Label this text with a number from {first} to {first + len(labels) - 1}."]
    if len(labels) <= MOST_LISTED:
        lines += [f"{number}: {_short(label)}" for label, number in numbers.items()]
    return _numbers("\n".join(lines), numbers)


def _keywords(labels: Sequence[str]) -> list[list[str]]:
    """The words of each label, such as GetWeather or card_lost, the most telling first."""
    spaced = [re.sub(r"(?<=[a-z])(?=[A-Z])", " ", each).lower() for each in labels]
    words = [[w for w in re.findall(r"[^\W_]{2,}", each) if _is_plain(w)] for each in spaced]
    uses = collections.Counter(word for each in words for word in set(each))
    return [sorted((w for w in each if uses[w] == 1), key=len, reverse=True) for each in words]


def _is_plain(word: str) -> bool:
    return word.isascii() and word.isalpha()


def _tell_apart(options: Sequence[Sequence[str]]) -> list[str] | None:
    """A word from each list, no two of which start alike."""
    taken: dict[str, str] = {}
    for words in options:
        if not (word := next((w for w in words if w[:HEAD].lower() not in taken), None)):
            return None
        taken[word[:HEAD].lower()] = word
    return list(taken.values())


def _words(shown: Sequence[str], answers: Mapping[str, str]) -> Wording:
    return Wording(
        kind="labels",
        question=f"Which label fits this text? Labels: {', '.join(map(_short, shown))}.\nText: ",
        lead_in="Label:",
        pattern=rf"\W*([A-Za-z]{{1,{HEAD}}})",
        answers=answers,
        tokens=1,
    )


def _numbers(question: str, answers: Mapping[str, str]) -> Wording:
    """Small models spell numbers a digit at a time, and the space before one is a token too."""
    width = max(map(len, answers.values()))
    return Wording(
        kind="numbers",
        question=f"{question}\n\n",
        lead_in="The label is ",
        pattern=rf"\s*([0-9]{{1,{width}}})",
        answers=answers,
        tokens=width,
    )


def _free_text(table: Table) -> Wording:
    sizes = sorted(len(row.target.encode()) for row in table.rows)
    if sizes[len(sizes) // 2] > LONGEST_TEXT:
        raise ConfigError(
            f"Most targets are free text of over {LONGEST_TEXT} bytes. A model learns here only "
            "from replies that match their target, so use labels or short answers."
        )
    return Wording(
        kind="text",
        question=f"Give only the {table.columns.target} for this {table.columns.inputs[0]}.\n\n",
        lead_in="Answer:",
        pattern=r"\s*(.*)",
        answers={},
        # At worst a token is a byte. A space comes before the answer, and a stop after it.
        tokens=min(sizes[-1], LONGEST_TEXT) + 2,
    )


def _either(labels: Sequence[str]) -> str:
    *others, last = map(_short, labels)
    return f"{', '.join(others)} or {last}" if others else last


def _short(label: str) -> str:
    return " ".join(label.split())[:60]
