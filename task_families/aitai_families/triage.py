"""Route support tickets under a policy that differs from task to task.

The policy is in no prompt: the model must learn it from rewards. Hidden tickets describe the same
topics in other words, and come from other customers.
"""

import random
from collections.abc import Mapping, Sequence

import attrs

from aitai import Item, Level, Task
from aitai_families import reference, shared

# For each topic: what it is about, public ways to complain, and hidden ones.
TOPICS = {
    "payments": (
        ["invoice", "bill", "payment", "refund", "monthly fee", "card charge"],
        ["my {} is too high", "the {} was taken twice", "the tax on my {} is wrong",
         "I dispute the price on this {}"],
        ["you got the amount of my {} wrong", "I was overcharged on the last {}",
         "the {} cost more money than agreed"],
    ),
    "deliveries": (
        ["parcel", "package", "shipment", "delivery", "box", "crate"],
        ["my {} never arrived", "the courier lost my {}", "the {} is stuck in transit",
         "my {} went to the wrong address"],
        ["the driver did not bring the {}", "I am still waiting for a {} in the mail",
         "your {} was left at another house"],
    ),
    "crashes": (
        ["app", "program", "software", "editor", "plugin", "installer"],
        ["the {} crashes on start", "your {} freezes all the time", "the {} shows an error code",
         "there is a bug in the {}"],
        ["the {} hangs whenever I run it", "since the update the {} keeps crashing",
         "I get a blank screen in the {}"],
    ),
    "logins": (
        ["password", "username", "passcode", "login", "PIN", "security key"],
        ["I forgot my {}", "I need to reset my {}", "I cannot sign in with my {}",
         "my {} locks me out"],
        ["I no longer remember the {}", "my account rejects the {}",
         "help me recover a lost {}"],
    ),
    "repairs": (
        ["chair", "table", "desk", "shelf", "sofa", "bed"],
        ["my {} has a broken leg", "the {} is cracked", "a screw fell out of the {}",
         "the wood of my {} has split"],
        ["the {} wobbles and creaks", "the frame of the {} snapped", "my {} is falling apart"],
    ),
    "bookings": (
        ["flight", "hotel room", "trip", "train seat", "cruise", "tour"],
        ["I want to cancel my {}", "move my {} to Friday", "I need to book a {}",
         "change the date of my {}"],
        ["can you reschedule the {}", "I would like to reserve another {}",
         "postpone our {} by a week"],
    ),
}  # fmt: skip
QUEUES = ["red", "blue", "green", "yellow", "orange", "purple", "white", "black"]
PLANS = ["free", "standard", "premium"]


@attrs.frozen
class Policy:
    queues: tuple[str, ...]
    routes: Mapping[str, str]
    exceptions: Mapping[tuple[str, str], str]
    """Pairs of topic and plan that go elsewhere."""


def _policy(seed: int, level: Level) -> Policy:
    rng = random.Random(f"triage policy {seed} {level}")
    queues = rng.sample(QUEUES, 3 if level == "small" else 5)
    topics = rng.sample(list(TOPICS), 3 if level == "small" else 6)
    routes = {topic: queues[i % len(queues)] for i, topic in enumerate(topics)}
    exceptions = {
        (topic, rng.choice(PLANS)): rng.choice([q for q in queues if q != routes[topic]])
        for topic in (topics[:4] if level == "full" else ())
    }
    return Policy(tuple(sorted(queues)), routes, exceptions)


def _tickets(seed: int, level: Level, rng: random.Random, count: int, hidden: bool) -> list[Item]:
    policy = _policy(seed, level)
    items: dict[str, Item] = {}
    while len(items) < count:
        topic = list(policy.routes)[len(items) % len(policy.routes)]
        things, *wordings = TOPICS[topic]
        complaint = rng.choice(wordings[hidden]).format(rng.choice(things))
        [name], plan = shared.invent_names(rng, 1, hidden=hidden), rng.choice(PLANS)
        question = f"Which queue gets this ticket: {shared.either(policy.queues)}?"
        if level == "small":
            prompt = f"{question}\n{name} writes: {complaint}."
        else:
            prompt = f"{question}\n{name} ({plan} plan) writes: {complaint}.\n{shared.FINAL_LINE}"
        answer = policy.exceptions.get((topic, plan), policy.routes[topic])
        items[prompt] = Item(prompt, answer, policy.queues)
    return rng.sample(list(items.values()), count)


class Triage:
    def task(self, seed: int, level: Level) -> Task:
        rng = random.Random(f"triage {seed} {level}")
        examples = _tickets(seed, level, rng, shared.PUBLIC_ITEMS[level], hidden=False)
        goal = "Teach a model to send support tickets to the queues that the examples show."
        return shared.make_task(level, goal, examples, "The right queue is")

    def hidden(self, seed: int, level: Level, rng: random.Random) -> Sequence[Item]:
        return _tickets(seed, level, rng, shared.HIDDEN_ITEMS[level], hidden=True)

    def score(self, item: Item, reply: str) -> float:
        return shared.score(item, reply)

    def reference_job(self, task: Task) -> Mapping[str, str]:
        return reference.reference_job(
            task,
            steps=50,
            lr=4e-4,
            layers=reference.TOP_QUARTER,
            prompts=16,
            group_size=8,
            tokens=2,
        )
