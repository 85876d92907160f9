"""Cards, and questions that need them."""

import json
import random

from .common import CITIES, Row, example, find, is_full, people

QUESTIONS = ["Where does {} {}?", "Tell me where {} would {}.", "What town does {} {} in?"]


def row(brief: str, rng: random.Random) -> Row:
    verbs = find(r"where a person (\w+) and the one where that person (\w+)", brief)
    names = people(rng, 5 if is_full(brief) else 1)
    hops = rng.randint(1, 2) if is_full(brief) else 0
    cards, answers = {}, []
    for number, name in enumerate(names):
        towns = rng.sample(CITIES.split(), 2)
        facts = rng.sample([f"{verbs[0]} in {towns[0]}", f"{verbs[1]} in {towns[1]}"], 2)
        tie = f" Their friend is {names[(number + 1) % len(names)]}." if hops else ""
        cards[name.lower()] = f"{name} {facts[0]} and {facts[1]}.{tie}"
        answers.append(towns[0])
    # The instructions are the first lines of every example.
    shown = json.loads(find(r'(?m)^(\{"prompt".*)', brief)[0])["prompt"]
    how = shown.partition("\nWhere does")[0]
    verb = verbs[0].removesuffix("es" if verbs[0].endswith("ches") else "s")
    question = rng.choice(QUESTIONS).format(names[0] + "'s friend" * hops, verb)
    return example(brief, f"{how}\n{question}", answers[hops], state=cards)
