"""`aitai train` from end to end, on tiny real models."""

import itertools
import json
import queue
import shutil

import pytest
from safetensors.torch import load_file

import aitai_table
from aitai import AitaiError, JobError
from aitai_local.fit import loop
from aitai_local.fit.classifier import Classifier
from aitai_local.fit.learner import Check
from aitai_table import display
from aitai_table.plan import make_plan
from aitai_table.reading.columns import Columns
from aitai_table.reading.read import read_table
from aitai_table.saved import Saved
from aitai_table.split import split
from aitai_table.task import TableFamily
from aitai_table.training import Training
from aitai_table.wording import choose_wording
from support import guides, plugins
from support.chat_server import ChatServer, completion, research
from support.cli import sets
from support.steered import Steered
from table.work import LABELS, call, hidden, snippet, tickets, train, write_csv

COLUMNS = "--input", "text", "--target", "queue"


def test_a_dry_run_says_how_the_table_was_read_and_writes_nothing(aitai, ticket_file, tmp_path):
    done = aitai("train", ticket_file, *COLUMNS, "--dry-run", "--json")
    facts = json.loads(done.stdout)
    assert (facts["rows"], facts["labels"]) == (201, sorted(LABELS.values()))
    assert facts["split"] == {"train": 130, "validation": 30, "hidden": 40}
    assert facts["rows_seen"] == 160 and facts["expected_seconds"] > 0
    assert "Skipped 1 row" in done.stderr and "Dropped 1 repeat" in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_labels_that_look_like_slips_stay_apart_with_a_warning(tmp_path):
    labels = ["spam", "spam", "spam", "Spam.", "NA", "NA", "NULL", "NULL"]
    data = write_csv(tmp_path / "t.csv", [("text", "queue"), *enumerate(labels)])
    done = call("train", data, *COLUMNS, "--dry-run")
    assert "'Spam.' and 'spam' count as two labels" in done.stdout
    assert "only one row: 'Spam.'. " in done.stdout and "missing values: 'NULL'. " in done.stdout
    assert "training needs at least 10" in done.stderr


