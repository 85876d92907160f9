"""Blind rules: ways to answer by position, length or wording, without the skill that is tested."""

import collections
import functools
import math
import re
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from aitai.types.tasks import Family, Item

Scores = dict[str, list[float]]
"""Each rule's score on each item. A rule is named by the reply that it gives."""

MOST_LABELS = 20
WORDS_TRIED, NUMBERS_TRIED, NEIGHBOURS = 12, 3, 9
WORD = re.compile(r"-?\w+(?:[-./:]\w+)*")


def trivial_score(family: Family, items: Sequence[Item], turns: int = 1) -> float:
    """The best score to be had blindly: by one answer, a guess among the choices, or a rule.

    The best of many rules is partly lucky, so a rule is chosen on each half of the items and scored
    on the other.
    """
    guess = statistics.fmean(
        statistics.fmean(_play(family, item, each[i:] + each[:i], turns) for i in range(len(each)))
        for item in items
        for each in [list(item.choices) or [""]]
    )
    rules, halves = rule_scores(family, items, turns).values(), (0, 1)
    chosen = [max(rules, key=lambda each: sum(each[half::2]), default=[]) for half in halves]
    by_rule = sum(sum(chosen[half][1 - half :: 2]) for half in halves) / len(items)
    return max(constant_score(family, items, turns), guess, by_rule)


def constant_score(family: Family, items: Sequence[Item], turns: int = 1) -> float:
    """The score of the best fixed answer. With several turns, the next most common ones follow."""
    counts = collections.Counter(item.answer for item in items)
    common = [answer for answer, _ in counts.most_common(MOST_LABELS)]
    return max(
        statistics.fmean(_play(family, item, guesses, turns) for item in items)
        for guesses in [common, *([each] for each in common)]
    )


def _play(family: Family, item: Item, guesses: Sequence[str], turns: int) -> float:
    """Gives one guess after another, whatever it is told."""
    for count in range(1, len(guesses) + 1):
        if count >= turns or family.respond(item, tuple(guesses[:count])) is None:
            break
    return family.score(item, guesses[count - 1])


def rule_scores(
    family: Family, items: Sequence[Item], turns: int = 1, examples: Sequence[Item] = ()
) -> Scores:
    """With public `examples`, the rules that copy an example's answer are tried too.

    A family whose very skill is such a rule sets `blind_rules = False`.
    """
    if not getattr(family, "blind_rules", True):
        return {}
    pages = [_page(family, item) if turns > 1 else item.prompt for item in items]
    rules, scores = Rules(items, pages, examples), Scores()
    for index, (item, page) in enumerate(zip(items, pages, strict=True)):
        score = functools.cache(functools.partial(family.score, item))
        for name, reply in rules.replies(item, page):
            scores.setdefault(name, [0.0] * len(items))[index] = score(reply)
    return scores


def _page(family: Family, item: Item) -> str:
    """The prompt, and what a model is told for the first of its words that gets a response."""
    responses = (family.respond(item, (word,)) for word in WORD.findall(item.prompt))
    return f"{item.prompt}\n{next(filter(None, responses), '')}"


@functools.lru_cache(1024)
def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def _sentences(text: str) -> list[str]:
    return re.split(r"(?<=[.?!])\s+|\n", text.strip())


