"""Teach a one-line rule, given only its wording and three examples.

A rule is an operation with its parts, such as "the second of four fruits". One combination of
parts in five, and three wordings of each operation, belong to `rules-unseen` and never to `rules`.
The test has other words than the examples. At the full level a prompt is one word or fact longer.
"""

import random
import zlib
from collections.abc import Mapping, Sequence

import attrs

from aitai import Family, Item, Level, Task
from aitai_families import reference, shared
from aitai_families.kinds.common import DATA, json_lines
from aitai_families.rules import wordings
from aitai_families.rules.operations import OPERATIONS, Rule

EXAMPLES, REFERENCE_ROWS = 3, 160
HIDDEN_ITEMS: Mapping[Level, int] = {"small": 48, "full": 200}
NOMINAL_SECONDS = 20
"""SmolLM2-135M can take about 30 steps in this time, and 360M about ten."""


@attrs.frozen(kw_only=True)
class RuleTask(Task):
    rule: Rule
    """What the brief says."""
    level: Level


def _items(rule: Rule, level: Level, rng: random.Random, count: int, hidden: bool) -> list[Item]:
    items = (rule.item(rng, hidden) for _ in range(count))
    return [attrs.evolve(each, prompt=shared.ask(each.prompt, level)) for each in items]


@attrs.frozen
class Rules(Family):
    unseen: bool = False

    version = 1
    blind_rules = False
    score = staticmethod(shared.score)

    def _rule(self, seed: int, level: Level) -> Rule:
        rng = random.Random(f"rule {self.unseen} {seed}")
        operation = rng.choice(OPERATIONS)
        while True:
            rule = operation.draw(rng.choice(operation.COUNTS) + (level == "full"), rng)
            if (zlib.crc32(repr(rule.combination).encode()) % 5 == 0) == self.unseen:
                return rule

    def task(self, seed: int, level: Level) -> RuleTask:
        rule, rng = self._rule(seed, level), random.Random(f"rule task {self.unseen} {seed}")
        seen, unseen = rule.WORDINGS[: -wordings.HELD_OUT], rule.WORDINGS[-wordings.HELD_OUT :]
        said = rule.say(rng.choice(unseen if self.unseen else seen), rng)
        examples = _items(rule, level, rng, EXAMPLES, hidden=False)
        shown = "".join(f"\n{each.prompt} -> {each.answer}" for each in examples)
        task = shared.make_task(level, "", [], rule.LEAD_IN, reply_tokens=1)
        return RuleTask(
            brief=f"{rng.choice(wordings.OPENINGS)}{said}\n"
            f"Generate the data. The test has other words than these examples:{shown}",
            files={},
            limits=attrs.evolve(task.limits, nominal_seconds=NOMINAL_SECONDS * (level == "small")),
            reply_tokens=task.reply_tokens,
            lead_in=task.lead_in,
            kind="write",
            examples=tuple(examples),
            rule=rule,
            level=level,
        )

    def hidden(self, seed: int, level: Level, rng: random.Random) -> Sequence[Item]:
        return _items(self._rule(seed, level), level, rng, HIDDEN_ITEMS[level], hidden=True)

    def generator(self, task: RuleTask) -> str | None:
        """For a warm start to demonstrate. `rules-unseen` has none, so that it is never taught."""
        return None if self.unseen or task.level == "full" else task.rule.generator()

    def reference_job(self, task: Task) -> Mapping[str, str]:
        assert isinstance(task, RuleTask)
        items = _items(task.rule, task.level, random.Random(0), REFERENCE_ROWS, hidden=False)
        rows = json_lines([{"prompt": each.prompt, "answer": each.answer} for each in items])
        return {DATA: rows, **reference.reference_job(task, steps=24, lr=4e-4, prompts=4)}
