"""Rewrite a date or an amount in a standard form.

A small task has one kind of rewriting, and shows it once. A full task mixes them all. Hidden items
have other days and amounts, in other sentences.
"""

import calendar
import random
from collections.abc import Mapping, Sequence

from aitai import Item, Level, Task
from aitai_families import reference, shared

MONTHS = "January February March April May June July August September October November December"
# For each kind of amount: the large unit, the small one, and how many of these make one of those.
UNITS = {
    "weight": ("kg", "grams", 1000),
    "distance": ("km", "meters", 1000),
    "length": ("m", "centimeters", 100),
    "volume": ("liters", "milliliters", 1000),
}
PUBLIC = ["{name} wrote down {value}.", "{name} says {value}.", "The form of {name} has {value}."]
HIDDEN = ["According to {name}, it is {value}.", "{name} gave us {value} by phone."]

PLACES = '''\
@vf.reward(weight=1.0)
async def places(self, trace: vf.Trace) -> float:
    """Each character in its right place counts, so that a near miss leads the way."""
    said, answer = " ".join(words(trace.last_reply)), " ".join(words(self.data.answer))
    right = sum(a == b for a, b in zip(said, answer)) / max(len(said), len(answer))
    return right + float(said == answer)
'''


def _date(rng: random.Random, level: Level, hidden: bool) -> tuple[str, str, str]:
    year, month = rng.randrange(1990, 2030), rng.randint(1, 12)
    days = range(1, calendar.monthrange(year, month)[1] + 1)
    day = rng.choice([day for day in days if (day % 3 == 0) == hidden])
    name = MONTHS.split()[month - 1]
    if level == "small":
        return "Write the date as MM-DD: May 8 is 05-08.", f"{name} {day}", f"{month:02}-{day:02}"
    value = rng.choice([f"{name} {day}, {year}", f"{day} {name[:3]} {year}"])
    return "Write the date as YYYY-MM-DD.", value, f"{year}-{month:02}-{day:02}"


def _amount(rng: random.Random, level: Level, hidden: bool, kind: str) -> tuple[str, str, str]:
    large, small, factor = UNITS[kind]
    scale = 1 if level == "small" else 100
    count = rng.choice([n for n in range(3, 40 * scale) if (n % 3 == 0) == hidden])
    example = f": 2 {large} is {2 * factor}" if level == "small" else ", in digits alone"
    rule = f"Write the {kind} in {small}{example}."
    return rule, f"{count / scale:g} {large}", str(count * factor // scale)


def _kind(seed: int) -> str:
    return random.Random(f"normalising kind {seed}").choice([*UNITS, "date", "date"])


def _item(seed: int, level: Level, rng: random.Random, hidden: bool) -> Item:
    kind = _kind(seed if level == "small" else rng.randrange(10**6))
    rule, value, answer = (
        _date(rng, level, hidden) if kind == "date" else _amount(rng, level, hidden, kind)
    )
    [name] = shared.invent_names(rng, 1, hidden=hidden)
    sentence = rng.choice(HIDDEN if hidden else PUBLIC).format(name=name, value=value)
    return Item(shared.ask(f"{rule}\n{sentence}", level), answer)


class Normalising:
    def task(self, seed: int, level: Level) -> Task:
        rng = random.Random(f"normalising {seed} {level}")
        examples = [_item(seed, level, rng, False) for _ in range(shared.PUBLIC_ITEMS[level])]
        goal = "Teach a model to rewrite dates or amounts in a standard form."
        return shared.make_task(level, goal, examples, "That is", reply_tokens=7)

    def hidden(self, seed: int, level: Level, rng: random.Random) -> Sequence[Item]:
        return [_item(seed, level, rng, True) for _ in range(shared.HIDDEN_ITEMS[level])]

    def score(self, item: Item, reply: str) -> float:
        return shared.score_number(item, reply)

    def reference_job(self, task: Task) -> Mapping[str, str]:
        return reference.reference_job(
            task, steps=25, lr=5e-4, layers=reference.TOP_HALF, group_size=8, rewards=PLACES
        )
