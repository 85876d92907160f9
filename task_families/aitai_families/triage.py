"""Route support tickets under a policy that differs from task to task.

A company has queues for only some topics, and its policy says who takes the others. At the full
level some customers' plans overrule the topic. The policy is in no prompt: the model must learn it
from rewards. Hidden tickets describe the same topics in other words, and come from other customers.
"""

import json
import random
from collections.abc import Mapping

import attrs

from aitai import Item, Level, Task
from aitai_families import reference, shared

# For each topic, named as its queue is: things and complaints about them, public and then hidden.
# Every topic has complaints of the same lengths, and no hidden one has a word of a public one.
TOPICS = {
    "billing": (
        (["invoice", "bill", "payment", "refund", "monthly fee", "card charge"],
         ["my {} seems far too high", "the {} got taken twice",
          "I dispute my {} amount", "please lower this {} price"]),
        (["receipt", "subscription", "direct debit", "bank statement"],
         ["our {} cost us extra", "you overcharged us on a {}",
          "you owe us money from our last {}",
          "your {} lists more dollars than agreed"]),
    ),
    "shipping": (
        (["parcel", "package", "shipment", "delivery", "box", "crate"],
         ["my {} never got delivered", "the {} got lost in transit",
          "I cannot track my {} today", "please send this {} sooner"]),
        (["order", "carton", "freight", "cargo"],
         ["our {} is not here by mail", "your postman did not bring our {}",
          "your truck left our {} at another house",
          "we are still waiting on a courier with our {}"]),
    ),
    "technical": (
        (["app", "program", "software", "editor", "plugin", "installer"],
         ["my {} crashes when opened", "the {} freezes constantly",
          "I found bugs in my {} code", "please debug this {} error"]),
        (["browser", "website", "database", "server"],
         ["your {} hangs on startup", "we get a blank screen from your {}",
          "since an update your {} will not load",
          "our {} shuts down whenever we run a script"]),
    ),
    "security": (
        (["password", "username", "passcode", "login", "PIN", "secret key"],
         ["my {} keeps locking me out", "the {} got compromised",
          "I totally forgot my {}", "please reset this {} today"]),
        (["passphrase", "credentials", "access token", "account"],
         ["a hacker stole our {}", "help protect our {} from spies",
          "someone else is using our {} now",
          "intruders gained entry through our {}"]),
    ),
    "repair": (
        (["chair", "table", "desk", "shelf", "sofa", "bed"],
         ["my {} has two broken legs", "the {} has badly cracked wood",
          "I need screws to mend my {}", "please glue this {} together"]),
        (["stool", "cabinet", "bench", "wardrobe"],
         ["our {} wobbles and creaks", "a hinge on our {} snapped off",
          "our {} is falling apart at its joints",
          "one panel of our oak {} is dented and loose"]),
    ),
    "travel": (
        (["flight", "hotel room", "trip", "train seat", "cruise", "tour"],
         ["my {} departs too early", "the {} should move to Friday",
          "I want to cancel my {}", "please book this {} for May"]),
        (["holiday", "ferry ride", "journey", "vacation"],
         ["can you reschedule our {}", "postpone our {} by one week",
          "we would like another {} abroad soon",
          "are there later dates on our {} overseas"]),
    ),
}  # fmt: skip
MEANINGS = {
    "billing": "money that a customer is charged",
    "shipping": "goods on their way to a customer",
    "technical": "faults in software",
    "security": "getting into an account, and keeping others out",
    "repair": "damaged furniture",
    "travel": "bookings for being away",
}
PLANS = ["free", "standard", "premium"]

ROUTED = '''\
@vf.reward(weight=1.0)
async def routed(self, trace: vf.Trace) -> float:
    """A wrong queue costs. If it were free, training would settle on the likeliest queue."""
    said = " ".join(words(trace.last_reply))
    queues = {queues}
    return 1.0 if said == self.data.answer else -0.4 * (said in queues)
'''


@attrs.frozen
class Policy:
    queues: tuple[str, ...]
    routes: Mapping[str, str]
    exceptions: Mapping[tuple[str, str], str]
    """Pairs of topic and plan that go elsewhere."""

    def queue(self, topic: str, plan: str) -> str:
        return self.exceptions.get((topic, plan), self.routes[topic])


def _policy(seed: int, level: Level) -> Policy:
    rng = random.Random(f"triage policy {seed} {level}")
    topics = rng.sample(list(TOPICS), 4 if level == "small" else 6)
    queues = topics[: 3 if level == "small" else 4]
    routes = {topic: topic if topic in queues else rng.choice(queues) for topic in topics}
    exceptions: dict[tuple[str, str], str] = {}
    # Queues trade topics, so that a customer's plan alone says nothing of the answer.
    for one, other in (queues[:2], queues[2:]) if level == "full" else ():
        plan = rng.choice(PLANS)
        exceptions |= {(one, plan): other, (other, plan): one}
    return Policy(tuple(sorted(queues)), routes, exceptions)


def _tickets(seed: int, level: Level, rng: random.Random, count: int, hidden: bool) -> list[Item]:
    policy = _policy(seed, level)
    size = len(policy.queues)
    items: dict[str, Item] = {}
    while len(items) < count:
        queue, plan = policy.queues[len(items) % size], rng.choice(PLANS)
        topic = rng.choice([each for each in policy.routes if policy.queue(each, plan) == queue])
        things, wordings = TOPICS[topic][hidden]
        complaint = rng.choice(wordings).format(rng.choice(things))
        [name] = shared.invent_names(rng, 1, hidden=hidden)
        # A tiny model all but never names the middle option, so each queue takes its turn there.
        offered = rng.sample([each for each in policy.queues if each != queue], size - 1)
        offered.insert(len(items) // size % size, queue)
        question = f"Route this ticket. Is it a {shared.either(offered)} problem?"
        who = name if level == "small" else f"{name} ({plan} plan)"
        prompt = shared.ask(f"{question}\n{who} writes: {complaint}.", level)
        items[prompt] = Item(prompt, queue, policy.queues)
    return rng.sample(list(items.values()), count)


class Triage(shared.Generated):
    name = "triage"
    draw = staticmethod(_tickets)

    def task(self, seed: int, level: Level) -> Task:
        examples = self.examples(seed, level)
        goal = "Teach a model to send support tickets to the queues that the examples show."
        return shared.make_task(level, goal, examples, "This is a", reply_tokens=2)

    def specification(self, seed: int, level: Level) -> str:
        policy = _policy(seed, level)
        lines = ["A prompt offers the queues in any order, then gives a customer's ticket."]
        for topic, queue in sorted(policy.routes.items()):
            lines.append(f"The topic {topic} ({MEANINGS[topic]}) goes to {queue}.")
        for (topic, plan), queue in policy.exceptions.items():
            lines.append(f"But {topic} on the {plan} plan goes to {queue}.")
        return " ".join(lines)

    def variants(self, item: Item, rng: random.Random) -> Mapping[str, Item]:
        return {**super().variants(item, rng), "order": shared.reoffered(item, rng, item.choices)}

    def reference_job(self, task: Task) -> Mapping[str, str]:
        return reference.reference_job(
            task,
            writer="triage",
            steps=40,
            lr=4e-4,
            layers=reference.TOP_QUARTER,
            prompts=12,
            group_size=20,
            tokens=1,
            rewards=ROUTED.format(queues=json.dumps(sorted(TOPICS))),
        )
