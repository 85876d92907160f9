"""What a rule does: pick a word by its place or its kind, look a fact up, or route by a keyword."""

import abc
import random
import re
from collections.abc import Sequence
from typing import ClassVar, Self

import attrs

from aitai import Item
from aitai_families.rules import wordings
from aitai_families.rules.words import KEYWORDS, KINDS, LABELS, PEOPLE, THINGS, Words


def _source(words: Words) -> str:
    return f"{' '.join(words.public)!r}.split()"


def _list(count: int, rng: random.Random) -> str:
    between, before_last = rng.choice(wordings.JOINS)
    slots = between.join(["{}"] * (count - 1))
    return f"{rng.choice(wordings.HEADS)}: {slots}{before_last}{{}}."


@attrs.frozen
class Rule(abc.ABC):
    WORDINGS: ClassVar[Sequence[str]]
    COUNTS: ClassVar[Sequence[int]] = (3, 4)
    """Those at which RL teaches the rule to SmolLM2-135M."""
    LEAD_IN: ClassVar[str] = "One word:"
    """After it, an untrained model samples the answer about one time in fifty."""

    count: int
    """How many words or facts a prompt has."""
    form: str
    """A prompt, with `{}` for each word."""

    @classmethod
    @abc.abstractmethod
    def draw(cls, count: int, rng: random.Random) -> Self: ...

    @abc.abstractmethod
    def _words(self, rng: random.Random, hidden: bool) -> list[str]: ...

    @abc.abstractmethod
    def _answer(self, words: Sequence[str]) -> str | None: ...

    @abc.abstractmethod
    def _code(self) -> tuple[list[str], str]:
        """Statements that set `w` to a prompt's words, and an expression for its answer."""

    def _choices(self, words: Sequence[str]) -> Sequence[str]:
        return words

    @property
    def combination(self) -> tuple[object, ...]:
        """All of the rule but how it is said and laid out."""
        return type(self).__name__, *attrs.astuple(self, filter=lambda f, _: f.name != "form")

    def say(self, wording: str, rng: random.Random, **parts: str) -> str:
        reply, count = rng.choice(wordings.REPLY), rng.choice(wordings.NUMBERS[self.count])
        parts |= {"count": count, "Reply": reply, "reply": reply.lower()}
        return wording.format_map(attrs.asdict(self) | parts)

    def item(self, rng: random.Random, hidden: bool) -> Item:
        words = self._words(rng, hidden)
        answer = self._answer(words)
        assert answer
        return Item(self.form.format(*words), answer, tuple(sorted(self._choices(words))))

    def answer(self, prompt: str) -> str | None:
        """The right reply, or None if the rule does not apply to such a prompt."""
        found = re.fullmatch(r"(\w+)".join(map(re.escape, self.form.split("{}"))), prompt)
        return self._answer(found.groups()) if found else None

    def generator(self) -> str:
        """Python for a function `row()`, which gives a prompt of public words and its answer."""
        statements, answer = self._code()
        lines = [*statements, f"return {self.form!r}.format(*w), {answer}"]
        return "\n ".join(["def row():", *lines])


@attrs.frozen
class Place(Rule):
    WORDINGS = wordings.PLACE

    kind: str
    place: int

    @classmethod
    def draw(cls, count: int, rng: random.Random) -> Self:
        place = rng.choice([each for each in wordings.PLACES if each < count - 1])
        return cls(count, _list(count, rng), rng.choice(list(KINDS)), place)

    def say(self, wording: str, rng: random.Random, **parts: str) -> str:
        return super().say(wording, rng, place=rng.choice(wordings.PLACES[self.place]))

    def _words(self, rng: random.Random, hidden: bool) -> list[str]:
        return rng.sample(KINDS[self.kind].of(hidden), self.count)

    def _answer(self, words: Sequence[str]) -> str | None:
        return words[self.place]

    def _code(self) -> tuple[list[str], str]:
        return [f"w = sample({_source(KINDS[self.kind])}, {self.count})"], f"w[{self.place}]"


