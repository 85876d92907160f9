"""`aitai train` from end to end, on tiny real models."""

import json
import shutil

import pytest

import aitai_table
from aitai import list_plugins
from aitai_table.fit.classifier import Classifier
from support import guides
from support.chat_server import ChatServer, research
from support.cli import sets
from table.work import (
    COLUMNS,
    LABELS,
    call,
    copy_the_job,
    hidden,
    snippet,
    tickets,
    train,
    write_csv,
)

NO_PROGRAMS = list_plugins("policy_trainer")["command"].unavailable()


def test_a_dry_run_says_how_the_table_was_read_and_writes_nothing(aitai, ticket_file, tmp_path):
    done = aitai("train", ticket_file, *COLUMNS, "--dry-run", "--json")
    facts = json.loads(done.stdout)
    assert (facts["rows"], facts["labels"]) == (201, sorted(LABELS.values()))
    assert facts["split"] == {"train": 130, "validation": 30, "hidden": 40}
    assert facts["rows_seen"] == 160 and facts["expected_seconds"] > 0
    assert "Skipped 1 row" in done.stderr and "Dropped 1 repeat" in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_labels_that_look_like_typos_stay_apart_with_a_warning(tmp_path):
    labels = ["spam", "spam", "spam", "Spam.", "NA", "NA", "NULL", "NULL"]
    data = write_csv(tmp_path / "t.csv", [("text", "queue"), *enumerate(labels)])
    done = call("train", data, *COLUMNS, "--dry-run")
    assert "'Spam.' and 'spam' count as two labels" in done.stdout
    assert "only one row: 'Spam.'. " in done.stdout and "missing values: 'NULL'. " in done.stdout
    assert "training needs at least 10" in done.stderr


def test_the_page_on_tables_shows_what_its_command_prints(tmp_path, monkeypatch):
    [table], [session] = (
        guides.blocks("docs/your-task.md", each, "How a table is read")
        for each in ("csv", "console")
    )
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tickets.csv").write_text(table)
    [(_, *words)] = guides.commands("docs/your-task.md", "How a table is read")
    assert call(*words).output == session.partition("\n")[2]


def test_the_commands_of_the_guide_run(ticket_file, tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("tickets.csv", "new.csv"):
        shutil.copy(ticket_file, name)
    write_csv(tmp_path / "test.csv", [("text", "queue"), *tickets(20, seed=1)])
    sections = "Train a model", "Use the model without aitai"
    for _, *words in guides.commands("docs/your-task.md", *sections):
        printed = call(*words, *["--model", tiny_model, "--steps", 3] * (words[0] == "train"))
        if "--test" in words:
            assert "on 20 test rows" in printed.stdout and "TF-IDF" in printed.stdout
    [program] = guides.blocks("docs/your-task.md", "python")
    exec(program)
    assert (tmp_path / "merged" / "README.md").exists()


def test_a_classifier_learns_labels_that_start_alike_from_all_but_the_test_rows(classifier):
    result, rows = json.loads((classifier / "result.json").read_text()), hidden(classifier)
    assert result["test"]["score"] == sum(row["after"] == row["target"] for row in rows) / 40 > 0.9
    assert {row["after"] for row in rows} == set(LABELS.values())
    assert (result["rows_seen"], len(result["candidates"])) == (160, 1)
    common, untrained, lexical = (each["score"] for each in result["baselines"])
    assert common < 0.4 and untrained < 0.7 and lexical == 1
    assert not {".unfinished", "checkpoint.pt"} & {each.name for each in classifier.iterdir()}
    assert list(map(snippet(classifier), (row["input"] for row in rows))) == [
        row["after"] for row in rows
    ]


def test_free_text_is_learned_from_several_columns(writer):
    rows, predict = hidden(writer), snippet(writer)
    assert sum(row["before"] != row["target"] == row["after"] for row in rows) > 0.8 * len(rows)
    assert predict("3 3 3 3 3", "app") == "the app"


def test_another_trainings_remains_are_moved_aside(ticket_file, classifier, tiny_model, tmp_path):
    out = shutil.copytree(classifier, tmp_path / "out")
    flags = *COLUMNS, "--model", tiny_model, "--out", out
    assert "is not an empty folder" in call("train", ticket_file, *flags, code=2).stderr
    (out / ".unfinished").write_text("another")
    call("train", ticket_file, *flags, "--steps", 2)
    [kept] = out.glob("earlier/*/head.safetensors")
    assert kept.read_bytes() == (classifier / kept.name).read_bytes()


def test_an_agents_job_starts_from_the_built_in_one_and_can_win(
    ticket_file, tiny_model, tmp_path, monkeypatch
):
    # The built-in model is never right, so that any other is better.
    monkeypatch.setattr(Classifier, "predict", lambda _, texts: [("", 0.5)] * len(texts))
    with ChatServer() as server:
        server.agent = copy_the_job
        more = "--agent", server.url, "--jobs", 1, "--steps", 6, "--set", "sandbox.name=landlock"
        result = train(ticket_file, out := tmp_path / "out", tiny_model, *more)
    assert "built-in training scores 0.000" in server.requests[0]["messages"][1]["content"]
    assert result["chosen"] == "agent-1" and not (out / "head.safetensors").exists()
    assert (out / "candidates/built-in/head.safetensors").exists()
    said = aitai_table.load_model(out).predict(row["input"] for row in hidden(out))
    assert [each.prediction for each in said] == [row["after"] for row in hidden(out)]


@pytest.mark.skipif(NO_PROGRAMS is not None, reason=str(NO_PROGRAMS))
def test_a_program_can_be_the_agent(aitai, ticket_file):
    """It copies the built-in job out of its brief."""
    copy = "sed -n '/^```{}$/,/^```$/p' TASK.md | tac | sed '1d;/^```/,$d' | tac > job/{}"
    program = f"{copy.format('toml', 'job.toml')}; {copy.format('python', 'taskset.py')}"
    settings = sets({"backend.name": "instant", "sandbox.name": "landlock"})
    agent = "--agent", f"command:{program}; echo 0.25 > cost_usd", "--jobs", 1
    result = aitai.json("train", ticket_file, *COLUMNS, *agent, *settings)
    built_in, own = result["candidates"]
    assert (own["author"], own["status"], result["spent_usd"]) == ("agent", "ok", 0.25), own
    assert own["validation"] == built_in["validation"]


def test_an_agent_that_is_named_writes_two_jobs_and_experiments_on_the_validation_rows(
    aitai, ticket_file, tmp_path
):
    settings = {"backend.name": "instant", "sandbox.name": "landlock", "episode.experiments": 2}
    [command] = guides.commands("docs/your-task.md", "Let an agent try to do better")
    shutil.copy(ticket_file, tmp_path)
    with ChatServer() as server:
        server.agent = research
        words = [each.replace("http://localhost:8000/v1", server.url) for each in command[1:]]
        result = aitai.json(*words, *sets(settings))
    assert [each["status"] for each in result["candidates"]] == ["ok"] * 3
    score = result["candidates"][1]["validation"]
    assert f"to {score:.2f}. It cost" in server.requests[-1]["messages"][-1]["content"]
