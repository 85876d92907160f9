"""What the bundled families have in common: levels, the form of a task, and scorers."""

import json
import random
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

import attrs

from aitai import Family, Item, Level, Limits, Task

LIMITS: Mapping[Level, Limits] = {
    "small": Limits(
        models=("HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct")
    ),
    "full": Limits(
        models=("Qwen/Qwen3-0.6B", "Qwen/Qwen3-1.7B"),
        seq_len=2048,
        max_completion_tokens=512,
        lora_rank=32,
        seconds=1500,
    ),
}
PUBLIC_ITEMS: Mapping[Level, int] = {"small": 96, "full": 600}
HIDDEN_ITEMS: Mapping[Level, int] = {"small": 96, "full": 200}
STATE_RULE = (
    "A reply whose first word, in lower case, is a key of the row's `state` is told that key's "
    "value. Any other reply is the last."
)


def ask(question: str, level: Level) -> str:
    ending = '\nEnd your reply with a line "Answer: ...".'
    return question + (ending if level == "full" else "")


def make_task(
    level: Level,
    goal: str,
    examples: Iterable[Item],
    lead_in: str,
    reply_tokens: int = 3,
    turns: int = 1,
) -> Task:
    """At the full level the model may reason first, so it gets room and no lead-in."""
    fields = ("prompt", "answer", "state") if turns > 1 else ("prompt", "answer")
    rows = [json.dumps({name: getattr(item, name) for name in fields}) for item in examples]
    small = level == "small"
    where = "its reply" if small else 'what follows its last "Answer:"'
    return Task(
        brief=f"{goal} The model is right when {where} starts with the answer and offers no other.",
        files={"train.jsonl": "\n".join(rows) + "\n"},
        limits=attrs.evolve(LIMITS[level], turns=turns),
        reply_tokens=reply_tokens if small else 256,
        lead_in=lead_in if small else "",
    )


def invent_names(rng: random.Random, count: int, *, hidden: bool) -> list[str]:
    """Distinct names. Hidden ones end in other syllables than public ones."""
    starts = ["Al", "Bel", "Cor", "Dan", "El", "Fen", "Gar", "Hal", "Jor", "Kel", "Lor", "Mar"]
    starts += ["Nor", "Or", "Pel", "Ros", "Sal", "Tor", "Val", "Wen"]
    ends = ["in", "ia", "us", "et"] if hidden else ["a", "o", "is", "en"]
    if count <= len(starts):
        return [start + rng.choice(ends) for start in rng.sample(starts, count)]
    return rng.sample([start + end for start in starts for end in ends], count)


def either(options: Sequence[str]) -> str:
    return f"{', '.join(options[:-1])} or {options[-1]}"


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def _final(reply: str) -> str:
    return re.split(r"(?i)answer\W{0,2}:", reply)[-1]


def respond(item: Item, replies: Sequence[str]) -> str | None:
    """See `STATE_RULE`."""
    return item.state.get("".join(words(_final(replies[-1]))[:1]))


def score_number(item: Item, reply: str) -> float:
    """1 if the reply starts with the answer and has no other digit. 1,000 is 1000; 7.00 is 7."""
    said = re.sub(r"(?<=\d)(,(?=\d{3}\b)|\.0+\b)", "", _final(reply))
    return float(bool(re.fullmatch(rf"[^\w.\u2212-]*{re.escape(item.answer)}\D*", said)))


def score(item: Item, reply: str) -> float:
    """1 if the reply starts with the answer and names no other choice."""
    said, answer = words(_final(reply)), words(item.answer)
    rest = f" {' '.join(said[len(answer) :])} "
    others = [" ".join(words(choice)) for choice in item.choices if choice != item.answer]
    return float(said[: len(answer)] == answer and not any(f" {o} " in rest for o in others))


Draw = Callable[[int, Level, random.Random, int, bool], list[Item]]
"""Takes a task's seed and level, the random numbers, a count, and whether the items are hidden."""


def one_by_one(item: Callable[[int, Level, random.Random, bool], Item]) -> Draw:
    return lambda seed, level, rng, n, hidden: [item(seed, level, rng, hidden) for _ in range(n)]


class Generated(Family):
    """A family whose public and hidden items come from one generator."""

    name: str
    draw: Draw
    score = staticmethod(score)

    def examples(self, seed: int, level: Level) -> list[Item]:
        rng = random.Random(f"{self.name} {seed} {level}")
        return self.draw(seed, level, rng, PUBLIC_ITEMS[level], False)

    def hidden(self, seed: int, level: Level, rng: random.Random) -> Sequence[Item]:
        return self.draw(seed, level, rng, HIDDEN_ITEMS[level], True)
