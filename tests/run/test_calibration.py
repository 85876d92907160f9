"""`aitai calibrate`, and the dry run that plans by it."""

import json
import tomllib

import pytest

import aitai
from support import plugins
from support.cli import call, sets
from support.guides import ROOT
from support.steered import CHOSEN, Steered

MODELS = {"learner": (0, 9), "dunce": (0, 0), "expert": (12, 12), "idler": (6, 7), "broken": None}
"""How many of the 12 hidden items each knows, before and after training."""
SETTINGS = plugins.QUICK | CHOSEN | {"tasks.models": ["learner", "dunce"], "budget_usd": 99}


class Rented(plugins.InstantBackend):
    def quote(self, workload):
        seconds = workload.episodes * (workload.usual_job_seconds or 1)
        return aitai.Quote(expected_usd=seconds / 600, episode_usd=1, expected_seconds=seconds / 2)

    async def preflight(self, workload):
        return []

    async def train(self, request):
        if not MODELS[request.job.spec.model]:
            raise aitai.JobError("It broke.")
        seconds = 300 if request.job.spec.model == "learner" else 60
        self.context.ledger.charge("gpu_seconds", seconds, seconds / 600, request.episode)
        return await super().train(request)

    async def generate(self, request):
        known = MODELS[request.model][bool(request.adapter)]
        return [p.split()[-1] if i < known else "" for i, p in enumerate(plugins.prompts(request))]


@pytest.fixture
def rented(tmp_path, monkeypatch):
    Steered(backend=Rented()).install(monkeypatch, tmp_path)
    monkeypatch.chdir(tmp_path)


def test_each_family_and_model_gets_its_scores_cost_and_verdict(rented):
    flags = sets(SETTINGS | {"tasks.models": list(MODELS), "tasks.held_out": []})
    lines = call("calibrate", *flags, code=1).stdout.splitlines()
    rows = {line.split()[1]: line.split() for line in lines[1:6]}
    verdicts = ["learns", "at the floor", "at the ceiling", "no clear gain", "failed"]
    assert [" ".join(rows[model][7:]) for model in MODELS] == verdicts
    family, _, base, gain, noise, minutes, usd, _ = rows["learner"]
    assert (family, base, gain, minutes, usd) == ("echo", "0.00", "+0.75", "5.0", "0.50")
    assert 0.2 < float(noise) < 0.35
    assert lines[6:8] == ["echo on broken: It broke.", "Room to learn: echo."]


def test_a_dry_run_plans_by_the_measured_jobs_of_its_own_families(rented):
    def plan(changes, code=0):
        flags = sets(SETTINGS | changes)
        return call("run", "--dry-run", "--json", "--calibration", "measured", *flags, code=code)

    assert "missing or damaged" in plan({}, code=2).stderr
    call("calibrate", "--out", "measured", *sets(SETTINGS))
    found = json.loads(plan({}).stdout)
    assert found["expected_seconds"] == found["episodes"] * 180 / 2
    assert found["expected_usd"] == pytest.approx(found["episodes"] * 0.3)
    assert found["no_room_to_learn"] == []
    assert "no job of lookup" in plan({"tasks.train": ["lookup"]}, code=2).stderr
    assert "on steered, and the run" in plan({"backend.name": "instant"}, code=2).stderr


def test_it_works_on_the_local_backend(rented, tiny_model, tmp_path):
    flags = sets(plugins.QUICK | {"backend.name": "local", "tasks.held_out": []})
    flags += sets({"tasks.models": [tiny_model]})
    [job] = json.loads(call("calibrate", "--out", "measured", "--json", *flags).stdout)["jobs"]
    assert job["verdict"] == "at the floor" and job["seconds"] > job["usd"] == 0
    assert (tmp_path / "measured/job00/adapter/adapter_model.safetensors").exists()
    shown = call("run", "--dry-run", "--calibration", "measured", *flags).stdout
    assert "Duration: about" in shown and "no room to learn in: echo" in shown


def test_the_example_measures_the_full_runs_families_within_its_budget():
    ours, runs = (
        tomllib.loads((ROOT / f"examples/{name}.toml").read_text("utf-8"))
        for name in ("calibrate", "reproduce")
    )
    for key in "level", "kinds", "train", "held_out":
        assert ours["tasks"][key] == runs["tasks"][key]
    plan = json.loads(
        call("calibrate", ROOT / "examples/calibrate.toml", "--dry-run", "--json").stdout
    )
    assert 0 < plan["expected_usd"] < plan["least_budget_usd"] <= ours["budget_usd"]
