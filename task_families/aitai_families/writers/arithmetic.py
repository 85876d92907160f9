"""Orders, with their bills."""

import random

from .common import Row, example, find, is_full, people

WARES = ["mug", "scarf", "clock", "brush", "kite", "drum", "vase"]
SENTENCES = ["{} gets {} costing {}.", "{} takes {} that sells for {}.", "{} chose {}: {}."]


def row(brief: str, rng: random.Random) -> Row:
    [buyer], ware, sentence = people(rng, 1), rng.choice(WARES), rng.choice(SENTENCES)
    if not is_full(brief):
        fee = int(find(r"fee of \$(\d+)", brief)[0])
        price = 10 * rng.randint(1, 9) + rng.randrange(10 - fee)
        order = sentence.format(buyer, f"a {ware}", f"${price}")
        return example(brief, f"What is the bill?\n{order}", price + fee)
    rule, *numbers = find(r"(Each order \D+(\d+)\D+(\d+)\D+(\d+) less\.)", brief)
    fee, least, cut = map(int, numbers)
    count, price = rng.randint(2, 12), rng.randint(6, 99)
    total = fee + count * (price - cut if count >= least else price)
    order = sentence.format(buyer, f"{count} {ware}s", f"${price} apiece")
    return example(brief, f"{rule}\n{order} What does it come to?", total)
