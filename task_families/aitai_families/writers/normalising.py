"""Dates and amounts, with their standard forms."""

import datetime
import random
import re

from .common import Row, example, find, is_full, people

SENTENCES = [
    "{} noted {}.",
    "A letter from {} has {} on it.",
    "{} put down {}.",
    "For {}, it is {}.",
]
FACTORS = {"grams": 1000, "metres": 1000, "centimetres": 100, "millilitres": 1000}


def row(brief: str, rng: random.Random) -> Row:
    if is_full(brief) and rng.random() < 0.5:
        units = re.findall(r"(\w+) in (\w+)", find(r"to be converted: (.*)", brief)[0])
        (large, small), amount = rng.choice(units), rng.randint(1, 5000) / 100
        rule = f"Write the amount in {small}, in digits alone."
        value, answer = f"{amount:g} {large}", str(round(amount * FACTORS[small]))
    else:
        # The brief shows each style on 7 August 2004.
        shown = rng.choice(re.findall(r'"(.+?)"', find(r"written like (.*): 2004", brief)[0]))
        date = datetime.date(1990, 1, 1) + datetime.timedelta(rng.randrange(40 * 365))
        style = shown.replace("2004", "%Y").replace("August", "%B").replace("Aug", "%b")
        rule = "Write the date as YYYY-MM-DD."
        value, answer = date.strftime(style.replace("7", str(date.day))), date.isoformat()
    sentence = rng.choice(SENTENCES).format(*people(rng, 1), value)
    return example(brief, f"{rule}\n{sentence}", answer)
