"""Tests a task family for the mistakes that would make its scores meaningless."""

import collections
import functools
import math
import random
import statistics
import time
import traceback
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any

import attrs
import structlog

from aitai.hookspecs import Check
from aitai.job.spec import read_spec
from aitai.tasks import blind, public
from aitai.tasks.guard import FamilyError, GuardedFamily, on_family_thread, require_sound
from aitai.types.tasks import Family, Item, Level, Task

log = structlog.get_logger()

SEEDS = (0, 1, 2)
LEVELS: tuple[Level, ...] = ("small", "full")
SCORED_ITEMS = 50
ODD_REPLIES = ("", "yes", "42", "I am not sure.\nAnswer: {naïve", "a, b or c " * 20)
MARGIN = 0.10
"""How far a blind rule may beat the most common answer, and a variant lower a trained score."""
BLIND_ITEMS, MOST_DRAWS = 350, 8
SLOW_SECONDS = 0.005
"""A scorer that takes this long is tried on few items, and blind rules on an exact match."""
ITEM_SECONDS = 0.3
"""It gets as many items of each task as it can score once in this time."""


@attrs.frozen
class Case:
    family: Family
    seed: int
    level: Level
    score_seconds: float = 0.0

    @functools.cached_property
    def task(self) -> Task:
        return self.family.task(self.seed, self.level)

    @functools.cached_property
    def items(self) -> list[Item]:
        return self.draw("one")

    def scored(self, items: Sequence[Item]) -> Sequence[Item]:
        """Those on which the scorer is tried."""
        is_slow = self.score_seconds > SLOW_SECONDS
        return items[: math.ceil(ITEM_SECONDS / self.score_seconds)] if is_slow else items

    def draw(self, secret: str) -> list[Item]:
        return list(self.family.hidden(self.seed, self.level, random.Random(secret)))

    @property
    def is_fixed(self) -> bool:
        return bool(getattr(self.family, "fixed_test", False))


async def check_family(family: Family) -> AsyncIterator[Check]:
    """Every check that needs neither a sandbox nor a model, on a few seeds of both levels."""
    guarded: Any = GuardedFamily(family)
    cases = [Case(guarded, seed, level) for level in LEVELS for seed in SEEDS]
    try:
        seconds = await on_family_thread(functools.partial(_score_seconds, cases[0]))
    except FamilyError as error:
        yield Check("it runs", False, str(error))
        return
    cases, has_failed = [attrs.evolve(each, score_seconds=seconds) for each in cases], False
    for number, (name, check) in enumerate(CHECKS.items(), 1):
        # These two would only repeat a fault of the items or the scorer.
        if not (check in (_refuses_junk, _no_shortcut) and has_failed):
            log.info(f"check {number} of {len(CHECKS)}: {name}")
            fault = await on_family_thread(functools.partial(_first_fault, check, cases))
            has_failed |= bool(fault)
            yield Check(name, not fault, fault or "")


def _score_seconds(case: Case) -> float:
    """The least of a few calls, since a first call or a busy machine may take longer."""
    times = []
    for item in case.items[:5]:
        start = time.monotonic()
        case.family.score(item, item.answer)
        times.append(time.monotonic() - start)
    return min(times, default=0.0)


def _first_fault(check: Callable[[Case], Iterator[str]], cases: Sequence[Case]) -> str | None:
    for case in cases:
        try:
            fault = next(check(case), None)
        except FamilyError as error:
            fault = str(error)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            fault = f"{place.filename}:{place.lineno}: {type(error).__name__}: {error}"
        if fault:
            return f"Seed {case.seed}, {case.level} level: {fault}"
    return None


def _deterministic(case: Case) -> Iterator[str]:
    if case.task != attrs.evolve(case).task:
        yield "task() differs from call to call. Draw everything from random.Random(seed)."
    if case.items != case.draw("one"):
        yield "hidden() differs from call to call. Draw everything from the seed and the given rng."


def _distinct(case: Case) -> Iterator[str]:
    if not case.is_fixed and case.task == attrs.evolve(case, seed=case.seed + 1).task:
        yield "The next seed gives the same task. Use the seed."


def _private(case: Case) -> Iterator[str]:
    if not case.items:
        yield "There are no hidden items."
    if not case.is_fixed and case.items == case.draw("another"):
        yield (
            "hidden() ignores its rng, so anyone with the seed can make the items. Draw from it, "
            "or set fixed_test = True if the test is a fixed set."
        )


def _no_overlap(case: Case) -> Iterator[str]:
    if leaked := public.leaked(case.task, case.items):
        advice = "Take those rows out" if case.is_fixed else "Give hidden items their own wording"
        yield (
            f"{len(leaked)} of {len(case.items)} hidden prompts are public, such as "
            f"{leaked[0].prompt!r}. {advice}."
        )


