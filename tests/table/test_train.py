"""`aitai train` from end to end, on a tiny real model."""

import asyncio
import csv
import json
import shutil
import subprocess
import sys

import pytest

from aitai import AitaiError, JobError
from aitai_table.reading.columns import Columns
from aitai_table.reading.read import read_table
from aitai_table.selection import JobSelection, beats
from aitai_table.split import split
from aitai_table.task import TableFamily
from aitai_table.wording import choose_wording
from support import guides, plugins
from support.chat_server import ChatServer, research
from support.cli import sets
from support.steered import Steered

LABELS = ('yes "{0}"', "no")


@pytest.fixture
def tickets(tmp_path):
    rows = [(f"{n} say {LABELS[n % 2][:3]}", LABELS[n % 2]) for n in range(100)]
    with (tmp_path / "tickets.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("Text", "Queue"), *rows, rows[0], ("unlabelled", "")])
    return tmp_path / "tickets.csv"


def test_a_dry_run_says_how_the_table_was_read_and_writes_nothing(aitai, tickets):
    done = aitai("train", tickets, "--input", "text", "--target", "queue", "--dry-run", "--json")
    facts = json.loads(done.stdout)
    assert (facts["rows"], facts["labels"]) == (101, sorted(LABELS))
    assert facts["split"] == {"train": 65, "validation": 15, "hidden": 20}
    assert "Skipped 1 row" in done.stderr and "Dropped 1 repeat" in done.stderr
    assert list(tickets.parent.iterdir()) == [tickets]


def test_labels_that_look_like_slips_stay_apart_with_a_warning(aitai, tmp_path):
    labels = ["spam", "spam", "spam", "Spam.", "NA", "NA", "NULL", "NULL"]
    (tmp_path / "t.csv").write_text("a,b\n" + "".join(map("{},{}\n".format, range(8), labels)))
    done = aitai("train", "t.csv", "--input", "a", "--target", "b", "--dry-run")
    assert "'Spam.' and 'spam' count as two labels" in done.stdout
    assert "only one row: 'Spam.'. " in done.stdout and "missing values: 'NULL'. " in done.stdout
    assert "training needs at least 10" in done.stderr


def test_the_page_on_tables_shows_what_its_command_prints(aitai, tmp_path):
    [table], [session] = (guides.blocks("docs/tables.md", each) for each in ("csv", "console"))
    (tmp_path / "tickets.csv").write_text(table)
    [(_, *words)] = guides.commands("docs/tables.md")
    done = aitai(*words)
    assert done.stdout + done.stderr == session.partition("\n")[2]


def test_the_guide_leaves_a_model_that_plain_peft_reproduces(aitai, tickets, tiny_model, tmp_path):
    dry, real, use, endpoint = guides.commands("docs/train.md")
    tiny = ["--model", tiny_model, "--set", "sandbox.name=landlock"]
    assert "101 rows, 2 targets" in aitai(*dry[1:]).stdout
    agent = sets({"policy.model": tiny_model, "episode.max_retries": 0})
    printed = aitai(*real[1:], *tiny, *agent, "--steps", 24, "--jobs", 1).stdout
    assert "on 20 hidden rows" in printed

    out = tmp_path / "router"
    result = json.loads((out / "result.json").read_text())
    assert [each["author"] for each in result["candidates"]] == ["built-in", "agent"]
    assert "GROUP_SIZE" in (out / "candidates/built-in/job/taskset.py").read_text()
    assert "GROUP_SIZE" not in (out / "candidates/agent-1/transcript.json").read_text()
    hidden = [json.loads(line) for line in (out / "hidden.jsonl").read_text().splitlines()]
    assert result["after"]["mean"] == sum(row["after"] == row["target"] for row in hidden) / 20
    assert result["after"]["mean"] > result["before"]["mean"]

    shutil.rmtree(out / "candidates")
    command = [sys.executable, *use[1:], *(row["input"] for row in hidden)]
    said = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    assert said[-20:] == [str(row["after"]) for row in hidden]
    assert "aitai" not in (out / "predict.py").read_text()

    with ChatServer() as server:
        words = [each.replace("http://localhost:8000/v1", server.url) for each in endpoint[1:]]
        result = aitai.json(
            *words, "--jobs", 1, "--set", "backend.name=instant", "--set", "sandbox.name=landlock"
        )
    assert result["agent"] == "on endpoint"
    assert {each["status"] for each in result["candidates"]} == {"ok"}


class Scripted(plugins.InstantBackend):
    """Each job's model is right on a given share of any prompts. None makes the job fail."""

    def __init__(self, shares):
        self.shares, self.delay, self.asked = shares, 0, []

    async def train(self, request):
        if self.shares[request.episode] is None:
            raise JobError("It crashed.")
        (request.adapter.parent / "job" / "name").write_text(request.episode)
        return await super().train(request)

    async def generate(self, request):
        name = request.adapter and (request.adapter.parent / "job" / "name").read_text()
        self.asked.append((name, set(plugins.prompts(request))))
        right = round(self.shares.get(name, 0) * len(plugins.prompts(request)))
        return [each.split()[-1] * (i < right) for i, each in enumerate(plugins.prompts(request))]


def fit(tickets, shares):
    backend = Scripted(shares)
    table = read_table(tickets, Columns(("text",), "queue"))
    family = TableFamily(split(table.rows, 500, 0), choose_wording(table), str(tickets.parent), 12)
    work = JobSelection(family, Steered(backend=backend).setup(), len(shares) - 1)
    return asyncio.run(work.run(tickets.with_name("out"), id)), backend.asked, family


def test_the_best_on_validation_is_the_only_job_to_meet_the_hidden_rows(tickets):
    shares = {"built-in": 0.5, "agent-1": None, "agent-2": 1}
    result, asked, family = fit(tickets, shares)
    assert [each.status for each in result.candidates] == ["ok", "job_failed", "ok"]
    assert (result.chosen, result.before.mean, result.after.mean) == ("agent-2", 0, 1)
    assert result.beats_base and result.beats_most_common
    hidden = {family.wording.prompt(row.input) for row in family.split.hidden}
    assert [name for name, prompts in asked if prompts & hidden] == [None, "agent-2"]


def test_a_model_no_better_than_a_constant_is_said_to_be_so(tickets):
    result, *_ = fit(tickets, {"built-in": 0.5})
    assert result.beats_base and not result.beats_most_common
    assert "does not clearly beat the most common target" in result.verdict


def test_it_is_an_error_when_no_job_gives_a_model(tickets):
    with pytest.raises(AitaiError, match=r"No job gave a model.*It crashed"):
        fit(tickets, {"built-in": None})


def test_an_agent_experiments_on_the_validation_rows(aitai, tickets):
    settings = {"backend.name": "instant", "sandbox.name": "landlock", "episode.experiments": 2}
    with ChatServer() as server:
        server.agent = research
        flags = ["--input", "text", "--target", "queue", "--jobs", 1, "--agent", server.url]
        result = aitai.json("train", tickets, *flags, "--out", "out", *sets(settings))
    score = result["candidates"][1]["validation"]
    assert f"to {score:.2f}. It cost" in server.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("wins", "losses", "clear"),
    [(0, 0, False), (5, 0, False), (6, 0, True), (60, 40, False), (61, 39, True), (0, 9, False)],
)
def test_a_win_is_clear_only_beyond_luck(wins, losses, clear):
    new, old = [1] * wins + [0] * losses + [1] * 50, [0] * wins + [1] * losses + [1] * 50
    assert beats(new, old) is clear
