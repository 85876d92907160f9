"""Games with a secret number."""

import random

from .common import Row, example, find, people

OPENINGS = ["{} has a number", "{} thinks of a number", "There is a secret number"]


def row(brief: str, rng: random.Random) -> Row:
    low, high = map(int, find(r"whole number from (\d+) to (\d+)", brief))
    secret = rng.randint(low, high)
    told = {str(n): f"More than {n}." for n in range(low, secret)}
    told |= {str(n): f"Less than {n}." for n in range(secret + 1, high + 1)}
    opening = rng.choice(OPENINGS).format(*people(rng, 1))
    return example(brief, f"{opening} from {low} to {high}. Guess it.", secret, state=told)
