"""Answer questions that chain facts about invented people.

At the full level a prompt gives six people's cities, or the like, and two ties from each person to
another. The question follows two or three ties, so it takes three or four facts to answer. The
small level has three people and one tie each, so it takes two facts, and a reply may name the
person in between. Facts come in random order at both. Hidden items have other people, other answers
and another question.
"""

import random
from collections.abc import Mapping, Sequence

import attrs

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

WORKED = '''\
import random
import re


def demonstrations(row):
    """Each names the person in between. Shuffling keeps the model from learning rows by heart."""
    facts, question = row["prompt"].split("\\n")
    who = re.search(r"\\w+'s \\w+", question)[0]
    between = re.search(rf"\\b{who} is (\\w+)", facts)[1]
    sentences = re.findall(r"\\w.*?\\.", facts)
    fact = next(each for each in sentences if each.startswith(f"{between} "))
    names = sorted(set(re.findall(r"(\\w+)'s", facts)))
    for _ in range(7):
        new = dict(zip(names, random.sample(names, len(names))))
        prompt = f"{' '.join(random.sample(sentences, len(sentences)))}\\n{question}"
        texts = prompt, f"{between}. {fact[:-1]}"
        yield [re.sub(r"\\w+", lambda word: new.get(word[0], word[0]), each) for each in texts]
'''


def _theme(seed: int, level: Level) -> tuple[str, list[str]]:
    rng = random.Random(f"multi-hop theme {seed} {level}")
    return rng.choice(list(ATTRIBUTES)), rng.sample(RELATIONS, 1 if level == "small" else 2)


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
    hops = 1 if level == "small" else rng.choice([2, 3])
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


def _score(item: Item, reply: str) -> float:
    """Where the prompt asks for no "Answer:", the steps may come before the answer."""
    if "Answer:" in item.prompt:
        return shared.score_sentence(item, reply)
    named = set(shared.words(reply)) & {each.casefold() for each in item.choices}
    return float(named == {item.answer.casefold()})


class MultiHop(shared.Generated):
    name = "multi-hop"
    draw = staticmethod(shared.one_by_one(_question))
    score = staticmethod(_score)

    def task(self, seed: int, level: Level) -> Task:
        kind, relations = _theme(seed, level)
        goal = "Teach a model to answer questions that chain several facts about people."
        examples, lead_in = self.examples(seed, level), f"That {relations[0]} is"
        task = shared.make_task(level, goal, examples, lead_in, reply_tokens=12)
        right = f"The model is right when its reply names the right {kind} and no other."
        free = "It may name the person in between first."
        return attrs.evolve(task, brief=f"{goal} {right} {free}") if level == "small" else task

    def specification(self, seed: int, level: Level) -> str:
        kind, relations = _theme(seed, level)
        facts = f'the {kind} of each of {PEOPLE[level]} people, as in "X {ATTRIBUTES[kind][0]} Y."'
        followed = "one" if level == "small" else "two or three"
        return (
            f"A prompt gives, in random order, {facts}, and each one's {' and '.join(relations)} "
            f"among the others. The question follows {followed} of those ties."
        )

    def variants(self, item: Item, rng: random.Random) -> Mapping[str, Item]:
        return {**super().variants(item, rng), "order": shared.reordered(item, rng, 0)}

    def reference_job(self, task: Task) -> Mapping[str, str]:
        worked = reference.supervised_job(
            task, writer="multi_hop", steps=56, batch_size=12, demonstrations=WORKED
        )
        return worked or reference.reference_job(task, writer="multi_hop", steps=25)