class Rules:
    """Holds what the rules take from a whole test: its usual answers, and its rare words."""

    def __init__(self, items: Sequence[Item], pages: Sequence[str], examples: Sequence[Item]):
        answers = sorted({item.answer for item in items})
        self._labels = answers if len(answers) <= MOST_LABELS else []
        self._length = statistics.mode(len(WORD.findall(item.answer)) for item in items) or 1
        self._boilerplate = set.intersection(*(set(_sentences(page)) for page in pages))
        counts = collections.Counter(word for page in pages for word in set(_words(page)))
        self._rarity = {word: math.log(len(pages) / count) for word, count in counts.items()}
        self._answers = [each.answer for each in examples]
        self._lengths = np.array([len(each.prompt) for each in examples])
        self._examples_with: dict[str, Any] = collections.defaultdict(
            lambda: np.zeros(len(examples))
        )
        for index, example in enumerate(examples):
            for word in set(_words(example.prompt)):
                self._examples_with[word][index] = 1

    def replies(self, item: Item, page: str) -> Iterator[tuple[str, str]]:
        """The name and the reply of each rule that applies."""
        keys = _keys(item.choices or self._labels)
        yield from _by_choice(_named(page, keys))
        yield from self._by_neighbour(page, keys)
        yield from self._by_copying(page)
        if self._answers:
            yield from self._by_example(item.prompt)

    def _by_neighbour(self, page: str, keys: dict[str, str]) -> Iterator[tuple[str, str]]:
        """To answer from the very sentence that the question is about is reading, so is no rule."""
        *facts, question = [s for s in _sentences(page) if s not in self._boilerplate] or [""]
        places = {word: i for i, fact in reversed([*enumerate(facts)]) for word in _words(fact)}
        if not (shared := [word for word in _words(question) if word in places]):
            return
        place = places[max(shared, key=self._rarity.__getitem__)]
        for offset in (-2, -1, 1, 2, 3):
            if 0 <= place + offset < len(facts) and (named := _named(facts[place + offset], keys)):
                where = f"{abs(offset)} {'after' if offset > 0 else 'before'}"
                yield f"the choice in the sentence {where} the one that is asked about", named[0]

    def _by_copying(self, page: str) -> Iterator[tuple[str, str]]:
        words = WORD.findall(" ".join(s for s in _sentences(page) if s not in self._boilerplate))
        spans = [
            " ".join(words[i : i + self._length]) for i in range(len(words) - self._length + 1)
        ]
        yield from _by_place("word", spans, WORDS_TRIED)
        numbers = [word for word in words if re.fullmatch(r"-?[0-9]{1,30}(\.[0-9]+)?", word)]
        yield from _by_place("number", numbers, NUMBERS_TRIED)
        if numbers:
            yield "the smallest number", min(numbers, key=float)
            yield "the largest number", max(numbers, key=float)

    def _by_example(self, prompt: str) -> Iterator[tuple[str, str]]:
        words = sorted(set(_words(prompt)))
        shared = sum((self._rarity[w] * self._examples_with[w] for w in words), 0 * self._lengths)
        for name, distance in ("wording", -shared), ("length", abs(self._lengths - len(prompt))):
            answers = [self._answers[i] for i in np.argsort(distance, kind="stable")[:NEIGHBOURS]]
            yield f"the answer of the public example most alike in {name}", answers[0]
            yield f"the usual answer of public examples alike in {name}", statistics.mode(answers)


def _keys(choices: Sequence[str]) -> dict[str, str]:
    """Each choice, under the first of its words that no other has."""
    counts = collections.Counter(word for each in choices for word in set(_words(each)))
    own = {each: [word for word in _words(each) if counts[word] == 1] for each in choices}
    return {words[0]: each for each, words in own.items() if words}


def _named(text: str, keys: dict[str, str]) -> list[str]:
    """Every mention of a choice, in order."""
    return [keys[word] for word in _words(text) if word in keys]


def _by_choice(mentions: Sequence[str]) -> Iterator[tuple[str, str]]:
    if distinct := list(dict.fromkeys(mentions)):
        yield from _by_place("choice", distinct, MOST_LABELS)
        yield "the choice that is named last", mentions[-1]
        yield "the choice that is named most often", max(distinct, key=mentions.count)
        yield "the choice that is named least often", min(distinct, key=mentions.count)
        yield "the longest choice", max(distinct, key=len)
        yield "the shortest choice", min(distinct, key=len)


def _by_place(what: str, replies: Sequence[str], most: int) -> Iterator[tuple[str, str]]:
    for place in range(1, min(most, len(replies)) + 1):
        yield f"{what} {place} of the prompt", replies[place - 1]
        yield f"{what} {place} from the end of the prompt", replies[-place]
