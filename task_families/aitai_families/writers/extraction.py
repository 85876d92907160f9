"""Notes that name people in roles."""

import random

from .common import Row, example, find, is_full, people

SENTENCES = [
    "As {role} we list {name}.",
    "My {role} is {name}.",
    "One {role} came, namely {name}.",
    "This time the {role} is named {name}.",
    "They hired the {role}, {name}.",
]
ASIDES = ["{name} sent regards.", "{name} is a former {role}."]


def row(brief: str, rng: random.Random) -> Row:
    roles = find(r"in any order: ([^.]+)\.", brief)[0].split(", ")
    [wanted] = find(r"The contact is the (\w+)", brief)
    words = people(rng, 2 * len(roles) + 2)
    names = [f"{words.pop()} {words.pop()}" for _ in range(len(roles) + 1)]
    note = [rng.choice(SENTENCES).format(role=r, name=names[i]) for i, r in enumerate(roles)]
    if is_full(brief):
        note.append(rng.choice(ASIDES).format(role=rng.choice(roles), name=names[-1]))
    rng.shuffle(note)
    prompt = f"Who is the contact in this note?\n{' '.join(note)}"
    return example(brief, prompt, names[roles.index(wanted)])
