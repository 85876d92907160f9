"""The `tinker` trainer against SkyRL, an independent server of Tinker's API."""

import asyncio
import contextlib
import math
import os
import signal
from types import SimpleNamespace

import pytest

from aitai import InfraError, Message, Trajectory, TurnRequest, create_plugin
from real.skyrl.agent import RENDERER, make_agent
from real.skyrl.relay import Relay
from real.skyrl.server import SITE, skyrl
from support.cli import sets
from support.plugins import QUICK
from tinkering.agent import PRICES


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_agent(tmp_path_factory.mktemp("agent"))


@pytest.fixture(scope="module")
def upstream(model, tmp_path_factory):
    with skyrl(model, tmp_path_factory.mktemp("skyrl")) as url:
        yield url


@pytest.fixture
def relay(upstream, aitai, monkeypatch):
    aitai.env["PYTHONPATH"] += os.pathsep + str(SITE / "client")
    with Relay(upstream) as started:
        monkeypatch.setenv("TINKER_BASE_URL", started.url)
        monkeypatch.setenv("TINKER_API_KEY", "tml-key-for-tests")
        yield started


@pytest.fixture
def flags(model):
    policy = {"name": "tinker", "model": model, "renderer": RENDERER, "lr": 0.003}
    policy |= {f"prices.{kind}": price for kind, price in PRICES.items()}
    run = {"group_size": 6, "budget_usd": 20, "episode.max_turns": 1, "episode.max_tokens": 8}
    run |= {"tasks.train": ["ready"], "tasks.held_out": []}
    return sets(QUICK | run | {f"policy.{key}": value for key, value in policy.items()})


@contextlib.asynccontextmanager
async def opened(model):
    options = {"model": model, "renderer": RENDERER, "prices": PRICES}
    policy = create_plugin("policy_trainer", "tinker", **options)
    ledger = SimpleNamespace(charge=lambda *_: None)
    try:
        await policy.open(SimpleNamespace(run="check", seed=0, ledger=ledger))
        yield policy
    finally:
        await policy.close()


def request(seed):
    fields = {"episode": "e", "task": None, "tools": (), "earlier": (), "max_tokens": 2}
    return TurnRequest(messages=(Message("user", "Go."),), seed=seed, **fields)


async def chance_of_submit(model, checkpoint):
    """By the server's own log-probability."""
    async with opened(model) as policy:
        await policy.load(checkpoint)
        for seed in range(30):
            turn = await policy.sample(request(seed))
            if [call.name for call in turn.message.tool_calls] == ["submit"]:
                return math.exp(turn.logprobs[0])
    return 0


def test_a_run_killed_between_its_two_steps_ends_as_one_left_alone(
    aitai, relay, model, flags, tmp_path, record_property
):
    def kill_at_the_second_step(route):
        if route == "asample" and "optim_step" in relay.routes:
            process.kill()

    relay.before = kill_at_the_second_step
    with aitai.start("run", "--out", "killed", *flags) as process:
        errors = process.communicate()[1]
    assert process.returncode == -signal.SIGKILL, errors
    assert len(aitai.json("status", "killed")["steps"]) == 1

    relay.before = lambda route: None
    aitai("run", "--out", "killed", "--resume")
    assert (relay.routes.count("load_weights"), relay.routes.count("optim_step")) == (1, 2)
    aitai("run", "--out", "whole", *flags)
    killed, whole = (aitai.json("status", run) for run in ("killed", "whole"))
    assert killed["state"] == "finished"
    assert [each["reward"] for each in killed["steps"]] == [x["reward"] for x in whole["steps"]]

    places = ["killed/checkpoints/0000", "killed/checkpoints/0002", "whole/checkpoints/0002"]
    chances = [asyncio.run(chance_of_submit(model, tmp_path / each)) for each in places]
    before, after, undisturbed = chances
    record_property("chance_of_submit", chances)
    assert after > before + 0.02
    assert after == pytest.approx(undisturbed, abs=1e-4)


def test_the_trainer_gives_fresh_samples_the_samplers_probabilities(relay, model):
    async def step():
        async with opened(model) as policy:
            turns = [await policy.sample(request(seed)) for seed in range(2)]
            return await policy.update([*map(Trajectory, "ab", zip(turns), (1.0, -1.0))])

    update = asyncio.run(step())
    assert update.applied and update.importance_ratio == pytest.approx(1, abs=1e-3)


def test_imitating_a_sample_starts_at_its_own_cross_entropy_and_lowers_that(relay, model):
    async def teach():
        async with opened(model) as policy:
            turn = await policy.sample(request(0))
            losses = [await policy.imitate([turn], 100) for _ in range(2)]
            return -sum(turn.logprobs) / turn.length, losses

    sampled, (before, after) = asyncio.run(teach())
    assert before == pytest.approx(sampled, abs=1e-3) and after < before


def test_without_the_relay_the_older_protocol_is_named(relay, upstream, model, monkeypatch):
    async def sample():
        async with opened(model) as policy:
            await policy.sample(request(0))

    monkeypatch.setenv("TINKER_BASE_URL", upstream)
    with pytest.raises(InfraError, match="another version of the protocol"):
        asyncio.run(sample())
