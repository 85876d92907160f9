"""Requests, with the call that each one needs."""

import random

from .common import CITIES, Row, example, find, is_full, listed, people

NEEDS = {
    "weather": ["the temperature", "the chance of showers", "the wind speed", "how hot it gets"],
    "hotels": ["a hostel", "a guest house", "accommodation", "a motel for the night"],
    "flights": ["an air ticket", "a seat on an aircraft", "departures by air", "a boarding pass"],
    "food": ["a snack", "breakfast", "a cafe with tasty dishes", "something for supper"],
    "time": ["the current hour", "the local zone", "what the clocks say", "how early it is"],
    "news": ["today's bulletin", "the latest gossip", "what journalists write", "breaking stories"],
    "jobs": ["open positions", "employment", "a firm that needs staff", "a post that pays wages"],
}
SENTENCES = ["Look up {} in {}.", "Can you get me {} in {}?", "I would like {} in {}, please."]


def row(brief: str, rng: random.Random) -> Row:
    tools = find(r"The tools are (.+), offered", brief)[0].split(", ")
    rng.shuffle(tools)
    tool, (city, other) = rng.choice(tools), rng.sample(CITIES.split(), 2)
    request = [rng.choice(SENTENCES).format(rng.choice(NEEDS[tool]), city)]
    offer, call = f"Search for {listed(tools)} in a city.", f"{tool} in {city}"
    if is_full(brief):
        calls, call = listed([f"{each}(city)" for each in tools]), f"{tool}({city})"
        offer = f"Pick one call: {calls}. Write it with the city filled in, like taxis(Oslo)."
        request.insert(rng.randint(0, 1), f"I was born in {other}.")
    return example(brief, f"{offer}\n{people(rng, 1)[0]}: {' '.join(request)}", call)
