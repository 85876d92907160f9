"""The example configs of the paid stacks."""

import os
from pathlib import Path

import pytest

from aitai import load_setup
from aitai_runpod.account import DISK_USD_PER_HOUR

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("name", "paid"),
    [
        ("reproduce", {"policy", "backend"}),
        ("pilot", {"policy", "backend"}),
        ("tinker-local", {"policy"}),
        ("local-runpod", {"backend"}),
    ],
)
def test_a_dry_run_needs_no_key_and_the_budget_covers_the_estimate(aitai, name, paid):
    keys = {"TINKER_API_KEY": "", "RUNPOD_API_KEY": ""}
    plan = aitai.json("run", EXAMPLES / f"{name}.toml", "--dry-run", env=keys)
    assert set(plan["quotes"]) == paid
    assert plan["config"]["budget_usd"] >= max(plan["expected_usd"], plan["least_budget_usd"]) > 0


@pytest.mark.parametrize("name", ["reproduce", "pilot", "local-runpod"])
def test_an_example_can_rent_an_a40_at_the_price_of_october_2026(name):
    settings = load_setup(EXAMPLES / f"{name}.toml").settings
    assert "NVIDIA A40" in settings["backend.gpus"]
    assert settings["backend.max_usd_per_hour"] >= 0.59 + DISK_USD_PER_HOUR


@pytest.mark.live
@pytest.mark.skipif(os.environ.get("AITAI_LIVE") != "1", reason="Set AITAI_LIVE=1 to spend money.")
def test_the_pilot_runs_on_the_live_services(aitai):
    """Needs both keys, and spends up to $5."""
    pilot = EXAMPLES / "pilot.toml"
    aitai("doctor", pilot)
    before = aitai.json("pods", "list")
    with aitai.start("run", pilot, "--out", "run") as process:
        errors = process.communicate()[1]
    assert process.returncode == 0, errors
    assert {pod["id"] for pod in aitai.json("pods", "list")} <= {pod["id"] for pod in before}
    status = aitai.json("status", "run")
    assert status["state"] == "finished" and 0 < status["spent_usd"] <= 5
    # The first pod's self-test has trained a job, even if the untrained agent wrote no valid one.
    statuses = [episode["status"] for episode in aitai.episodes("run")]
    assert len(statuses) == 4 and "infra_failed" not in statuses
