"""`aitai run` with the agent on Tinker."""

import json
import signal

import pytest
import torch

from aitai import Orchestrator, block_on, load_setup, read_run, train_agent
from aitai_agent import warm_start_agent
from support import plugins
from support.cli import sets
from support.guides import ROOT
from tinkering.agent import bill, newest, settings, thought, xml


def test_a_kill_after_the_optimizer_step_neither_doubles_nor_skips_it(aitai, tinker, tmp_path):
    flags = sets(settings(tinker, "tests/base") | {"budget_usd": 5})
    run = tmp_path / "run"
    tinker.faults["optim_step"] += [None, lambda: process.kill()]
    with aitai.start("run", "--out", run, *flags) as process:
        errors = process.communicate()[1]
    assert process.returncode == -signal.SIGKILL, errors
    [uninterrupted] = tinker.models.values()
    assert (uninterrupted.steps, newest(tinker, run).lora.steps) == (2, 1)
    sampled = tinker.tokens["sample"]

    train_agent(out=run, resume=True, plugins=[plugins])

    final = newest(tinker, run)
    assert final.lora.steps == 2 and torch.equal(final.lora.flat(), uninterrupted.flat())
    assert (tinker.tokens["sample"], final.ttl) == (sampled, 90 * 86400)
    status = aitai.json("status", run)
    assert (status["state"], status["spent_usd"]) == ("finished", pytest.approx(bill(tinker)))
    episodes = aitai.episodes(run)
    assert sorted((each["status"], each["turns"]) for each in episodes) == [
        ("ok", turns) for turns in (1, 1, 2, 2)
    ]


def test_a_research_episode_is_sampled_and_trained_on(tinker, tmp_path):
    research = {"episode.experiments": 2, "episode.max_turns": 3, "steps": 1, "budget_usd": 5}
    chosen = settings(tinker, "tests/base") | research
    job = tinker.author("<tool_response>", 0).replace("=submit", "=run_experiment")
    picks = iter([1, 2])

    def author(prompt, seed):
        if "Experiment 2 took" in prompt:
            return thought(xml("submit", experiment=next(picks)))
        return job.replace("max_steps = 3", "max_steps = 9") if "Experiment 1" in prompt else job

    tinker.author, run = author, tmp_path / "run"
    train_agent(out=run, settings=chosen, plugins=[plugins])
    result = read_run(run)
    assert sorted((e.submitted, e.job.post) for e in result.episodes) == [(1, 0.25), (2, 0.75)]
    assert result.updates == newest(tinker, run).lora.steps == 1


def test_a_run_and_an_evaluation_begin_from_a_warm_start(tinker, tmp_path):
    chosen, start = settings(tinker, "tests/base") | {"budget_usd": 5}, tmp_path / "start"
    agent = {key: value for key, value in chosen.items() if key.startswith("policy.")}
    agent |= {"policy.lr": 0.01, "steps": 2, "sandbox.name": "landlock"}
    setup = load_setup(
        ROOT / "examples/warm-start-tinker.toml",
        agent | {"backend.name": "instant"},
        plugins=[plugins],
    )
    assert len(block_on(warm_start_agent(setup, start))) == 2
    [taught] = tinker.kept("weights").values()
    assert taught.lora.steps == 2 and tinker.tokens.keys() == {"train"}

    run, begun = tmp_path / "run", chosen | {"steps": 1, "policy.adapter": str(start)}
    train_agent(out=run, settings=begun, plugins=[plugins])
    first = tinker.saved[json.loads((run / "checkpoints/0000/tinker.json").read_text())["state"]]
    assert torch.equal(first.lora.flat(), taught.lora.flat()) and first.lora.steps == 0
    assert load_setup(None, agent, agent=start).settings["policy.adapter"] == str(start)


def test_the_budget_of_the_example_warm_start_covers_its_worst_case():
    setup = load_setup(ROOT / "examples/warm-start-tinker.toml")
    # A round has up to seven demonstrations.
    demonstrations = setup.settings["steps"] * setup.settings["tasks_per_step"] * 7
    work = Orchestrator(setup, [setup.task("arithmetic", 0)], demonstrations)
    assert 0 < work.price.most_usd < setup.settings["budget_usd"] - 1
