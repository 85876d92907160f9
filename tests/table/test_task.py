"""What is decided before any model is loaded: the split, the wording, the plan and the job."""

import asyncio
import collections
import json
import random

import attrs
import pytest

from aitai import ConfigError, open_taskset, read_spec
from aitai_table.plan import MODEL, make_plan
from aitai_table.reading.columns import Columns
from aitai_table.reading.read import Row, Table, match_numbers
from aitai_table.split import split
from aitai_table.task import TableFamily
from aitai_table.wording import choose_wording
from support.steered import validate


def table(labels, each=8, text="ticket"):
    rows = [Row(f"{text} {n} of {i}", x) for i, x in enumerate(labels) for n in range(each)]
    return Table(Columns(("text",), "label"), tuple(rows))


def family(table, model=".", minutes=20):
    parts, wording = split(table.rows, 0), choose_wording(table)
    plan = make_plan(parts, wording, model, minutes, None, in_process=True)
    return TableFamily(parts, wording, model, plan, plan.timely_steps)


def test_inputs_that_differ_only_in_case_or_spacing_are_kept_once():
    rows = [Row(f"Row {n:03} ends", "a") for n in range(100)]
    rows += [Row(f"ROW {n:03} ENDS", "a") for n in range(100)]
    rows += [Row("row  000", "b"), Row("row 000", "b"), Row("Row 000", "a")]
    parts = split(rows, 0)
    kept = [*parts.train, *parts.validation, *parts.hidden]
    assert len({row.input.lower() for row in kept}) == len(kept) == 101
    assert (parts.duplicates, parts.conflicts) == (102, 1)
    assert Row("row  000", "b") in kept


def test_each_part_has_the_tables_mix_and_training_has_every_label():
    rows = [Row(str(n), "rare" if n == 0 else "ab"[n % 10 == 0]) for n in range(1000)]
    parts = split(rows, 0)
    assert (len(parts.train), len(parts.validation), len(parts.hidden)) == (650, 150, 200)
    assert Row("0", "rare") in parts.train
    held = collections.Counter(row.target for row in parts.hidden + parts.validation)
    assert 33 <= held["b"] <= 37
    assert split(random.Random(0).sample(rows, 1000), 0) == parts != split(rows, 1)


def test_every_row_of_a_test_table_counts_and_none_is_trained_on():
    rows = [Row(f"row {n}", "ab"[n % 2]) for n in range(41)]
    test = (Row("ROW  7", "b"), Row("new", "a"), Row("new", "a"))
    parts = split(rows, 0, test)
    assert (parts.hidden, parts.tested) == (test, 1)
    assert {*parts.train, *parts.validation} == set(rows) - {Row("row 7", "b")}
    with pytest.raises(ConfigError, match="Every row is among the test rows"):
        split(rows, 0, rows)
    assert match_numbers(table(["1.0", "2", "3.0"]), table(["1", "2.0"])).labels == [
        "1",
        "2.0",
        "3.0",
    ]


@pytest.mark.parametrize(
    ("rows", "cause"), [(table("ab", 4), "at least 10"), (table("a", 20), "the same target")]
)
def test_a_table_with_nothing_to_learn_is_refused(rows, cause):
    with pytest.raises(ConfigError, match=cause):
        family(rows).split.require_enough()


def test_any_reply_is_read_as_one_of_the_labels():
    labels = ["C", "C#", "CRD", "CRM", "Spam", "spam", "two\nlines", "好"]
    wording = choose_wording(table(labels))
    assert [wording.read(f" {wording.answer(each)}\nI think") for each in labels] == labels
    assert wording.read("crm, I think") == "CRM" and wording.read("") in labels


def test_targets_that_are_often_new_are_free_text_unless_the_user_says_otherwise():
    dates = table(["today"] * 60 + [f"May {n}" for n in range(30)], each=1)
    assert not choose_wording(dates).labels and len(choose_wording(dates, "labels").labels) == 31
    wording = choose_wording(table(["New York", "Paris", "Oslo"], each=1))
    said = [wording.read(each) for each in (" new  york.\nMore", "New York or Paris", "New", "")]
    assert [wording.is_right(each, "New York") for each in said] == [True, False, False, False]
    with pytest.raises(ConfigError, match="over 1,000 bytes"):
        choose_wording(table([letter * 1001 for letter in "abc"], each=1))


def test_the_task_shows_only_training_rows_and_tests_only_validation_rows():
    made = family(table(["red", "blue"], 100))
    task = made.task(0, "small")
    shown = {json.loads(line)["prompt"] for line in task.files["train.jsonl"].splitlines()}
    tested = {item.prompt for item in made.hidden(0, "small", random.Random())}
    assert shown == {made.wording.prompt(row.input) for row in made.split.train}
    assert tested == {made.wording.prompt(row.input) for row in made.split.validation}
    assert not shown & tested


def test_the_plan_sees_every_row_if_the_budget_allows_and_keeps_to_it_if_not():
    rows = table("ab", 2000, "x" * 100)
    ample, short = (family(rows, MODEL, minutes).plan for minutes in (600, 4))
    assert ample.rows == 3500 and ample.timely_steps == ample.steps
    assert short.rows < 3500 and short.expected_seconds <= 240 < ample.expected_seconds


def test_without_a_supervised_stage_the_built_in_job_pays_each_group_once(sandbox):
    made = family(table(["abc", "d", "e"], each=1))
    task = made.task(0, "small")
    assert read_spec(made.reference_job(task)["job.toml"].encode(), task.limits).sft
    task = attrs.evolve(task, limits=attrs.evolve(task.limits, job_tables=()))
    answers = [json.loads(line)["answer"] for line in task.files["train.jsonl"].splitlines()]
    job = validate(made.reference_job(task), task, sandbox)

    async def score():
        replies = ["", "ab", "ABC\nx", "abc"] * (job.spec.group_size // 4)
        group = [(answers.index("abc"), each) for each in replies]
        async with open_taskset(job.files, sandbox, seconds=60, seed=0) as taskset:
            return await taskset.score(group), await taskset.score(group)

    first, second = asyncio.run(score())
    assert first == second == pytest.approx([0, 0.5, 0.5] + [0] * (len(first) - 3))
