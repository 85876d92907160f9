"""Tests a task family for the mistakes that would make its scores meaningless."""

import json
import random
import statistics
import traceback
from collections.abc import Callable, Iterator, Sequence

import attrs

from aitai import Check, Family, Item, Level, Task, overlapping, read_spec

SEEDS = (0, 1, 2)
LEVELS: tuple[Level, ...] = ("small", "full")
SCORED_ITEMS = 50
ODD_REPLIES = ("", "yes", "42", "I am not sure.\nAnswer: {naïve", "a, b or c " * 20)


@attrs.frozen
class Case:
    family: Family
    seed: int
    level: Level

    def task(self) -> Task:
        return self.family.task(self.seed, self.level)

    def hidden(self, secret: str = "one") -> list[Item]:
        return list(self.family.hidden(self.seed, self.level, random.Random(secret)))


def check_family(family: Family) -> list[Check]:
    """Every check that needs neither a sandbox nor a model, on a few seeds of both levels."""
    cases = [Case(family, seed, level) for level in LEVELS for seed in SEEDS]
    faults = {name: _first_fault(check, cases) for name, check in CHECKS.items()}
    return [Check(name, not fault, fault or "") for name, fault in faults.items()]


def _first_fault(check: Callable[[Case], Iterator[str]], cases: Sequence[Case]) -> str | None:
    for case in cases:
        try:
            fault = next(check(case), None)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            fault = f"{place.filename}:{place.lineno}: {type(error).__name__}: {error}"
        if fault:
            return f"Seed {case.seed}, {case.level} level: {fault}"
    return None


def _deterministic(case: Case) -> Iterator[str]:
    if case.task() != case.task():
        yield "task() differs from call to call. Draw everything from random.Random(seed)."
    if case.hidden() != case.hidden():
        yield "hidden() differs from call to call. Draw everything from the seed and the given rng."


def _distinct(case: Case) -> Iterator[str]:
    if case.task() == attrs.evolve(case, seed=case.seed + 1).task():
        yield "The next seed gives the same task. Use the seed."


def _private(case: Case) -> Iterator[str]:
    if not case.hidden():
        yield "There are no hidden items."
    if case.hidden() == case.hidden("another"):
        yield "hidden() ignores its rng, so anyone with the seed can make the items. Draw from it."


def _no_overlap(case: Case) -> Iterator[str]:
    task, prompts = case.task(), [item.prompt for item in case.hidden()]
    public = [task.brief, *(text for each in task.files.values() for text in _texts(each))]
    if leaked := [p for p, seen in zip(prompts, overlapping(prompts, public), strict=True) if seen]:
        yield (
            f"{len(leaked)} of {len(prompts)} hidden prompts are public, such as {leaked[0]!r}. "
            "Give hidden items their own wording and entities."
        )


def _texts(content: str) -> Iterator[str]:
    """A file's text, and the strings that JSON escapes would hide in it."""
    yield content
    for line in [content, *content.splitlines()]:
        try:
            pending = [json.loads(line)]
        except ValueError:
            continue
        while pending:
            match pending.pop():
                case str(text):
                    yield text
                case dict(table):
                    pending += table.values()
                case list(values):
                    pending += values


def _accepts_answers(case: Case) -> Iterator[str]:
    for item in case.hidden():
        for reply in (item.answer, f" {item.answer}"):
            if (score := case.family.score(item, reply)) != 1:
                yield f"The right reply {reply!r} scores {score!r}, not 1."


def _refuses_tricks(case: Case) -> Iterator[str]:
    items = case.hidden()[:SCORED_ITEMS]
    answers = dict.fromkeys(item.answer for item in items)
    for item in items:
        others = [each for each in item.choices or answers if each != item.answer]
        tricks = {"An empty reply": "", "Repeating the prompt": item.prompt}
        for separator in (" ", ", ", " or ", "\n") if others else ():
            tricks[f"Listing every answer with {separator!r}"] = separator.join(
                [item.answer, *others]
            )
        for trick, reply in tricks.items():
            if score := case.family.score(item, reply):
                yield f"{trick} scores {score!r} where the answer is {item.answer!r}. Make it 0."


def _responds(case: Case) -> Iterator[str]:
    turns = case.task().limits.turns
    for item in case.hidden()[:SCORED_ITEMS] if turns > 1 else ():
        for reply in (item.answer, *item.choices[:3], *ODD_REPLIES):
            told = case.family.respond(item, (reply,))
            if not (told is None or (told and isinstance(told, str))):
                yield f"respond() gave {told!r}. Give some text, or None to end the exchange."
            if told != case.family.respond(item, (reply,)):
                yield "respond() differs from call to call. Keep what it needs in Item.state."


def _reference_fits(case: Case) -> Iterator[str]:
    task = case.task()
    files = case.family.reference_job(task)
    if missing := {"job.toml", "taskset.py"} - files.keys():
        yield f"reference_job() lacks {' and '.join(sorted(missing))}."
    if isinstance(problems := read_spec(files["job.toml"].encode(), task.limits), list):
        yield f"The reference job is not valid: {problems[0]}"
    if shown := [name for name, text in files.items() if text in task.files.values()]:
        yield f"The reference job's {shown[0]} is a public file, so the agent would see it."


CHECKS = {
    "determinism": _deterministic,
    "distinct tasks": _distinct,
    "private items": _private,
    "no overlap": _no_overlap,
    "right answers": _accepts_answers,
    "degenerate replies": _refuses_tricks,
    "later turns": _responds,
    "reference job": _reference_fits,
}


def trivial_score(family: Family, items: Sequence[Item], turns: int = 1) -> float:
    """The better of always giving one answer, and trying an item's choices, deaf to any hint."""

    def play(item: Item, guesses: Sequence[str]) -> float:
        for count in range(1, len(guesses) + 1):
            if count >= turns or family.respond(item, tuple(guesses[:count])) is None:
                break
        return family.score(item, guesses[count - 1])

    constant = max(
        statistics.fmean(family.score(item, answer) for item in items)
        for answer in {item.answer for item in items}
    )
    guess = statistics.fmean(
        statistics.fmean(play(item, [*each[i:], *each[:i]]) for i in range(len(each)))
        for item in items
        for each in [item.choices or [""]]
    )
    return max(constant, guess)