def test_the_page_on_tables_shows_what_its_command_prints(tmp_path, monkeypatch):
    [table], [session] = (guides.blocks("docs/tables.md", each) for each in ("csv", "console"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tickets.csv").write_text(table)
    [(_, *words)] = guides.commands("docs/tables.md")
    assert call(*words).output == session.partition("\n")[2]


def test_the_commands_of_the_guide_run(ticket_file, tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("tickets.csv", "new.csv"):
        shutil.copy(ticket_file, name)
    write_csv(tmp_path / "test.csv", [("text", "queue"), *tickets(20, seed=1)])
    commands = [each[1:] for each in guides.commands("docs/train.md") if each[0] == "aitai"]
    for words in (each for each in commands if "--agent" not in each):
        printed = call(*words, *["--model", tiny_model, "--steps", 3] * (words[0] == "train"))
        if "--test" in words:
            assert "on 20 test rows" in printed.stdout and "TF-IDF" in printed.stdout
    [program] = guides.blocks("docs/train.md", "python")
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


def test_a_model_of_another_architecture_writes_its_labels(ticket_file, tiny_models, tmp_path):
    train(ticket_file, tmp_path / "out", tiny_models["gpt2"], "--steps", 3)
    [said] = aitai_table.load_model(tmp_path / "out").predict(["my bill"])
    assert said.prediction == snippet(tmp_path / "out")("my bill") in LABELS.values()


@pytest.mark.parametrize("step", [20, 45], ids=["in the search", "in the finish"])
def test_a_stopped_training_keeps_a_model_and_the_same_command_ends_it_the_same(
    ticket_file, classifier, tiny_model, tmp_path, monkeypatch, step
):
    def stop(_, now):
        if now.number == step:
            raise KeyboardInterrupt

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    command = "train", ticket_file, *COLUMNS, "--model", tiny_model
    with monkeypatch.context() as patch:
        patch.setattr(display.Progress, "step", stop)
        assert "holds the best model so far" in call(*command, code=1).stderr
    [out] = (tmp_path / "runs/tables").iterdir()
    assert call("predict", out, stdin="the app app\n").stdout.startswith("CRD\t")

    assert f"Going on from step {step}." in call(*command).stderr
    for name in ("head.safetensors", "adapter/adapter_model.safetensors"):
        ours, theirs = load_file(out / name), load_file(classifier / name)
        assert all(ours[key].allclose(theirs[key], atol=1e-3) for key in theirs)


def test_another_trainings_remains_are_moved_aside(ticket_file, classifier, tiny_model, tmp_path):
    out = shutil.copytree(classifier, tmp_path / "out")
    flags = *COLUMNS, "--model", tiny_model, "--out", out
    assert "is not an empty folder" in call("train", ticket_file, *flags, code=2).stderr
    (out / ".unfinished").write_text("another")
    call("train", ticket_file, *flags, "--steps", 2)
    [kept] = out.glob("earlier/*/head.safetensors")
    assert kept.read_bytes() == (classifier / kept.name).read_bytes()


def test_training_stops_when_it_gets_worse_and_goes_back_to_the_best(
    ticket_file, tiny_model, tmp_path, monkeypatch
):
    losses, heads, batches = iter([3, 1, 2, 2]), [], []
    accumulate = Classifier.accumulate

    def check(self, examples):
        heads.append(self.head.weight.clone())
        return Check(0.5, [next(losses)] * len(examples))

    def note(self, examples, rng):
        batches.append((self.head.weight.clone(), set(examples)))
        return accumulate(self, examples, rng)

    monkeypatch.setattr(Classifier, "check", check)
    monkeypatch.setattr(Classifier, "accumulate", note)
    train(ticket_file, tmp_path / "out", tiny_model, "--steps", 60)
    assert len(batches) == 30 + 5 and batches[30][0].equal(heads[1])
    searched, finished = (set().union(*(b for _, b in x)) for x in (batches[:30], batches[30:]))
    assert (len(searched), len(finished - searched)) == (130, 30)
    assert not {row["input"] for row in hidden(tmp_path / "out")} & {t for t, _ in finished}


def test_the_clock_ends_training_within_the_budget(ticket_file, tiny_model, tmp_path, monkeypatch):
    clock, accumulate = [0], Classifier.accumulate

    def slowly(*arguments):
        clock[0] += 10
        return accumulate(*arguments)

    monkeypatch.setattr(Classifier, "accumulate", slowly)
    monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    train(ticket_file, tmp_path / "out", tiny_model, "--minutes", 5, "--steps", 1000)
    assert 200 <= clock[0] <= 310


def test_progress_is_repeated_while_nothing_else_is_said(monkeypatch):
    said = queue.SimpleQueue()
    monkeypatch.setattr(display, "QUIET_SECONDS", 0.01)
    monkeypatch.setattr(display.cli, "echo", lambda text, err: said.put(text))
    with display.Progress() as progress:
        progress.stage("Testing.")
        assert "Testing." in [said.get(timeout=60) for _ in range(9)][-1]


def test_an_agents_job_starts_from_the_built_in_one_and_can_win(
    ticket_file, tiny_model, tmp_path, monkeypatch
):
    def copy_the_job(request):
        brief = request["messages"][1]["content"]
        job, taskset = (brief.split(f"```{x}\n")[1].split("```")[0] for x in ("toml", "python"))
        files = {"job.toml": job, "taskset.py": taskset}
        writes = (("write_file", json.dumps({"path": k, "content": v})) for k, v in files.items())
        return completion(*writes, ("submit", "{}"))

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


def test_an_agent_that_is_named_writes_two_jobs_and_experiments_on_the_validation_rows(
    aitai, ticket_file, tmp_path
):
    settings = {"backend.name": "instant", "sandbox.name": "landlock", "episode.experiments": 2}
    [command] = [each for each in guides.commands("docs/train.md") if "--agent" in each]
    shutil.copy(ticket_file, tmp_path)
    with ChatServer() as server:
        server.agent = research
        words = [each.replace("http://localhost:8000/v1", server.url) for each in command[1:]]
        result = aitai.json(*words, *sets(settings))
    assert [each["status"] for each in result["candidates"]] == ["ok"] * 3
    score = result["candidates"][1]["validation"]
    assert f"to {score:.2f}. It cost" in server.requests[-1]["messages"][-1]["content"]


class Scripted(plugins.InstantBackend):
    """Each job's model is right on a given share of any prompts. None makes the job fail."""

    def __init__(self, shares):
        self.shares, self.delay, self.asked = shares, 0, []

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


def run_jobs(data, out, shares):
    backend, table = Scripted(shares), read_table(data, Columns(("text",), "queue"))
    parts, wording = split(table.rows, 0), choose_wording(table)
    family = TableFamily(parts, wording, ".", make_plan(parts, wording, ".", 1, 12, False), 12)
    saved = Saved(base=".", columns=table.columns, characters=500, wording=wording)
    work = Training(family, saved, Steered(backend=backend).setup(), len(shares) - 1)
    return work.run(out, display.Progress()), backend.asked, family


def test_the_best_on_validation_is_the_only_job_to_meet_the_hidden_rows(ticket_file, tmp_path):
    shares = {"built-in": 0.5, "agent-1": None, "agent-2": 1}
    result, asked, family = run_jobs(ticket_file, tmp_path / "out", shares)
    assert [each.status for each in result.candidates] == ["ok", "job_failed", "ok"]
    assert (result.chosen, result.scores.test.score) == ("agent-2", 1)
    prompts = {family.wording.prompt(row.input) for row in family.split.hidden}
    assert [name for name, some in asked if some & prompts] == [None, "agent-2"]


def test_it_is_an_error_when_no_job_gives_a_model(ticket_file, tmp_path):
    with pytest.raises(AitaiError, match=r"No job gave a model.*It crashed"):
        run_jobs(ticket_file, tmp_path / "out", {"built-in": None})
