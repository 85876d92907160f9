import itertools
import json
import shutil
import time

import pytest

import aitai as library
from support import guides, plugins
from support.chat_server import completion, research
from support.cli import sets

SIMULATED = sets({"backend.name": "instant", "sandbox.name": "landlock"})
ECHO = ["--family", "echo", "--tasks", 2, *SIMULATED]
PRICES = sets({"policy.usd_per_million_input": 2, "policy.usd_per_million_output": 10})


def test_an_endpoint_is_scored_on_the_same_tasks_as_any_other_agent(aitai, server, tmp_path):
    report = aitai.json("eval", server.url, *ECHO, "--out", "one")
    assert report == json.loads((tmp_path / "one" / "eval.json").read_text())
    # Its job has three steps, so the simulated model knows three of twelve answers.
    # Two tasks that agree say little of all others.
    gain = {"mean": 0.25, "low": -0.802, "high": 0.881, "n": 2}
    assert report["gain"] == pytest.approx(gain, abs=1e-3)
    assert report["valid_rate"]["mean"] == 1 > report["valid_rate"]["low"]
    assert report["tasks"][0]["episodes"][0]["tokens"] == 20
    assert (tmp_path / "one/episodes/000-00/job/job.toml").exists()

    other = aitai.json("eval", *ECHO, "--episodes", 2, "--set", "policy.name=scripted")
    assert [t["task_seed"] for t in other["tasks"]] == [t["task_seed"] for t in report["tasks"]]
    assert [len(t["episodes"]) for t in other["tasks"]] == [2, 2]
    assert other["reward"]["n"] == 2
    assert other["gain"]["low"] < other["gain"]["mean"] < other["gain"]["high"]


def test_a_paid_endpoint_gets_no_request_without_a_budget_for_the_worst_case(aitai, server):
    command = ["eval", server.url, *ECHO, *PRICES]
    most = aitai.json(*command, "--dry-run")["most_usd"]
    assert most == pytest.approx(2 * (200_000 * 2 + 16_384 * 10) / 1e6)
    for budget in [], ["--set", "budget_usd=1"]:
        assert "budget_usd=1.13" in aitai(*command, *budget, code=2).stderr
    assert server.requests == []
    spent = aitai.json(*command, "--set", "budget_usd=1.13")["spent_usd"]
    assert spent == pytest.approx(4 * 0.0021)


def test_an_agent_that_writes_nothing_scores_zero_and_an_outage_is_not_scored(
    server, tmp_path, monkeypatch
):
    monkeypatch.setattr("aitai.job.retry.ATTEMPTS", 1)
    server.script, server.agent = [(200, "Down.")], lambda _: completion(content="No.")
    settings = {"backend.name": "instant", "sandbox.name": "landlock", "episode.max_turns": 1}
    options = {"families": ["echo"], "settings": settings, "plugins": [plugins]}
    report = library.evaluate_agent(server.url, tasks=3, out=tmp_path / "a", **options)
    assert (report.infra_failed, report.reward.n, report.reward.mean) == (0, 3, 0)
    server.script = [(200, "Down."), server.agent(None), (200, "Down.")]
    report = library.evaluate_agent(server.url, tasks=2, out=tmp_path / "again", **options)
    assert (report.infra_failed, report.reward.n) == (1, 1)
    server.agent = lambda _: (200, "Down.")
    with pytest.raises(library.AitaiError, match="in a row failed"):
        library.evaluate_agent(server.url, tasks=9, out=tmp_path / "b", **options)


