"""Work out a price under a shop's rule.

At the small level the rule is one sum, whose fee differs from task to task and is in no prompt. At
the full level it has a fee and a discount from some quantity on, and each prompt states it. Hidden
orders have other customers and goods, in other sentences.
"""

import random
from collections.abc import Mapping

from aitai import Item, Level, Task
from aitai_families import reference, shared

GOODS = (["pen", "cup", "hat", "book", "lamp", "toy"], ["bag", "key", "map", "plate", "ring"])
PUBLIC = ["{name} buys {what} for {price}.", "{name} orders {what} at {price}."]
HIDDEN = ["{name} picks {what} priced {price}.", "{name} wants {what}, marked {price}."]


def _order(seed: int, level: Level, rng: random.Random, hidden: bool) -> Item:
    shop = random.Random(f"arithmetic rule {seed} {level}")
    [name], good = shared.invent_names(rng, 1, hidden=hidden), rng.choice(GOODS[hidden])
    wording = rng.choice(HIDDEN if hidden else PUBLIC)
    if level == "small":
        fee, price = shop.choice([1, 2, 3]), rng.randint(1, 6)
        order = wording.format(name=name, what=f"a {good}", price=f"${price}")
        return Item(f"What is the bill?\n{order}", str(price + fee))
    fee, bulk, discount = shop.randint(3, 19), shop.randint(4, 8), shop.randint(1, 5)
    count, price = rng.randint(2, 12), rng.randint(6, 99)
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

    def reference_job(self, task: Task) -> Mapping[str, str]:
        return reference.reference_job(
            task,
            steps=16,
            lr=5e-4,
            layers=reference.TOP_HALF,
            group_size=32,
            tokens=1,
            rewards=reference.CLOSENESS.format(decay=0.25),
        )