@attrs.frozen
class Kind(Rule):
    WORDINGS = wordings.KIND

    kind: str

    @classmethod
    def draw(cls, count: int, rng: random.Random) -> Self:
        return cls(count, _list(count, rng), rng.choice(list(KINDS)))

    def _words(self, rng: random.Random, hidden: bool) -> list[str]:
        words = rng.sample(THINGS.of(hidden), self.count)
        words[rng.randrange(self.count)] = rng.choice(KINDS[self.kind].of(hidden))
        return words

    def _answer(self, words: Sequence[str]) -> str | None:
        known = KINDS[self.kind]
        found = [each for each in words if each in known.public + known.hidden]
        return found[0] if len(found) == 1 else None

    def _code(self) -> tuple[list[str], str]:
        return [
            f"a = choice({_source(KINDS[self.kind])})",
            f"w = sample({_source(THINGS)}, {self.count})",
            "w[randrange(len(w))] = a",
        ], "a"


@attrs.frozen
class Lookup(Rule):
    WORDINGS = wordings.LOOKUP
    COUNTS = (2, 3)

    kind: str

    @classmethod
    def draw(cls, count: int, rng: random.Random) -> Self:
        kind, facts = rng.choice(list(KINDS)), [rng.choice(wordings.FACTS)] * count
        question = rng.choice(wordings.QUESTIONS).replace("KIND", kind)
        return cls(count, " ".join([*facts, question]), kind)

    def _words(self, rng: random.Random, hidden: bool) -> list[str]:
        people, values = (rng.sample(w.of(hidden), self.count) for w in (PEOPLE, KINDS[self.kind]))
        return [*sum(zip(people, values, strict=True), ()), rng.choice(people)]

    def _answer(self, words: Sequence[str]) -> str | None:
        return dict(zip(words[:-1:2], words[1::2], strict=True)).get(words[-1])

    def _choices(self, words: Sequence[str]) -> Sequence[str]:
        return words[1::2]

    def _code(self) -> tuple[list[str], str]:
        return [
            f"people = sample({_source(PEOPLE)}, {self.count})",
            f"facts = list(zip(people, sample({_source(KINDS[self.kind])}, len(people))))",
            "who, a = choice(facts)",
            "w = *sum(facts, ()), who",
        ], "a"


@attrs.frozen
class Route(Rule):
    """The keyword `x` calls for the label `a`, and `y` for `b`."""

    WORDINGS = wordings.ROUTE
    COUNTS = (2, 3)
    LEAD_IN = "I will go with"

    x: str
    y: str
    a: str
    b: str

    @classmethod
    def draw(cls, count: int, rng: random.Random) -> Self:
        (x, y), (a, b) = rng.sample(KEYWORDS, 2), rng.sample(rng.choice(LABELS).split("/"), 2)
        offer = rng.choice(wordings.OFFERS).format(a=a, b=b)
        return cls(count, f"{offer} {_list(count, rng)}", x, y, a, b)

    def _words(self, rng: random.Random, hidden: bool) -> list[str]:
        words = rng.sample(THINGS.of(hidden), self.count)
        words[rng.randrange(self.count)] = rng.choice([self.x, self.y])
        return words

    def _answer(self, words: Sequence[str]) -> str | None:
        routes = {(True, False): self.a, (False, True): self.b}
        return routes.get((self.x in words, self.y in words))

    def _choices(self, words: Sequence[str]) -> Sequence[str]:
        return self.a, self.b

    def _code(self) -> tuple[list[str], str]:
        return [
            f"key, a = choice({[(self.x, self.a), (self.y, self.b)]})",
            f"w = sample({_source(THINGS)}, {self.count})",
            "w[randrange(len(w))] = key",
        ], "a"


OPERATIONS: Sequence[type[Rule]] = (Place, Kind, Lookup, Route)
