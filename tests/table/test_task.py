import asyncio
import collections
import json
import random
import tomllib

import pytest

from aitai import ConfigError, open_taskset
from aitai_table.reading.columns import Columns
from aitai_table.reading.read import Row, Table
from aitai_table.split import split
from aitai_table.task import TableFamily, default_steps
from aitai_table.wording import choose_wording
from support.steered import validate


def table(labels, each=8, text="ticket"):
    rows = [Row(f"{text} {n} of {i}", x) for i, x in enumerate(labels) for n in range(each)]
    return Table(Columns(("text",), "label"), tuple(rows), {})


def family(table, model="."):
    parts, wording = split(table.rows, 500, 0), choose_wording(table)
    return TableFamily(parts, wording, model, default_steps(parts, wording))


def test_inputs_that_the_model_sees_as_equal_are_kept_once():
    rows = [Row(f"Row {n:03} ends", "a") for n in range(100)]
    rows += [Row(f"ROW {n:03} ENDS otherwise", "a") for n in range(100)]
    rows += [Row("row  000", "b"), Row("row 000", "b"), Row("Row 000", "a")]
    parts = split(rows, 12, 0)
    kept = [*parts.train, *parts.validation, *parts.hidden]
    assert len({row.input.lower() for row in kept}) == len(kept) == 101
    assert (parts.duplicates, parts.conflicts, parts.cut) == (102, 1, 100)
    assert Row("row  000", "b") in kept


def test_each_part_has_the_tables_mix_and_training_has_every_label():
    rows = [Row(str(n), "rare" if n == 0 else "ab"[n % 10 == 0]) for n in range(1000)]
    parts = split(rows, 500, 0)
    assert (len(parts.train), len(parts.validation), len(parts.hidden)) == (650, 150, 200)
    assert Row("0", "rare") in parts.train
    held = collections.Counter(row.target for row in parts.hidden + parts.validation)
    assert 33 <= held["b"] <= 37
    assert split(random.Random(0).sample(rows, 1000), 500, 0) == parts != split(rows, 500, 1)


@pytest.mark.parametrize(
    ("rows", "cause"), [(table("ab", 4), "at least 10"), (table("a", 20), "the same target")]
)
def test_a_table_with_nothing_to_learn_is_refused(rows, cause):
    with pytest.raises(ConfigError, match=cause):
        family(rows).split.require_enough()


@pytest.mark.parametrize(
    ("labels", "answers"),
    [
        (["negative", "neutral", "no", "not spam"], ["negative", "neutral", "no", "not"]),
        (["card_lost", "card_not_working", "GetWeather"], ["lost", "working", "weather"]),
        (["007", "7", "10"], ["007", "7", "10"]),
        (["C", "C#", "C++"], ["1", "2", "3"]),
        (["Spam", "spam"], ["1", "2"]),
        (["好", "差"], ["1", "2"]),
        ([f"topic {n:03}" for n in range(77)], [str(n) for n in range(10, 87)]),
        ([f"topic {n:03}" for n in range(200)], [str(n) for n in range(100, 300)]),
    ],
)
def test_each_label_has_a_short_answer_that_reads_back_as_it(labels, answers):
    wording = choose_wording(table(labels))
    assert [wording.answer(each) for each in labels] == answers
    assert [wording.read(f" {each}, I think") for each in answers] == labels
    assert wording.read("") is None and wording.read("Well") is None


def test_targets_that_do_not_repeat_are_free_text_and_must_be_short():
    wording = choose_wording(table(["New York", "Paris", "Oslo"], each=1))
    said = [wording.read(each) for each in (" new  york.\nMore", "New York or Paris", "New", "")]
    assert [wording.is_right(each, "New York") for each in said] == [True, False, False, False]
    with pytest.raises(ConfigError, match="over 100 bytes"):
        choose_wording(table([letter * 101 for letter in "abc"], each=1))


def test_the_task_shows_only_training_rows_and_tests_only_validation_rows():
    made = family(table(["red", "blue"], 100))
    task = made.task(0, "small")
    shown = {json.loads(line)["prompt"] for line in task.files["train.jsonl"].splitlines()}
    tested = {item.prompt for item in made.hidden(0, "small", random.Random())}
    assert shown == {made.wording.prompt(row.input) for row in made.split.train}
    assert tested == {made.wording.prompt(row.input) for row in made.split.validation}
    assert not shown & tested


@pytest.mark.parametrize(("labels", "tokens"), [(["yes", "no"], 1), (["QXA", "QXB", "no"], 3)])
def test_the_built_in_job_trains_enough_tokens_to_tell_labels_apart(tiny_model, labels, tokens):
    made = family(table(labels), tiny_model)
    job = tomllib.loads(made.reference_job(made.task(0, "small"))["job.toml"])
    assert job["orchestrator"]["train"]["sampling"]["max_completion_tokens"] == tokens


def test_long_inputs_get_fewer_steps():
    short, long = (family(table("ab", 2000, text)) for text in ("x", "x" * 400))
    assert short.steps > 2 * long.steps


@pytest.mark.parametrize(
    ("labels", "each", "replies", "rewards"),
    [
        (["negative", "neutral"], 8, ["neutral", " ne", " Negative", "negative"], [0, 0.5, 0.5, 0]),
        (["12", "34"], 8, ["34", "13", "12", "12"], [0, 1 / 3, 2 / 3, 0]),
        (["abc", "d", "e"], 1, ["", "ab", "abc.\nx", "abc"], [0, 0.5, 0.5, 0]),
    ],
)
def test_the_built_in_job_pays_each_group_once(sandbox, labels, each, replies, rewards):
    made = family(table(labels, each))
    task = made.task(0, "small")
    answers = [json.loads(line)["answer"] for line in task.files["train.jsonl"].splitlines()]

    job = validate(made.reference_job(task), task, sandbox)

    async def score():
        group = [(answers.index(labels[0]), r) for r in replies * (job.spec.group_size // 4)]
        async with open_taskset(job.files, sandbox, seconds=60, seed=0) as taskset:
            return await taskset.score(group), await taskset.score(group)

    first, second = asyncio.run(score())
    assert first == second == pytest.approx(rewards + [0] * (len(first) - 4))
