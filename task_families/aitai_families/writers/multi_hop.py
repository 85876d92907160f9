"""Facts about people, and a question that chains several."""

import random

from .common import CITIES, Row, example, find, is_full, people

VALUES = {
    "city": CITIES,
    "language": "English Japanese Thai Danish Finnish Welsh Czech Persian Portuguese Irish",
    "country": "Germany Portugal Cuba Ghana Iran Finland Greece Vietnam Ireland Australia",
}
QUESTIONS = ["Which {} goes with {}?", "Tell me the {} of {}.", "Give the {} for {}."]


def row(brief: str, rng: random.Random) -> Row:
    kind, count, verb = find(r'the (\w+) of each of (\d+) people, as in "X (.+) Y', brief)
    names = people(rng, int(count))
    value = dict(zip(names, rng.sample(VALUES[kind].split(), len(names)), strict=True))
    facts = [f"{name} {verb} {value[name]}." for name in names]
    who = person = rng.choice(names)
    ties = find(r"each one's (.+) among", brief)[0].split(" and ")
    known = {(a, t): rng.choice([b for b in names if b != a]) for a in names for t in ties}
    facts += [f"{a}'s {tie} is {b}." for (a, tie), b in known.items()]
    for tie in rng.choices(ties, k=rng.randint(2, 3) if is_full(brief) else 1):
        who, person = f"{who}'s {tie}", known[person, tie]
    rng.shuffle(facts)
    question = rng.choice(QUESTIONS).format(kind, who)
    return example(brief, f"{' '.join(facts)}\n{question}", value[person])