def test_a_stopped_evaluation_goes_on_without_paying_twice(server, tmp_path, monkeypatch):
    monkeypatch.setattr("aitai.job.retry.ATTEMPTS", 1)
    settings = {"backend.name": "instant", "sandbox.name": "landlock", "episode.max_turns": 1}
    options = {"families": ["echo"], "settings": settings, "plugins": [plugins], "out": tmp_path}
    refusal = completion(content="No.")
    calls = itertools.count()

    def two_late_replies(_):
        if next(calls) >= 2:
            return 200, "Down."
        time.sleep(1)
        return refusal

    server.agent = two_late_replies
    with pytest.raises(library.AitaiError, match="in a row failed"):
        library.evaluate_agent(server.url, tasks=9, **options)
    with pytest.raises(library.ConfigError, match="began with another tasks"):
        library.evaluate_agent(server.url, tasks=8, resume=True, **options)
    server.requests.clear()
    server.agent = lambda _: refusal
    report = library.evaluate_agent(server.url, tasks=9, resume=True, **options)
    assert (report.infra_failed, report.reward.n, len(server.requests)) == (0, 9, 7)
    with pytest.raises(library.ConfigError, match="no stopped evaluation"):
        library.evaluate_agent(server.url, tasks=9, resume=True, **options)


def test_a_run_refuses_an_endpoint_before_any_work(aitai, server, tmp_path):
    policy = sets({"policy.name": "endpoint", "policy.url": server.url})
    assert "only samples" in aitai("run", "--out", "run", *policy, code=2).stderr
    assert not (tmp_path / "run").exists() and not server.requests


def test_a_run_lends_its_policy_and_checkpoint_but_not_its_budget_or_sandbox(tmp_path, monkeypatch):
    settings = plugins.QUICK | {"steps": 1, "budget_usd": 9, "seed": 3, "tasks.held_out": []}
    run = library.train_agent(out=tmp_path / "run", settings=settings, plugins=[plugins])
    first = tmp_path / "run/checkpoints/0000"
    assert library.load_setup(agent=first, plugins=[plugins]).checkpoint == first
    lent = library.load_setup(agent=run.folder, plugins=[plugins]).settings
    assert (lent["policy.name"], lent["backend.name"]) == ("scripted", "instant")
    assert (lent.get("budget_usd"), lent["sandbox.name"], lent["seed"]) == (None, "auto", 0)

    loaded = []

    async def load(self, folder):
        loaded.append(folder)

    monkeypatch.setattr(plugins.ScriptedPolicy, "load", load)
    options = {"settings": {"sandbox.name": "landlock"}, "plugins": [plugins]}
    library.evaluate_agent(run.folder, tasks=1, out=tmp_path / "out", **options)
    assert loaded == [run.checkpoint] != [first]


def test_what_is_no_agent_is_refused(aitai):
    assert "is not an agent" in aitai("eval", ".", code=2).stderr


def test_the_guides_commands_run(aitai, server, tiny_model, tmp_path):
    """With a tiny agent and a simulated backend, on a run and an adapter made here."""
    small = {"policy.name": "local", "policy.model": tiny_model, "tasks.models": [tiny_model]}
    quick = plugins.QUICK | small | {"steps": 1, "tasks.held_out": [], "episode.max_retries": 0}
    run = library.train_agent(out=tmp_path / "runs/first", settings=quick, plugins=[plugins])
    shutil.copytree(run.checkpoint, tmp_path / "my-adapter")
    for _, *words in guides.commands("docs/agents.md", "Score an agent"):
        words = [each.replace("http://localhost:8000/v1", server.url) for each in words]
        models = sets({"tasks.models": [tiny_model], "episode.max_turns": 2})
        printed = aitai(*words, "--tasks", 1, *SIMULATED, *models).stdout
        assert "95% intervals" in printed


def test_an_endpoint_does_research(aitai, server):
    server.agent = research
    report = aitai.json("eval", server.url, *ECHO, "--set", "episode.experiments=2")
    [episode] = report["tasks"][0]["episodes"]
    assert (len(episode["series"]), episode["submitted"], episode["job"]["post"]) == (2, 1, 0.25)
    assert "development score from 0.00 to 0.25" in server.requests[-1]["messages"][-1]["content"]
