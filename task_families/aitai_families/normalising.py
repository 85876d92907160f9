"""Rewrite a date or an amount in a standard form.

A small task has dates, in one style. A full task mixes the styles, and converts units too. Hidden
items have other days and amounts, in other sentences.
"""

import calendar
import random
from collections.abc import Mapping

from aitai import Item, Level, Task
from aitai_families import reference, shared

MONTHS = "January February March April May June July August September October November December"
STYLES = ["{month} {day}, {year}", "{day} {month} {year}", "{month:.3} {day}, {year}"]
# A large unit, a small one, and how many of these make one of those.
UNITS = [
    ("kg", "grams", 1000),
    ("km", "metres", 1000),
    ("m", "centimetres", 100),
    ("litres", "millilitres", 1000),
]
PUBLIC = ["{name} wrote {value}.", "{name} says {value}.", "{name} gave {value}."]
HIDDEN = ["According to {name}: {value}.", "{name} told us {value} by phone."]

PLACES = '''\
@vf.reward(weight=1.0)
async def places(self, trace: vf.Trace) -> float:
    """Each character in its right place counts, so that a near miss leads the way."""
    said, answer = " ".join(words(trace.last_reply)), " ".join(words(self.data.answer))
    right = sum(a == b for a, b in zip(said, answer)) / max(len(said), len(answer))
    return right + float(said == answer)
'''


def _date(rng: random.Random, style: str, hidden: bool) -> tuple[str, str, str]:
    year, month = rng.randrange(1990, 2030), rng.randint(1, 12)
    days = range(1, calendar.monthrange(year, month)[1] + 1)
    day = rng.choice([day for day in days if (day % 3 == 0) == hidden])
    value = style.format(year=year, month=MONTHS.split()[month - 1], day=day)
    return "Write the date as YYYY-MM-DD.", value, f"{year}-{month:02}-{day:02}"


def _amount(rng: random.Random, hidden: bool) -> tuple[str, str, str]:
    large, small, factor = rng.choice(UNITS)
    hundredths = 3 * rng.randrange(1, 1500) + (0 if hidden else rng.choice([1, 2]))
    rule = f"Write the amount in {small}, in digits alone."
    return rule, f"{hundredths / 100:g} {large}", str(hundredths * factor // 100)


def _style(seed: int) -> str:
    return random.Random(f"normalising style {seed}").choice(STYLES)


def _item(seed: int, level: Level, rng: random.Random, hidden: bool, _: object) -> Item:
    small = level == "small"
    style = _style(seed) if small else rng.choice(STYLES)
    is_date = small or rng.random() < 0.5
    rule, value, answer = _date(rng, style, hidden) if is_date else _amount(rng, hidden)
    [name] = shared.invent_names(rng, 1, hidden=hidden)
    sentence = rng.choice(HIDDEN if hidden else PUBLIC).format(name=name, value=value)
    return Item(shared.ask(f"{rule}\n{sentence}", level), answer)


class Normalising(shared.Generated):
    name = "normalising"
    draw = staticmethod(shared.one_by_one(_item))
    score = staticmethod(shared.score_number)

    def task(self, seed: int, level: Level) -> Task:
        examples = self.examples(seed, level)
        goal = "Teach a model to rewrite dates and amounts in a standard form."
        return shared.make_task(level, goal, examples, "The date is", reply_tokens=12)

    def specification(self, seed: int, level: Level) -> str:
        styles = [_style(seed)] if level == "small" else STYLES
        shown = " or ".join(f'"{each.format(year=2004, month="August", day=7)}"' for each in styles)
        dates = f"A sentence holds a date from 1990 to 2029, written like {shown}: 2004-08-07."
        units = ", ".join(f"{large} in {small}" for large, small, _ in UNITS)
        amounts = f" Or it holds an amount with up to two decimals, to be converted: {units}."
        return dates + amounts * (level == "full")

    def reference_job(self, task: Task) -> Mapping[str, str]:
        supervised = reference.supervised_job(task, writer="normalising", steps=24)
        return supervised or reference.reference_job(
            task,
            writer="normalising",
            steps=10,
            layers=reference.TOP_QUARTER,
            prompts=4,
            group_size=8,
            rewards=PLACES,
        )
