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
TOPICS = {
    "billing": (
        (["invoice", "bill", "payment", "refund", "monthly fee", "card charge"],
         ["my {} is too high", "the {} was taken twice", "the tax on my {} is wrong",
          "I dispute the price on this {}"]),
        (["receipt", "subscription", "direct debit", "bank statement"],
         ["you owe me money for the {}", "I was overcharged on the last {}",
          "the {} cost more dollars than agreed"]),
    ),
    "shipping": (
        (["parcel", "package", "shipment", "delivery", "box", "crate"],
         ["my {} never arrived", "the courier lost my {}", "the {} is stuck in transit",
          "my {} went to the wrong address"]),
        (["order", "carton", "freight", "cargo"],
         ["the postman did not bring the {}", "I am still waiting for the {} by mail",
          "your truck left the {} at another house"]),
    ),
    "technical": (
        (["app", "program", "software", "editor", "plugin", "installer"],
         ["the {} crashes on start", "your {} freezes all the time", "the {} shows an error code",
          "there is a bug in the {}"]),
        (["browser", "website", "database", "server"],
         ["the {} hangs whenever I run it", "since the update the {} will not load",
          "I get a blank screen from the {}"]),
    ),
    "security": (
        (["password", "username", "passcode", "login", "PIN", "secret key"],
         ["I forgot my {}", "I need to reset my {}", "I cannot sign in with my {}",
          "my {} locks me out"]),
        (["passphrase", "credentials", "access token", "account"],
         ["a hacker stole the {}", "someone else has been using the {}",
          "help me protect the {} from intruders"]),
    ),
    "repair": (
        (["chair", "table", "desk", "shelf", "sofa", "bed"],
         ["my {} has a broken leg", "the {} is cracked", "a screw fell out of the {}",
          "the wood of my {} has split"]),
        (["stool", "cabinet", "bench", "wardrobe"],
         ["the {} wobbles and creaks", "a hinge on the {} snapped", "my {} is falling apart"]),
    ),
    "travel": (
        (["flight", "hotel room", "trip", "train seat", "cruise", "tour"],
         ["I want to cancel my {}", "move my {} to Friday", "I need to book a {}",
          "change the date of my {}"]),
        (["holiday", "ferry ride", "journey", "vacation"],
         ["can you reschedule the {}", "we would like another {} abroad",
          "postpone our {} by a week"]),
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


def _policy(seed: int, level: Level) -> Policy:
    rng = random.Random(f"triage policy {seed} {level}")
    topics = rng.sample(list(TOPICS), 4 if level == "small" else 6)
    queues = topics[: 3 if level == "small" else 4]
    routes = {topic: topic if topic in queues else rng.choice(queues) for topic in topics}
    exceptions = {
        (topic, rng.choice(PLANS)): rng.choice([q for q in queues if q != routes[topic]])
        for topic in (topics[:4] if level == "full" else ())
    }
    return Policy(tuple(sorted(queues)), routes, exceptions)


def _tickets(seed: int, level: Level, rng: random.Random, count: int, hidden: bool) -> list[Item]:
    policy = _policy(seed, level)
    size = len(policy.queues)
    items: dict[str, Item] = {}
    while len(items) < count:
        queue = policy.queues[len(items) % size]
        topic = rng.choice([each for each, route in policy.routes.items() if route == queue])
        things, wordings = TOPICS[topic][hidden]
        complaint = rng.choice(wordings).format(rng.choice(things))
        [name], plan = shared.invent_names(rng, 1, hidden=hidden), rng.choice(PLANS)
        # A tiny model all but never names the middle option, so each queue takes its turn there.
        offered = rng.sample([each for each in policy.queues if each != queue], size - 1)
        offered.insert(len(items) // size % size, queue)
        question = f"Route this ticket. Is it a {shared.either(offered)} problem?"
        who = name if level == "small" else f"{name} ({plan} plan)"
        prompt = shared.ask(f"{question}\n{who} writes: {complaint}.", level)
        answer = policy.exceptions.get((topic, plan), policy.routes[topic])
        items[prompt] = Item(prompt, answer, policy.queues)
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
