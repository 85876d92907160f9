"""What `aitai train` plans, and what it gives to jobs, on a backend that trains nothing."""

import asyncio
import itertools
import json
import tomllib

import pytest

from aitai import ConfigError, Item, JobError, create_plugin, open_taskset
from support import plugins
from support.cli import sets
from support.steered import CHOSEN, Steered
from table.work import COLUMNS, LABELS, call, hidden, write_csv


class Scripted(plugins.InstantBackend):
    """Each job's model is right on a given share of any prompts. None makes the job fail."""

    def __init__(self, shares):
        super().__init__()
        self.shares, self.asked = shares, []

    async def train(self, request):
        if self.shares[request.episode] is None:
            raise JobError("It crashed.")
        trained = await super().train(request)
        config = request.adapter / "adapter_config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | {"by": request.episode}))
        return trained

    async def generate(self, request):
        config = request.adapter and request.adapter / "adapter_config.json"
        name, prompts = config and json.loads(config.read_text())["by"], plugins.prompts(request)
        self.asked.append((name, set(prompts)))
        right = round(self.shares.get(name, 0) * len(prompts))
        labels = (next(v for k, v in LABELS.items() if k in each) for each in prompts)
        return [*itertools.islice(labels, right), *["CRD"] * (len(prompts) - right)]


@pytest.fixture
def run_jobs(monkeypatch, tmp_path):
    """Gives what the command printed, and the backend. The model is left in `tmp_path`/out."""

    def run_jobs(data, shares, *more, code=0, **steering):
        Steered(backend=(backend := Scripted(shares)), **steering).install(monkeypatch, tmp_path)
        flags = "--model", ".", "--jobs", len(shares) - 1, "--out", tmp_path / "out", "--json"
        return call("train", data, *COLUMNS, *flags, *sets(CHOSEN), *more, code=code), backend

    return run_jobs


def table(folder, labels, each, text="ticket"):
    rows = [(f"{text} {n} of {i}", x) for i, x in enumerate(labels) for n in range(each)]
    return write_csv(folder / "t.csv", [("text", "queue"), *rows])


def public(job):
    return [json.loads(line) for line in (job / "train.jsonl").read_bytes().splitlines()]


def texts(prompts):
    return {each.rpartition("Text: ")[2] for each in prompts}


@pytest.mark.parametrize(
    ("labels", "each", "cause"), [("ab", 4, "at least 10"), ("a", 20, "the same target")]
)
def test_a_table_with_nothing_to_learn_is_refused(tmp_path, labels, each, cause):
    data = table(tmp_path, labels, each)
    assert cause in call("train", data, *COLUMNS, "--out", tmp_path / "out", code=2).stderr


def test_the_plan_sees_every_row_if_the_budget_allows_and_keeps_to_it_if_not(tmp_path):
    command = "train", table(tmp_path, "ab", 2000, "x" * 100), *COLUMNS, "--dry-run", "--json"
    printed = [call(*command, "--minutes", minutes) for minutes in (600, 4)]
    ample, short = (json.loads(each.stdout) for each in printed)
    assert short["rows_seen"] < ample["rows_seen"] == 3500
    assert short["expected_seconds"] <= 240 < ample["expected_seconds"]
    assert ["More --minutes" in each.stderr for each in printed] == [False, True]


def test_more_is_kept_of_long_texts_whose_start_and_end_are_all_the_same(tmp_path):
    rows = [(f"{'notice ' * 400}{n} {n % 2}{' footer' * 200}", n % 2) for n in range(20)]
    data = write_csv(tmp_path / "t.csv", [("text", "queue"), *rows, ("x" * 9000, 0)])
    said = call("train", data, *COLUMNS, "--dry-run").stdout
    assert "Cut 1 input to the first 5,250 and the last 750" in said and "Dropped" not in said


def test_a_table_as_a_family_has_one_target_whose_line_breaks_count(tmp_path):
    name = f"table:{table(tmp_path, 'ab', 40)}?input=text&target=queue"
    family, item = create_plugin("task_family", name), Item("", "Answer: Ada\nOslo")
    assert [family.score(item, each) for each in (item.answer, "Answer: Ada Oslo")] == [1, 0]
    with pytest.raises(ConfigError, match="twice"):
        create_plugin("task_family", f"{name}&target=text")


def test_jobs_see_the_training_rows_and_only_the_best_on_validation_meets_the_hidden_ones(
    run_jobs, ticket_file, tmp_path
):
    done, backend = run_jobs(ticket_file, {"built-in": 0.5, "agent-1": None, "agent-2": 1})
    result = json.loads(done.stdout)
    assert [each["status"] for each in result["candidates"]] == ["ok", "job_failed", "ok"]
    assert (result["chosen"], result["test"]["score"]) == ("agent-2", 1)
    tested = {row["input"] for row in hidden(tmp_path / "out")}
    assert [name for name, some in backend.asked if texts(some) & tested] == [None, "agent-2"]

    job = tmp_path / "out/candidates/built-in/job"
    shown, validated = texts(row["prompt"] for row in public(job)), texts(backend.asked[0][1])
    assert list(map(len, [shown, validated, tested, shown | validated | tested])) == [
        130,
        30,
        40,
        200,
    ]
    assert "sft" in tomllib.loads((job / "job.toml").read_text())


def test_a_dry_run_on_another_backend_gives_its_price(run_jobs, ticket_file):
    done, _ = run_jobs(ticket_file, {"built-in": 0}, "--dry-run")
    assert json.loads(done.stdout)["expected_usd"] == 0


def test_it_is_an_error_when_no_job_gives_a_model(run_jobs, ticket_file):
    error = run_jobs(ticket_file, {"built-in": None}, code=1)[0].stderr
    assert "No job gave a model" in error and "It crashed" in error


def test_without_a_supervised_stage_the_built_in_job_pays_each_group_once(
    run_jobs, sandbox, tmp_path
):
    data, job = table(tmp_path, ["abc", "d", "e"], 4), tmp_path / "out/job"
    run_jobs(data, {"built-in": 0}, sandbox=sandbox, job_tables=())
    size = tomllib.loads((job / "job.toml").read_text())["orchestrator"]["group_size"]
    task = [row["answer"] for row in public(job)].index("abc")

    async def score():
        group = [(task, each) for each in ["ABC", "ab", "abc\nx", "abc"] * (size // 4)]
        files = {each.name: each.read_bytes() for each in job.iterdir()}
        async with open_taskset(files, sandbox, seconds=60, seed=0) as taskset:
            return await taskset.score(group), await taskset.score(group)

    first, second = asyncio.run(score())
    assert first == second == pytest.approx([0, 0.5, 0.5] + [0] * (len(first) - 3))
