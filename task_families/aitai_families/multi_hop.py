"""Answer questions that chain facts about invented people.

At the full level a prompt gives six people's cities, or the like, and two ties from each person to
another. The question follows two or three ties, so it takes three or four facts to answer. The
small level has one hop: it asks for the city of one of three people. Facts come in random order at
both. Hidden items have other people, other answers and another question.
"""

import random
from collections.abc import Mapping, Sequence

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


PEOPLE: Mapping[Level, int] = {"small": 3, "full": 6}


def _theme(seed: int, level: Level) -> tuple[str, list[str]]:
    rng = random.Random(f"multi-hop theme {seed} {level}")
    return rng.choice(list(ATTRIBUTES)), rng.sample(RELATIONS, 0 if level == "small" else 2)


def _ring(people: Sequence[str], rng: random.Random) -> dict[str, str]:
    """Everyone has one such tie, and is at the end of one, so no count of mentions gives a hint."""
    order = rng.sample(people, len(people))
    return dict(zip(order, order[1:] + order[:1], strict=True))


def _question(
    seed: int, level: Level, rng: random.Random, hidden: bool, cast: random.Random
) -> Item:
    kind, relations = _theme(seed, level)
    verb, *known = ATTRIBUTES[kind]
    people = shared.invent_names(rng, PEOPLE[level], hidden=hidden)
    values = dict(zip(people, cast.sample(known[hidden], len(people)), strict=True))
    hops = rng.choice([2, 3]) if relations else 0
    while True:
        ties = {each: _ring(people, rng) for each in relations}
        asked, path = [rng.choice(relations) for _ in range(hops)], [rng.choice(people)]
        for relation in asked:
            path.append(ties[relation][path[-1]])
        if len(set(path)) == len(path):
            break
    facts = [f"{person} {verb} {value}." for person, value in values.items()]
    facts += [f"{a}'s {each} is {b}." for each, tie in ties.items() for a, b in tie.items()]
    rng.shuffle(facts)
    who = "'s ".join([path[0], *asked])
    question = f"Name the {kind} of {who}." if hidden else f"What is the {kind} of {who}?"
    prompt = shared.ask(f"{' '.join(facts)}\n{question}", level)
    return Item(prompt, values[path[-1]], tuple(sorted(values.values())))


class MultiHop(shared.Generated):
    name = "multi-hop"
    draw = staticmethod(shared.one_by_one(_question))

    def task(self, seed: int, level: Level) -> Task:
        examples = self.examples(seed, level)
        how = "from one of several facts" if level == "small" else "that chain several facts"
        goal = f"Teach a model to answer questions {how} about people."
        lead_in = f"The {_theme(seed, level)[0]} is"
        return shared.make_task(level, goal, examples, lead_in, reply_tokens=2)

    def specification(self, seed: int, level: Level) -> str:
        kind, relations = _theme(seed, level)
        facts = f'the {kind} of each of {PEOPLE[level]} people, as in "X {ATTRIBUTES[kind][0]} Y."'
        if level == "small":
            return f"A prompt gives {facts}, and asks for that of one of them."
        return (
            f"A prompt gives, in random order, {facts}, and each one's {relations[0]} and "
            f"{relations[1]} among the others. The question follows two or three of those ties."
        )

    def variants(self, item: Item, rng: random.Random) -> Mapping[str, Item]:
        return {**super().variants(item, rng), "order": shared.reordered(item, rng, 0)}

    def reference_job(self, task: Task) -> Mapping[str, str]:
        return reference.reference_job(task, writer="multi_hop", steps=25, tokens=1)
