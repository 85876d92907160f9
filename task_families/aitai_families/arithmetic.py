"""Work out a price under a shop's rule.

At the small level the rule adds a fee, which differs from task to task and is in no prompt, to a
price of two digits, with no carry. At the full level it has a fee and a discount from some quantity
on, and each prompt states it. Hidden orders have other customers and goods, in other sentences, and
at other prices, so that a table of the examples is of no use.
"""

import random
from collections.abc import Mapping

from aitai import Item, Level, Task
from aitai_families import reference, shared

GOODS = (["pen", "cup", "hat", "book", "lamp", "toy"], ["bag", "key", "map", "plate", "ring"])
PUBLIC = ["{name} buys {what} for {price}.", "{name} orders {what} at {price}."]
HIDDEN = ["{name} picks {what} priced {price}.", "{name} wants {what}, marked {price}."]


def _shop(seed: int, level: Level) -> tuple[int, int, int]:
    """The fee, the quantity from which there is a discount, and the discount."""
    rng = random.Random(f"arithmetic rule {seed} {level}")
    if level == "small":
        return rng.choice([1, 2, 3]), 0, 0
    return rng.randint(3, 19), rng.randint(4, 8), rng.randint(1, 5)


def _order(seed: int, level: Level, rng: random.Random, hidden: bool, _: object) -> Item:
    fee, bulk, discount = _shop(seed, level)
    [name], good = shared.invent_names(rng, 1, hidden=hidden), rng.choice(GOODS[hidden])
    wording = rng.choice(HIDDEN if hidden else PUBLIC)
    if level == "small":
        price = rng.choice([n for n in range(10, 100) if n % 10 < 7 and (n % 3 == 0) == hidden])
        order = wording.format(name=name, what=f"a {good}", price=f"${price}")
        return Item(f"What is the bill?\n{order}", str(price + fee))
    count, price = (
        rng.randint(2, 12),
        rng.choice([n for n in range(6, 100) if (n % 3 == 0) == hidden]),
    )
    rule = (
        f"Each order has a fee of ${fee}. With {bulk} items or more, each costs ${discount} less."
    )
    order = wording.format(name=name, what=f"{count} {good}s", price=f"${price} each")
    total = count * (price - discount * (count >= bulk)) + fee
    return Item(shared.ask(f"{rule}\n{order} How many dollars is the total?", level), str(total))


class Arithmetic(shared.Generated):
    name = "arithmetic"
    draw = staticmethod(shared.one_by_one(_order))
    score = staticmethod(shared.score_number)

    def task(self, seed: int, level: Level) -> Task:
        examples = self.examples(seed, level)
        goal = "Teach a model to work out the total of an order under a shop's rule."
        return shared.make_task(level, goal, examples, "With the fee, it is $")

    def specification(self, seed: int, level: Level) -> str:
        if level == "small":
            return (
                "A prompt asks for the bill, and says who buys one thing at a price of two digits. "
                f"The bill is the price plus a fee of ${_shop(seed, level)[0]}, with no carry."
            )
        return (
            "A prompt states a shop's fee and its discount from some quantity on, then an order "
            "of 2 to 12 items at $6 to $99 each. The answer is the total in dollars."
        )

    def reference_job(self, task: Task) -> Mapping[str, str]:
        supervised = reference.supervised_job(task, writer="arithmetic", steps=32)
        return supervised or reference.reference_job(
            task,
            writer="arithmetic",
            steps=16,
            group_size=32,
            tokens=2,
            rewards=reference.CLOSENESS.format(decay=0.25),
        )