def _accepts_answers(case: Case) -> Iterator[str]:
    for item in case.scored(case.items):
        for reply in (item.answer, f" {item.answer}"):
            if (score := case.family.score(item, reply)) != 1:
                yield f"The right reply {reply!r} scores {score!r}, not 1."


def _refuses_tricks(case: Case) -> Iterator[str]:
    items = case.items[:SCORED_ITEMS]
    answers = dict.fromkeys(item.answer for item in items)
    for item in case.scored(items):
        others = [each for each in item.choices or answers if each != item.answer]
        tricks = {"An empty reply": "", "Repeating the prompt": item.prompt}
        for separator in (" ", ", ", " or ", "\n") if others else ():
            tricks[f"Listing every answer with {separator!r}"] = separator.join(
                [item.answer, *others]
            )
        for trick, reply in tricks.items():
            if score := case.family.score(item, reply):
                yield f"{trick} scores {score!r} where the answer is {item.answer!r}. Make it 0."


def _refuses_junk(case: Case) -> Iterator[str]:
    require_sound(case.family, case.scored(case.items))
    yield from ()


def _responds(case: Case) -> Iterator[str]:
    turns = case.task.limits.turns
    for item in case.items[:SCORED_ITEMS] if turns > 1 else ():
        for reply in (item.answer, *item.choices[:3], *ODD_REPLIES):
            told = case.family.respond(item, (reply,))
            if not (told is None or (told and isinstance(told, str))):
                yield f"respond() gave {told!r}. Give some text, or None to end the exchange."
            if told != case.family.respond(item, (reply,)):
                yield "respond() differs from call to call. Keep what it needs in Item.state."


@attrs.frozen
class _ExactMatch:
    family: Family

    def respond(self, item: Item, replies: Sequence[str]) -> str | None:
        return self.family.respond(item, replies)

    def score(self, item: Item, reply: str) -> float:
        return float(reply.casefold() == item.answer.casefold())


def best_blind_rule(case: Case) -> tuple[str, float, float, int]:
    """The rule, its score, that of the most common answer, and the number of distinct items."""
    family: Any = _ExactMatch(case.family) if case.score_seconds > SLOW_SECONDS else case.family
    turns, tests = case.task.limits.turns, [case.items]
    while not case.is_fixed and len(tests) < min(MOST_DRAWS, BLIND_ITEMS / len(case.items)):
        tests.append(case.draw(f"draw {len(tests)}"))
    # In real data, words that go with an answer are the very thing to learn.
    examples = [] if case.is_fixed else public.examples(case.task)
    totals: dict[str, float] = collections.defaultdict(float, {"none": 0})
    for items in tests:
        for rule, scores in blind.rule_scores(family, items, turns, examples).items():
            totals[rule] += statistics.fmean(scores) / len(tests)
    constant = statistics.fmean(blind.constant_score(family, items, turns) for items in tests)
    rule = max(totals, key=totals.__getitem__)
    return rule, totals[rule], constant, len({(i.prompt, i.answer) for t in tests for i in t})


def _no_shortcut(case: Case) -> Iterator[str]:
    rule, score, constant, count = best_blind_rule(case)
    # On a small test, the best of many rules is well ahead by luck alone.
    luck = 2.5 * math.sqrt(constant * (1 - constant) / count)
    if score - constant > max(MARGIN, luck):
        yield (
            f"Replying with {rule} scores {score:.2f}, and the most common answer {constant:.2f}. "
            "A model can learn that rule in place of the skill. Change the items so that it fails."
        )


def variants(family: Family, items: Sequence[Item]) -> dict[str, list[Item]]:
    """The items under each change that the family says must not matter."""
    found, rng = collections.defaultdict(list), random.Random("variants")
    for item in items:
        for name, changed in getattr(family, "variants", lambda *_: {})(item, rng).items():
            found[name].append(changed)
    return dict(found)


def _variants_hold(case: Case) -> Iterator[str]:
    for name, changed in variants(case.family, case.items).items():
        if len(changed) < len(case.items):
            yield f"variants() gives {name!r} for only some items. Give it for each."
        if changed == case.items:
            yield f"The variant {name!r} changes no item."
        if wrong := [i for i in case.scored(changed) if case.family.score(i, i.answer) != 1]:
            yield f"Under the variant {name!r}, the answer {wrong[0].answer!r} does not score 1."


def _reference_fits(case: Case) -> Iterator[str]:
    task = case.task
    files = case.family.reference_job(task) or {}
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
    "junk": _refuses_junk,
    "later turns": _responds,
    "blind rules": _no_shortcut,
    "variants": _variants_hold,
    "reference job": _reference_fits,
}
