"""Answer questions that chain facts about invented people.

Each prompt tells several chains of facts, and asks where one of them ends. At the small level a
chain has two hops and its facts stand together; at the full level it has three or four, and all
the facts are shuffled. Hidden items have other people, other answers and another question.
"""

import random
from collections.abc import Mapping

from aitai import Item, Level, Task
from aitai_families import reference, shared

RELATIONS = ["boss", "teacher", "doctor", "coach", "neighbour", "lawyer", "dentist", "landlord"]
# For each kind of answer: how a fact states it, public values and hidden ones.
ATTRIBUTES = {
    "city": (
        "lives in",
        ["Paris", "Rome", "London", "Berlin", "Tokyo", "Madrid", "Boston", "Cairo"],
        ["Vienna", "Dublin", "Sydney", "Moscow", "Athens", "Chicago", "Toronto", "Delhi"],
    ),
    "language": (
        "speaks",
        ["French", "German", "Arabic", "Polish", "Korean", "Dutch", "Hindi", "Latin"],
        ["Spanish", "Italian", "Russian", "Greek", "Turkish", "Swedish", "Hebrew", "Chinese"],
    ),
    "country": (
        "comes from",
        ["France", "Japan", "Brazil", "Kenya", "Canada", "Egypt", "Norway", "Peru"],
        ["Spain", "India", "Mexico", "Italy", "China", "Sweden", "Chile", "Poland"],
    ),
}


def _theme(seed: int, level: Level) -> tuple[str, list[str]]:
    rng = random.Random(f"multi-hop theme {seed} {level}")
    return rng.choice(list(ATTRIBUTES)), rng.sample(RELATIONS, 1 if level == "small" else 4)


def _question(seed: int, level: Level, rng: random.Random, hidden: bool) -> Item:
    kind, known = _theme(seed, level)
    verb, *values = ATTRIBUTES[kind]
    relations = known if level == "small" else rng.sample(known, rng.choice([2, 3]))
    ends = rng.sample(values[hidden], 3 if level == "small" else 5)
    size = len(relations) + 1
    names = shared.invent_names(rng, size * len(ends), hidden=hidden)
    facts = []
    for chain, end in enumerate(ends):
        people = names[chain * size : (chain + 1) * size]
        facts += [f"{people[i]}'s {each} is {people[i + 1]}." for i, each in enumerate(relations)]
        facts.append(f"{people[-1]} {verb} {end}.")
    if level == "full":
        rng.shuffle(facts)
    asked = rng.randrange(len(ends))
    who = "'s ".join([names[asked * size], *relations])
    question = f"Name the {kind} of {who}." if hidden else f"What is the {kind} of {who}?"
    return Item(
        shared.ask(f"{' '.join(facts)}\n{question}", level), ends[asked], tuple(sorted(ends))
    )


class MultiHop(shared.Generated):
    name = "multi-hop"
    draw = staticmethod(shared.one_by_one(_question))

    def task(self, seed: int, level: Level) -> Task:
        examples = self.examples(seed, level)
        goal = "Teach a model to answer questions that chain several facts about people."
        lead_in = f"The {_theme(seed, level)[0]} is"
        return shared.make_task(level, goal, examples, lead_in, reply_tokens=2)

    def reference_job(self, task: Task) -> Mapping[str, str]:
        return reference.reference_job(task, steps=25, lr=5e-4, layers=reference.TOP_HALF, tokens=1)
