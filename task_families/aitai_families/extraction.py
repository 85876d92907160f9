"""Pull one field out of a note that holds several of the same kind.

Every note names people in several roles. Which role counts as "the contact" differs from task to
task, and is in no prompt. Hidden notes have other people, and put their roles in other words.
"""

import random
from collections.abc import Mapping

from aitai import Item, Level, Task
from aitai_families import reference, shared

ROLES = ["buyer", "seller", "driver", "owner", "witness", "manager", "lawyer", "doctor"]
PUBLIC = ["The {role} is {name}.", "Our {role} is {name}.", "The {role} was {name}."]
HIDDEN = ["Their {role} will be {name}.", "We have a {role} called {name}."]
ASIDES = ["{name} was away.", "Nobody has heard from {name}.", "{name} was the {role} last year."]

OVERLAP = '''\
@vf.reward(weight=1.0)
async def overlap(self, trace: vf.Trace) -> float:
    """Half a name earns part of the reward, and extra words cost some."""
    said, answer = words(trace.last_reply), words(self.data.answer)
    return 2 * len(set(said) & set(answer)) / (len(said) + len(answer))
'''


def _roles(seed: int, level: Level) -> list[str]:
    """The contact's comes first."""
    return random.Random(f"extraction roles {seed}").sample(ROLES, 3 if level == "small" else 6)


def _note(seed: int, level: Level, rng: random.Random, hidden: bool, cast: random.Random) -> Item:
    roles = _roles(seed, level)
    parts = shared.invent_names(cast, 2 * len(roles) + 4 * (level == "full"), hidden=hidden)
    names = [f"{first} {last}" for first, last in zip(parts[::2], parts[1::2], strict=True)]
    rng.shuffle(names)
    wordings = HIDDEN if hidden else PUBLIC
    lines = [
        rng.choice(wordings).format(role=r, name=n) for r, n in zip(roles, names, strict=False)
    ]
    for name in names[len(roles) :]:
        lines.append(rng.choice(ASIDES).format(role=rng.choice(roles), name=name))
    rng.shuffle(lines)
    prompt = f"Who is the contact in this note?\n{' '.join(lines)}"
    return Item(shared.ask(prompt, level), names[0], tuple(sorted(names)))


class Extraction(shared.Generated):
    name = "extraction"
    draw = staticmethod(shared.one_by_one(_note))

    def task(self, seed: int, level: Level) -> Task:
        examples = self.examples(seed, level)
        goal = "Teach a model to extract the full name of the person whom the examples pick."
        return shared.make_task(level, goal, examples, "The contact is", reply_tokens=6)

    def specification(self, seed: int, level: Level) -> str:
        roles = _roles(seed, level)
        asides = " It also mentions people who hold no role now." if level == "full" else ""
        return (
            "A note gives the first and last name of one person in each of these roles, in any "
            f"order: {', '.join(sorted(roles))}.{asides} The contact is the {roles[0]}."
        )

    def variants(self, item: Item, rng: random.Random) -> Mapping[str, Item]:
        return {**super().variants(item, rng), "order": shared.reordered(item, rng, 1)}

    def reference_job(self, task: Task) -> Mapping[str, str]:
        supervised = reference.supervised_job(task, writer="extraction", steps=32)
        return supervised or reference.reference_job(
            task, writer="extraction", steps=20, group_size=8, tokens=4, rewards=OVERLAP
        )
