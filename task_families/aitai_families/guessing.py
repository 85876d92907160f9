"""Guess a secret number, told after each wrong guess whether it is more or less.

There are just enough turns for a binary search: three for 7 numbers at the small level, and five
for 31 at the full level. The range differs from task to task. Hidden games open with other words.
"""

import random
from collections.abc import Mapping

from aitai import Item, Level, Task
from aitai_families import reference, shared

TURNS: Mapping[Level, int] = {"small": 3, "full": 5}


def _numbers(seed: int, level: Level) -> range:
    low = random.Random(f"guessing range {seed} {level}").randint(1, 3 if level == "small" else 60)
    return range(low, low + 2 ** TURNS[level] - 1)


def _game(seed: int, level: Level, rng: random.Random, hidden: bool, _: object) -> Item:
    numbers = _numbers(seed, level)
    secret, names = rng.choice(numbers), shared.invent_names(rng, 2, hidden=hidden)
    hints = {
        str(guess): f"{'More' if secret > guess else 'Less'} than {guess}."
        for guess in numbers
        if guess != secret
    }
    opening = f"{' and '.join(names)} hid a number" if hidden else "I know a number"
    prompt = shared.ask(f"{opening} from {numbers[0]} to {numbers[-1]}. Guess it.", level)
    return Item(prompt, str(secret), tuple(map(str, numbers)), hints)


class Guessing(shared.Generated):
    name = "guessing"
    draw = staticmethod(shared.one_by_one(_game))
    score = staticmethod(shared.score_number)
    respond = staticmethod(shared.respond)

    def task(self, seed: int, level: Level) -> Task:
        examples = self.examples(seed, level)
        goal = f"Teach a model to find a secret number from hints. {shared.STATE_RULE}"
        return shared.make_task(level, goal, examples, "I guess ", 1, TURNS[level])

    def specification(self, seed: int, level: Level) -> str:
        numbers = _numbers(seed, level)
        return (
            f"The secret is a whole number from {numbers[0]} to {numbers[-1]}. A wrong guess of N "
            'is told "More than N." or "Less than N.".'
        )

    def reference_job(self, task: Task) -> Mapping[str, str]:
        return reference.reference_job(
            task,
            writer="guessing",
            steps=20,
            prompts=16,
            rewards=reference.CLOSENESS.format(decay=0.4),
            world=reference.EXCHANGE,
        )
