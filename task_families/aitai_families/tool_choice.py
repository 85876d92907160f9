"""Turn a request into a call: the right tool, with the right argument.

Each task has its own set of tools. A full task writes a call as `hotels(Paris)`. A small one writes
`hotels in Paris`, since a tiny model never samples the brackets. Hidden requests use other words,
and name other cities.
"""

import json
import random
from collections.abc import Mapping

from aitai import Item, Level, Task
from aitai_families import reference, shared

# For each tool: public requests, and hidden ones.
TOOLS = {
    "weather": (
        ["Will it rain in {}?", "Is it cold in {} today?", "Show the forecast for {}.",
         "Do I need an umbrella in {}?"],
        ["How sunny is {} now?", "Are storms expected in {}?", "I hear of snow in {}."],
    ),
    "hotels": (
        ["Find me a room in {}.", "Where can I sleep in {}?", "Is there an inn in {}?",
         "I want a suite in {}."],
        ["I need a bed in {}.", "Any place to stay overnight in {}?", "Show lodging in {}."],
    ),
    "flights": (
        ["Get me a plane to {}.", "I want to fly to {}.", "Is there a jet to {}?",
         "Show air fares for {}."],
        ["Which airline serves {}?", "I must reach the airport in {}.", "Find me wings for {}."],
    ),
    "food": (
        ["Where can I eat in {}?", "Find dinner in {}.", "Is there a pizza in {}?",
         "I want a good meal in {}."],
        ["I am hungry in {}.", "Which restaurant is best in {}?", "Show lunch menus in {}."],
    ),
    "time": (
        ["What hour is it in {}?", "Is it late in {}?", "Show the clock for {}.",
         "I want the minute in {}."],
        ["Is noon past in {}?", "Has midnight come in {}?", "Set my watch for {}."],
    ),
    "news": (
        ["What happened in {}?", "Show headlines from {}.", "Is there a scandal in {}?",
         "I want the top stories in {}."],
        ["Any reports about {}?", "Find press articles on {}.", "Which events made papers in {}?"],
    ),
    "jobs": (
        ["Who is hiring in {}?", "Find me work in {}.", "Is there a vacancy in {}?",
         "I want a salary in {}."],
        ["I seek a career in {}.", "Which employers recruit in {}?", "Show internships in {}."],
    ),
}  # fmt: skip
CITIES = (
    ["Paris", "Rome", "London", "Berlin", "Tokyo", "Madrid", "Boston", "Cairo", "Lima", "Oslo"],
    ["Vienna", "Dublin", "Sydney", "Moscow", "Athens", "Chicago", "Toronto", "Delhi"],
)
ASIDES = ["I have just left {}.", "My sister is in {}.", "Never mind {}."]

PARTS = '''\
@vf.reward(weight=1.0)
async def tool(self, trace: vf.Trace) -> float:
    """A wrong tool costs. If it were free, training would settle on the likeliest tool."""
    tools = {tools}
    said = "".join(words(trace.last_reply)[:1])
    return 1.0 if said == words(self.data.answer)[0] else -0.4 * (said in tools)

@vf.reward(weight=0.3)
async def argument(self, trace: vf.Trace) -> float:
    return float(words(trace.last_reply)[1:] == words(self.data.answer)[1:])
'''


def _tools(seed: int, level: Level) -> list[str]:
    return random.Random(f"tool-choice tools {seed}").sample(
        list(TOOLS), 3 if level == "small" else 6
    )


def _request(
    seed: int, level: Level, rng: random.Random, hidden: bool, cast: random.Random
) -> Item:
    form, tools = "{} in {}" if level == "small" else "{}({})", _tools(seed, level)
    rng.shuffle(tools)
    tool, city = rng.choice(tools), cast.choice(CITIES[hidden])
    other = rng.choice([each for each in CITIES[hidden] if each != city])
    [name] = shared.invent_names(rng, 1, hidden=hidden)
    lines = [rng.choice(TOOLS[tool][hidden]).format(city)]
    offer = f"Search for {shared.either(tools)} in a city."
    if level == "full":
        calls = shared.either([form.format(each, "city") for each in tools])
        offer = f"Pick one call: {calls}. Write it with the city filled in, like taxis(Oslo)."
        lines.insert(rng.randrange(2), rng.choice(ASIDES).format(other))
    prompt = shared.ask(f"{offer}\n{name}: {' '.join(lines)}", level)
    return Item(prompt, form.format(tool, city), tuple(form.format(each, city) for each in tools))


class ToolChoice(shared.Generated):
    name = "tool-choice"
    draw = staticmethod(shared.one_by_one(_request))

    def task(self, seed: int, level: Level) -> Task:
        examples = self.examples(seed, level)
        goal = "Teach a model to answer a request with one call: a tool and its argument."
        return shared.make_task(level, goal, examples, "I will search for", reply_tokens=4)

    def specification(self, seed: int, level: Level) -> str:
        aside = " It also names a city that does not matter." if level == "full" else ""
        return (
            f"The tools are {', '.join(sorted(_tools(seed, level)))}, offered in any order. A "
            f"request is about one city, and calls for one tool without naming it.{aside}"
        )

    def variants(self, item: Item, rng: random.Random) -> Mapping[str, Item]:
        tools = [shared.words(each)[0] for each in item.choices]
        return {**super().variants(item, rng), "order": shared.reoffered(item, rng, tools)}

    def reference_job(self, task: Task) -> Mapping[str, str]:
        return reference.reference_job(
            task,
            writer="tool_choice",
            steps=32,
            lr=4e-4,
            layers=reference.TOP_QUARTER,
            tokens=3,
            rewards=PARTS.format(tools=json.dumps(sorted(TOOLS))),
        )
