"""Tickets, with their queues."""

import random
import re

from .common import Row, example, is_full, listed, people

TROUBLES = {
    "billing": [
        "an unexpected fee", "being charged double", "a wrong total to pay", "my credit card debt",
        "an overdue balance", "a discount that was not deducted", "the rising rates", "cash back",
    ],
    "shipping": [
        "goods that have not come", "a tracking number", "a late dispatch", "a missing postal item",
        "the van that never showed up", "a delayed consignment", "a misdelivered envelope",
    ],
    "technical": [
        "a glitch in the code", "my computer locking up", "a failed download", "a slow web page",
        "an application that quits", "a driver that will not install", "a network timeout",
    ],
    "security": [
        "a suspicious sign-in", "two-factor codes", "identity theft", "a phishing attack",
        "a leaked user ID", "unauthorised entry to my profile", "verifying who I am",
    ],
    "repair": [
        "a torn couch", "a loose drawer", "a dented dresser", "a collapsed bookcase",
        "a scratched cupboard door", "fixing an armchair", "a bent bunk frame",
    ],
    "travel": [
        "a plane reservation", "our summer getaway", "a resort booking", "my itinerary",
        "a weekend overseas", "rail tickets to the coast", "a sightseeing excursion",
    ],
}  # fmt: skip
SENTENCES = ["please look into {}", "this is about {}", "I have a question on {}", "sort out {}"]


def row(brief: str, rng: random.Random) -> Row:
    routes = dict(re.findall(r"The topic (\w+) \(.*?\) goes to (\w+)", brief))
    special = re.findall(r"But (\w+) on the (\w+) plan goes to (\w+)", brief)
    queues = sorted(set(routes.values()))
    rng.shuffle(queues)
    queue = rng.choice(queues)
    topic = rng.choice([each for each in routes if routes[each] == queue])
    [writer] = people(rng, 1)
    if is_full(brief):
        plan = rng.choice(sorted({each[1] for each in special} | {"basic"}))
        queue = next((q for t, p, q in special if (t, p) == (topic, plan)), queue)
        writer += f" ({plan} plan)"
    ticket = rng.choice(SENTENCES).format(rng.choice(TROUBLES[topic]))
    question = f"Route this ticket. Is it a {listed(queues)} problem?"
    return example(brief, f"{question}\n{writer} writes: {ticket}.", queue)
