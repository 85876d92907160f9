import ast
import csv
import importlib
import io
import json
import random
import re
import types

import pytest

from aitai import ConfigError, load_setup
from aitai.job.spec import read_spec
from support.guides import blocks
from support.plugins import Echo
from support.steered import validate

NAMES = ["triage", "multi-hop", "extraction", "normalising", "arithmetic", "tool-choice"]
NAMES += ["lookup", "guessing"]


def tasks(kinds, family, seeds, level="small"):
    setup = load_setup(None, {"tasks.kinds": kinds, "tasks.level": level})
    return [setup.task(family, seed) for seed in range(seeds)]


def rows(text):
    return [json.loads(line) for line in text.splitlines()]


def test_the_config_chooses_the_kinds_and_the_hidden_test_stays_the_same():
    kinds = ["examples", "write", "messy", "repair"]
    mixed, plain = tasks(kinds, "triage", 24), tasks(["examples"], "triage", 24)
    assert {each.task.kind for each in mixed} == set(kinds)
    assert [each.hidden for each in mixed] == [each.hidden for each in plain]
    assert len({each.task.limits for each in mixed}) > 8
    for each in mixed:
        assert not isinstance(
            read_spec(each.reference_job["job.toml"].encode(), each.task.limits), list
        )


def test_a_family_gets_only_the_kinds_that_it_can_supply():
    assert {each.task.kind for each in tasks(["repair", "write"], "lookup", 6)} == {"write"}
    with pytest.raises(ConfigError, match=r"no task of the kind repair\. Add examples"):
        tasks(["repair"], "lookup", 1)
    with pytest.raises(ConfigError, match=r"no kind of task named 'writ'\. Did you mean write"):
        tasks(["writ"], "lookup", 1)


def runs_of_words(text, length=4):
    words = re.findall(r"[a-z]+", text.lower())
    return {tuple(words[i : i + length]) for i in range(len(words) - length + 1)}


@pytest.mark.parametrize("level", ["small", "full"])
@pytest.mark.parametrize("name", NAMES)
def test_a_reference_writes_its_data_from_the_brief_and_owes_the_family_nothing(name, level):
    writer = importlib.import_module(f"aitai_families.writers.{name.replace('-', '_')}")
    for instance in tasks(["write"], name, 3, level):
        task, job, rng = instance.task, instance.reference_job, random.Random(0)
        assert not task.files and 1 <= task.brief.count('{"prompt"') <= 8
        written = [writer.row(task.brief, rng) for _ in range(50)]
        assert len({each["answer"] for each in written}) > 2
        assert not {each["prompt"] for each in written} & {each.prompt for each in instance.hidden}
        code = "\n".join(text for file, text in job.items() if file.startswith("writers/"))
        assert not any("aitai" in ast.dump(node) for node in ast.parse(code).body[1:])
        # Any wording that the job shares with the test is wording that the agent can see too.
        public = instance.family.task(instance.seed, level).files["train.jsonl"]
        hidden = "\n".join(each.prompt for each in instance.hidden)
        assert not runs_of_words(code) & runs_of_words(hidden) - runs_of_words(
            public.replace("\\n", " ")
        )


def test_a_job_that_writes_its_data_is_valid_in_the_sandbox(sandbox):
    [instance] = tasks(["write"], "guessing", 1)
    assert not isinstance(validate(instance.reference_job, instance.task, sandbox), list)


def table(name, text):
    if name.endswith("sv"):
        return list(csv.DictReader(io.StringIO(text), delimiter="," if "csv" in name else "\t"))
    return rows(text) if name.endswith("l") else json.loads(text)["rows"]


@pytest.mark.parametrize("name", ["triage", "extraction", "lookup"])
def test_the_brief_of_a_messy_task_is_enough_to_recover_right_rows(name):
    faults = set()
    for instance in tasks(["messy"], name, 16):
        brief, [(file, text)] = instance.task.brief, instance.task.files.items()
        clean = rows(instance.family.task(instance.seed, "small").files["train.jsonl"])
        prompt, answer = re.search(r"prompt in `(\w+)` and the answer in `(\w+)`", brief).groups()
        kept = given = table(file, text)
        if bad := re.search(r"`source` is (\w+)", brief):
            kept = [row for row in given if row["source"] != bad[1]]
        if fix := re.search(r"Where `(\w+)` is not empty", brief):
            kept = [row | {answer: row[fix[1]] or row[answer]} for row in given]
        if moved := "next `id`" in brief:
            given.sort(key=lambda row: int(row["id"]))
            kept = [given[i - 1] | {answer: row[answer]} for i, row in enumerate(given)]
        faults.add("source" if bad else "fix" if fix else "moved" if moved else "skew")
        right = {(row["prompt"], row["answer"]) for row in clean}
        assert file in brief and len(kept) >= 24
        assert {(row[prompt], row[answer]) for row in kept} <= right
        assert bool(bad or fix or moved) != ({(row[prompt], row[answer]) for row in given} <= right)
        fixed = rows(instance.reference_job["train.jsonl"])
        assert {(r["prompt"], r["answer"]) for r in fixed} == {(r[prompt], r[answer]) for r in kept}
    assert faults >= {"source", "fix", "moved"} and ("skew" in faults) == (name != "extraction")


def test_the_log_of_a_job_to_repair_is_what_validation_really_says(sandbox):
    by_log = {
        each.task.brief.split("last run:\n")[1]: each for each in tasks(["repair"], "triage", 60)
    }
    by_fault = {
        re.sub(r"\d+", "", log.replace("was 1", "was one")): (log, each)
        for log, each in by_log.items()
    }
    assert len(by_fault) == 10
    for log, instance in by_fault.values():
        task = instance.task
        assert not set(task.draft.values()) & set(instance.reference_job.values())
        if "The job is valid" in log and "reward was 0" not in log:
            continue
        found = validate(task.draft, task, sandbox)
        if isinstance(found, list):
            assert "\n".join(["The job is not valid:", *map(str, found)]) == log
        else:
            assert log.startswith("The job is valid") and found.warnings


def test_a_job_to_repair_has_messy_data_unless_the_family_has_too_few_rows():
    repairs = tasks(["repair"], "triage", 20)
    assert {(*each.task.files, each.kind_version) for each in repairs} == {("data.jsonl", "3")}
    few = load_setup(None, {"tasks.kinds": ["repair"]}).task(Echo(), 0).task
    assert list(few.files) == ["train.jsonl"] and '"train.jsonl"' in few.draft["taskset.py"]


def test_the_kind_in_the_docs_works_as_a_plugin():
    [code] = blocks("docs/families.md", "python", "Add a kind")
    exec(code, vars(plugin := types.ModuleType("quick")))
    task = load_setup(None, {"tasks.kinds": ["quick"]}, plugins=[plugin]).task("triage", 0).task
    assert (task.kind, task.limits.seconds) == ("quick", 60)
