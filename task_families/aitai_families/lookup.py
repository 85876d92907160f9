"""Find a fact that is in no prompt, by looking people up.

At the small level the model names a person, is shown their card, and picks the right city from it.
At the full level it calls a tool, and follows a chain of two or three people to the city. Hidden
items have other people and cities, and another question.
"""

import json
import random
import re
from collections.abc import Mapping, Sequence

import attrs

from aitai import Item, Level, Task
from aitai_families import reference, shared
from aitai_families.multi_hop import ATTRIBUTES, RELATIONS

TURNS: Mapping[Level, int] = {"small": 2, "full": 5}
VERBS = ["live", "work", "teach", "sing", "paint"]
CALL = '<tool_call>\n{"name": "lookup", "arguments": {"name": "..."}}\n</tool_call>'

BOTH_TURNS = """\
def demonstrations(row):
    [(name, card)] = row["state"].items()
    yield row["prompt"], name.title()
    asked, told = vf.UserMessage(content=row["prompt"]), vf.UserMessage(content=card)
    yield [asked, vf.AssistantMessage(content=f"I choose {name.title()}"), told], row["answer"]
"""
FINDING = '''\
@vf.reward(weight=1.0)
async def found(self, trace: vf.Trace) -> float:
    """A card earns a little, or the model would never get as far as an answer."""
    right = words(trace.last_reply)[:1] == words(self.data.answer)
    return float(right) + 0.3 * (trace.num_turns > 1)
'''
WITH_TOOL = f"""\
{FINDING}
@classmethod
def toolsets(cls, config: vf.TaskConfig) -> list[vf.Toolset]:
    return [Cards(vf.ToolsetConfig())]
"""
TOOLSET = '''

class Cards(vf.Toolset[vf.ToolsetConfig]):
    TOOL_PREFIX = None

    async def setup_task(self, task: Example) -> None:
        self.cards = task.state

    @vf.tool
    def lookup(self, name: str) -> str:
        """Show a person's card."""
        return self.cards.get(name.casefold(), "Nobody has that name.")
'''


def _verbs(seed: int) -> list[str]:
    """The one that is asked about comes first."""
    return random.Random(f"lookup verbs {seed}").sample(VERBS, 2)


def _question(
    seed: int, level: Level, rng: random.Random, hidden: bool, cast: random.Random
) -> Item:
    verbs = _verbs(seed)
    cities = sorted(cast.sample(ATTRIBUTES["city"][1 + hidden], 2 if level == "small" else 8))
    people = shared.invent_names(rng, 1 if level == "small" else 8, hidden=hidden)
    places = {person: rng.sample(cities, 2) for person in people}
    relations = [] if level == "small" else rng.sample(RELATIONS, rng.choice([1, 2]))
    cards, knows = {}, {}
    for person in people:
        facts = [f"{_does(v)} in {city}" for v, city in zip(verbs, places[person], strict=True)]
        others = [each for each in people if each != person]
        knows[person] = {each: rng.choice(others) for each in relations}
        ties = [f" Their {relation} is {other}." for relation, other in knows[person].items()]
        cards[person.casefold()] = f"{person} {' and '.join(rng.sample(facts, 2))}.{''.join(ties)}"
    end, who = people[0], "'s ".join([people[0], *relations])
    for relation in relations:
        end = knows[end][relation]
    how = "Choose a person to see their card, then a city."
    if level == "full":
        how = f"To see a person's card, reply with:\n{CALL}"
    asked = f"{'In which city' if hidden else 'Where'} does {who} {verbs[0]}?"
    return Item(shared.ask(f"{how}\n{asked}", level), places[end][0], tuple(cities), cards)


def _does(verb: str) -> str:
    return verb + ("es" if verb.endswith("ch") else "s")


class Lookup(shared.Generated):
    name = "lookup"
    draw = staticmethod(shared.one_by_one(_question))

    def task(self, seed: int, level: Level) -> Task:
        examples = self.examples(seed, level)
        goal = (
            "Teach a model to look people up before it answers. A row's `state` holds their cards. "
        )
        if level == "small":
            goal += shared.STATE_RULE
        else:
            goal += "A call of `lookup` gets that person's card, and any other reply is the last."
        return shared.make_task(level, goal, examples, "I choose", turns=TURNS[level])

    def specification(self, seed: int, level: Level) -> str:
        asked, other = map(_does, _verbs(seed))
        card = f"A card gives the city where a person {asked} and the one where that person {other}"
        if level == "small":
            return f"{card}, in either order. The answer is the city where the person {asked}."
        return (
            f"{card}, and names people whom they know. The question follows one or two of those "
            f"ties, and asks where the last person {asked}."
        )

    def variants(self, item: Item, rng: random.Random) -> Mapping[str, Item]:
        facts = re.compile(r"(\w+ in \w+) and (\w+ in \w+)")
        swapped = {name: facts.sub(r"\2 and \1", card) for name, card in item.state.items()}
        return {**super().variants(item, rng), "order": attrs.evolve(item, state=swapped)}

    def respond(self, item: Item, replies: Sequence[str]) -> str | None:
        if CALL not in item.prompt:
            return shared.respond(item, replies)
        if not (call := re.search(r"<tool_call>(.*?)</tool_call>", replies[-1], re.DOTALL)):
            return None
        try:
            name = json.loads(call[1])["arguments"]["name"].casefold()
            card = item.state.get(name, "Nobody has that name.")
        except (ValueError, LookupError, TypeError, AttributeError):
            card = "Error: the call is malformed."
        return f"<tool_response>\n{card}\n</tool_response>"

    def reference_job(self, task: Task) -> Mapping[str, str]:
        rewards, world = (FINDING, reference.EXCHANGE) if task.lead_in else (WITH_TOOL, TOOLSET)
        supervised = reference.supervised_job(
            task, writer="lookup", steps=24, demonstrations=BOTH_TURNS
        )
        return supervised or reference.reference_job(
            task,
            writer="lookup",
            steps=20,
            lr=1e-3,
            layers=reference.TOP_QUARTER,
            prompts=4,
            rewards=rewards,
            world=world,
        )
