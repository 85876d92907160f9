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
MOST_REPLY_TOKENS, TEMPLATE_TOKENS = 1024, 64
STARTS = [
    "Al",
    "Bel",
    "Cor",
    "Dan",
    "El",
    "Fen",
    "Gar",
    "Hal",
    "Jor",
    "Kel",
    "Lor",
    "Mar",
    "Nor",
    "Or",
    "Pel",
    "Ros",
    "Sal",
    "Tor",
    "Val",
    "Wen",
]
ENDS = (["a", "o", "is", "en"], ["in", "ia", "us", "et"])
NAME = re.compile(rf"\b({'|'.join(STARTS)})(?=({'|'.join(ENDS[0] + ENDS[1])})\b)")
ENDING = '\nEnd your reply with a line "Answer: ...".'
STATE_RULE = (
    "A reply whose first word, in lower case, is a key of the row's `state` is told that key's "
    "value. Any other reply is the last."
)


def ask(question: str, level: Level) -> str:
    return question + (ENDING if level == "full" else "")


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


def task_from(examples: Sequence[Item], level: Level, goal: str, lead_in: str) -> Task:
    """A task on examples of any length, with limits to fit. Its brief is `goal`."""
    task = make_task(level, goal, examples, lead_in)
    # No token is shorter than a byte.
    longest = max(len(item.answer.encode()) for item in examples)
    tokens = min(task.reply_tokens + longest, MOST_REPLY_TOKENS)
    room = max(len(item.prompt.encode()) for item in examples) + TEMPLATE_TOKENS
    limits = attrs.evolve(
        task.limits,
        seq_len=max(task.limits.seq_len, room + max(tokens, longest)),
        max_completion_tokens=max(task.limits.max_completion_tokens, tokens),
    )
    return attrs.evolve(task, brief=goal, limits=limits, reply_tokens=tokens)


def invent_names(rng: random.Random, count: int, *, hidden: bool) -> list[str]:
    """Distinct names. Hidden ones end in other syllables than public ones."""
    if count <= len(STARTS):
        return [start + rng.choice(ENDS[hidden]) for start in rng.sample(STARTS, count)]
    return rng.sample([start + end for start in STARTS for end in ENDS[hidden]], count)


def renamed(item: Item, rng: random.Random) -> Item:
    """The item about other people."""
    starts = dict(zip(STARTS, rng.sample(STARTS, len(STARTS)), strict=True))

    def rename(text: str) -> str:
        return NAME.sub(lambda name: starts[name[1]], text)

    state = {rename(key.title()).casefold(): rename(told) for key, told in item.state.items()}
    return Item(rename(item.prompt), rename(item.answer), tuple(map(rename, item.choices)), state)


def reordered(item: Item, rng: random.Random, line: int) -> Item:
    """The item with the sentences of one line of its prompt shuffled."""
    lines = item.prompt.split("\n")
    sentences = re.split(r"(?<=\.) ", lines[line])
    lines[line] = " ".join(rng.sample(sentences, len(sentences)))
    return attrs.evolve(item, prompt="\n".join(lines))


def reoffered(item: Item, rng: random.Random, options: Sequence[str]) -> Item:
    """The item with the options on the first line of its prompt shuffled."""
    offer, rest = item.prompt.split("\n", 1)
    shuffled = iter(rng.sample(options, len(options)))
    offer = re.sub("|".join(options), lambda _: next(shuffled), offer)
    return attrs.evolve(item, prompt=f"{offer}\n{rest}")


def either(options: Sequence[str]) -> str:
    return f"{', '.join(options[:-1])} or {options[-1]}"


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def final(reply: str) -> str:
    return re.split(r"(?i)answer\W{0,2}:", reply)[-1]


def respond(item: Item, replies: Sequence[str]) -> str | None:
    """See `STATE_RULE`."""
    return item.state.get("".join(words(final(replies[-1]))[:1]))


def score_number(item: Item, reply: str) -> float:
    """1 if the reply starts with the answer and has no other digit. 1,000 is 1000; 7.00 is 7."""
    said = re.sub(r"(?<=\d)(,(?=\d{3}\b)|\.0+\b)", "", final(reply))
    return float(bool(re.fullmatch(rf"[^\w.\u2212-]*{re.escape(item.answer)}\D*", said)))


def score(item: Item, reply: str) -> float:
    """1 if the reply starts with the answer and names no other choice."""
    said, answer = words(final(reply)), words(item.answer)
    rest = f" {' '.join(said[len(answer) :])} "
    others = [each for each in map(words, item.choices) if each != answer]
    # "card" is not the reply when "card lost" is a choice, and the reply starts with that.
    is_longer = any(len(each) > len(answer) and said[: len(each)] == each for each in others)
    names_other = is_longer or any(f" {' '.join(each)} " in rest for each in others)
    return float(said[: len(answer)] == answer and not names_other)


def score_sentence(item: Item, reply: str) -> float:
    """A prompt of the full level allows "Answer: She speaks Greek", if it names no other choice."""
    if ENDING not in item.prompt:
        return score(item, reply)
    said = f" {' '.join(words(final(reply)))} "
    named = [each for each in item.choices if f" {' '.join(words(each))} " in said]
    return float(named == [item.answer]) or score(item, reply)


Draw = Callable[[int, Level, random.Random, int, bool], list[Item]]
"""Takes a task's seed and level, the random numbers, a count, and whether the items are hidden."""


def one_by_one(item: Callable[[int, Level, random.Random, bool, random.Random], Item]) -> Draw:
    """An item draws its possible answers with its last argument, the cast.

    The items of a test all get the same cast, so a blind pick among an item's choices does no
    better than the most common answer, and a score has one floor to be read against.
    """

    def draw(seed: int, level: Level, rng: random.Random, count: int, hidden: bool) -> list[Item]:
        cast = rng.random()
        return [
            item(seed, level, rng, hidden, random.Random(cast) if hidden else rng)
            for _ in range(count)
        ]

    return draw


class Generated(Family):
    """A family whose public and hidden items come from one generator."""

    name: str
    version = 3
    draw: Draw
    score = staticmethod(score_sentence)

    def examples(self, seed: int, level: Level) -> list[Item]:
        rng = random.Random(f"{self.name} {seed} {level}")
        return self.draw(seed, level, rng, PUBLIC_ITEMS[level], False)

    def hidden(self, seed: int, level: Level, rng: random.Random) -> Sequence[Item]:
        return self.draw(seed, level, rng, HIDDEN_ITEMS[level], True)

    def variants(self, item: Item, rng: random.Random) -> Mapping[str, Item]:
        return {"names": renamed(item, rng)}
