import random
import re

import attrs
import pytest

import aitai
from aitai.tasks.blind import trivial_score
from aitai_families.rules import wordings, words
from aitai_families.rules.operations import OPERATIONS, Kind, Lookup, Place, Route

SEEN, UNSEEN = (aitai.create_plugin("task_family", name) for name in ("rules", "rules-unseen"))


def tasks(family, count=600):
    return [family.task(seed, "small") for seed in range(count)]


@pytest.mark.parametrize(
    ("rule", "prompt", "answer"),
    [
        (Place(3, "Bag: {}, {}, {}.", "fruit", 1), "Bag: fig, pear, lime.", "pear"),
        (Place(3, "Bag: {}, {}, {}.", "fruit", -1), "Bag: fig, pear, lime.", "lime"),
        (Place(3, "Bag: {}, {}, {}.", "fruit", 1), "Bag: fig, pear.", None),
        (Kind(3, "{} {} {}", "metal"), "rope tin door", "tin"),
        (Kind(3, "{} {} {}", "metal"), "gold tin door", None),
        (Lookup(2, "{}: {}, {}: {}. {}?", "tree"), "Ann: oak, Tom: elm. Tom?", "elm"),
        (Route(2, "{} {}", "spam", "help", "up", "down"), "rope help", "down"),
        (Route(2, "{} {}", "spam", "help", "up", "down"), "spam help", None),
    ],
)
def test_a_rule_answers_only_the_prompts_that_it_applies_to(rule, prompt, answer):
    assert rule.answer(prompt) == answer


def test_the_unseen_family_shares_no_combination_and_no_wording_with_the_other():
    seen, unseen = ({each.rule.combination for each in tasks(f)} for f in (SEEN, UNSEEN))
    assert len(seen) > 200 and len(unseen) > 100 and not seen & unseen
    for family in (SEEN, UNSEEN):
        found = tasks(family)
        assert {type(each.rule) for each in found} == set(OPERATIONS)
        for task in found:
            held_out = task.rule.WORDINGS[-wordings.HELD_OUT :]
            patterns = [re.sub(r"\\{\w+\\}", r"[\\w ]+", re.escape(each)) for each in held_out]
            assert any(re.search(each, task.brief) for each in patterns) == (family is UNSEEN)


def test_a_task_shows_three_examples_and_no_word_of_the_test():
    pools = [*words.KINDS.values(), words.THINGS, words.PEOPLE]
    every = [word for each in pools for word in each.public + each.hidden]
    assert len(set(every)) == len(every) and not set(every) & set(words.KEYWORDS)
    hidden = {word for each in pools for word in each.hidden}
    for seed, task in enumerate(tasks(SEEN, 60)):
        assert (task.kind, task.files, len(task.examples)) == ("write", {}, 3)
        assert all(f"{each.prompt} -> {each.answer}" in task.brief for each in task.examples)
        assert not any(hidden & set(re.findall(r"\w+", each.prompt)) for each in task.examples)
        for item in SEEN.hidden(seed, "small", random.Random(0)):
            assert hidden & set(re.findall(r"\w+", item.prompt))


def test_a_demonstrated_generator_obeys_its_rule_and_the_unseen_family_has_none():
    for task in tasks(SEEN, 60):
        exec(f"from random import *\n{SEEN.generator(task)}", names := {})
        pairs = [names["row"]() for _ in range(30)]
        assert all(task.rule.answer(prompt) == answer for prompt, answer in pairs)
        assert len(set(pairs)) > 10
    assert {UNSEEN.generator(each) for each in tasks(UNSEEN, 9)} == {None}


def test_picking_a_word_by_its_place_is_paid_as_a_skill():
    seed = next(i for i, each in enumerate(tasks(SEEN, 20)) if isinstance(each.rule, Place))
    assert trivial_score(SEEN, SEEN.hidden(seed, "small", random.Random(0))) < 0.5


@pytest.mark.parametrize("kinds", [["examples"], ["write"], ["messy", "repair", "write"]])
def test_a_task_is_of_the_kind_write_whatever_else_is_asked_for(kinds):
    task = aitai.load_setup(None, {"tasks.kinds": kinds}).task("rules", 0).task
    assert task == attrs.evolve(SEEN.task(0, "small"), limits=task.limits)
