"""Families that come from reasoning-gym, and from a user's table."""

import asyncio
import json
import random

import pytest

from aitai import ConfigError, Job, Orchestrator, block_on, create_plugin, load_setup
from aitai.api import run_checks
from support.cli import call
from support.guides import commands

TICKETS = "table:tickets.csv?input=text&target=queue"


def failed(family):
    async def names():
        return [each.name async for each in run_checks("task_family", family) if not each.passed]

    return asyncio.run(names())


def reference_is_valid(instance):
    setup = load_setup(None, {"sandbox.name": "landlock"})
    orchestrator = Orchestrator(setup, [instance], 1, with_agent=False)
    return isinstance(block_on(orchestrator.validate(instance, instance.reference_job)), Job)


def public(instance):
    return {json.loads(line)["prompt"] for line in instance.task.files["train.jsonl"].splitlines()}


def test_a_generator_passes_the_checks_and_its_reference_is_valid(monkeypatch):
    monkeypatch.setattr("aitai.testing.family.SEEDS", [0])
    instance = load_setup().task("gym:chain_sum", 0)
    assert failed(instance.family) == [] and instance.version.startswith("0.1.")
    assert reference_is_valid(instance)


def test_the_generators_own_verifier_decides_and_part_marks_count_for_nothing():
    family = create_plugin("task_family", "gym:palindrome_generation")
    item = next(i for i in family.hidden(0, "full", random.Random(0)) if len(set(i.answer[:2])) > 1)
    a, b, *middle, _, _ = item.answer
    another = "".join([b, a, *middle, a, b])
    replies = [f"Let me see.\nAnswer: {another}", "racecar", item.answer + "x", ""]
    assert [family.score(item, each) for each in replies] == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gym:chainsum", "Did you mean chain_sum"),
        ("gym:n_queens", "evaluates text as Python"),
        ("gym:countdown", "evaluates text as Python"),
        ("gym:graph_color", "no answers"),
        ("gym:coin_flip", "too few distinct questions"),
        ("table:tickets.csv", "Write table:FILE"),
        (f"{TICKETS}&tset=a.csv", "Write table:FILE"),
        ("table:tickets.csv?input=txet&target=queue", "text"),
        ("table:absent.csv?input=text&target=queue", "Cannot read"),
        ("table:few.csv?input=text&target=queue", "needs at least 10"),
    ],
)
def test_a_name_that_cannot_work_is_refused_with_the_reason(tables, name, message):
    with pytest.raises(ConfigError, match=message):
        load_setup().task(name, 0)


def write(path, numbers):
    rng, queues = random.Random(0), ["C", "C++", "card lost"]
    rows = [f"ticket {n}{more},{rng.choice(queues)}" for n in numbers for more in ("", " again")]
    path.write_text("\n".join(["text,queue", *rows]))


@pytest.fixture
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, numbers in ("tickets", range(300)), ("official", range(290, 350)), ("few", [1]):
        write(tmp_path / f"{name}.csv", numbers)
    return tmp_path


def test_a_table_passes_the_checks_and_no_task_trains_on_a_row_that_any_task_tests(tables):
    tasks = [load_setup().task(TICKETS, seed) for seed in range(4)]
    trained = set().union(*map(public, tasks))
    hidden, development = (
        {item.prompt for each in tasks for item in getattr(each, part)}
        for part in ("hidden", "development")
    )
    assert len(trained | hidden | development) == len(trained) + len(hidden) + len(development)
    assert public(tasks[0]) != public(tasks[1]) and failed(tasks[0].family) == []
    assert reference_is_valid(tasks[0])
    item = next(each for each in tasks[0].hidden if each.answer == "C")
    assert [tasks[0].family.score(item, each) for each in (" c.", "C++", "C or C++")] == [1, 0, 0]


def test_an_official_test_is_used_whole_and_its_rows_leave_the_training_set(tables):
    instance = load_setup().task(f"{TICKETS}&test=official.csv", 0)
    assert len(instance.hidden) == 120
    assert not {row.input for row in instance.family.split.train} & {
        "ticket 295",
        "ticket 299 again",
    }


def test_a_table_as_a_family_is_split_into_the_same_sizes_as_by_aitai_train(tables):
    command = "train", "tickets.csv", "--input", "text", "--target", "queue", "--dry-run", "--json"
    sizes = json.loads(call(*command).stdout)["split"]
    split = create_plugin("task_family", TICKETS).split
    assert sizes == {name: len(getattr(split, name)) for name in sizes}


def test_no_example_differs_from_a_hidden_row_in_punctuation_alone(tables):
    rows = [f"ticket {n}{end},{n % 2}" for n in range(100) for end in ("", "!")]
    (tables / "tickets.csv").write_text("\n".join(["text,queue", *rows]))
    instance = load_setup().task(TICKETS, 0)
    shown = {each.rstrip("!") for each in public(instance)}
    assert shown and not shown & {item.prompt.rstrip("!") for item in instance.hidden}


def test_a_changed_table_is_a_new_version(tables):
    before = load_setup().task(TICKETS, 0).version
    write(tables / "tickets.csv", range(301))
    assert load_setup().task(TICKETS, 0).version != before


def test_the_table_commands_of_the_guide_run(tables, monkeypatch):
    monkeypatch.setattr("aitai.testing.family.SEEDS", [0])
    for _, _, command, name in commands("docs/families.md", "Use a table as a family"):
        call("family", command, name, "--set", "sandbox.name=landlock")
