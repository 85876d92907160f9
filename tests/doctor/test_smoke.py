"""`aitai smoke`, on the real local plugins and on simulated ones that fail to order."""

import functools
import json
import zipfile

import pytest
import structlog
from click.testing import CliRunner

import aitai as api
from support import plugins
from support.cli import command_tree, sets
from support.steered import CHOSEN, Steered

SMALL = ["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"]
AGENT = ["start agent", "sample", "update", "save", "load", "export"]
BEFORE, JOB = ["check keys and cost", "validate job", "start backend"], ["train job", "evaluate"]


def test_the_embedded_plugins_pass_every_stage(aitai, tiny_model, tmp_path):
    tiny = {"policy.model": tiny_model, "tasks.models": [tiny_model], "sandbox.name": "landlock"}
    report = aitai.json("smoke", *sets(tiny))
    names = [each["name"] for each in report["stages"] if each["passed"] and each["seconds"] > 0]
    assert names == [*BEFORE, *AGENT, *JOB, "stop agent", "stop backend"]
    assert (report["passed"], report["spent_usd"], list(tmp_path.iterdir())) == (True, 0, [])


class Rented(plugins.InstantBackend):
    worst = 1.0

    def quote(self, workload):
        assert (workload.episodes, workload.in_flight) == (1, 1)
        return api.Quote(expected_usd=0.1, episode_usd=self.worst)

    async def preflight(self, workload):
        return []

    async def train(self, request):
        self.context.ledger.charge("gpu_seconds", 60, 0.25, request.episode)
        return await super().train(request)

    async def test_shutdown(self):
        pass


class Exporting(plugins.ScriptedPolicy):
    async def export(self, checkpoint, out):
        pass


@pytest.fixture
def steered(tmp_path, monkeypatch, no_backoff):
    steered, load = Steered(Exporting(), Rented()), api.load_setup

    async def sample(request):
        return plugins.turn(text="Hm.")

    def smoke(family="echo"):
        command = command_tree().commands["smoke"]
        flags = sets(CHOSEN | {"tasks.train": [family], "tasks.held_out": [], "budget_usd": 1000})
        result = CliRunner().invoke(command, [*flags, "--json"], catch_exceptions=False)
        return result, json.loads(result.stdout)

    steered.policy.sample, steered.smoke = sample, smoke
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "aitai.cli.smoke.load_setup", functools.partial(load, plugins=steered.plugins)
    )
    yield steered
    structlog.reset_defaults()


def test_each_stage_shows_its_own_cost(steered):
    result, report = steered.smoke()
    costs = {each["name"]: each["usd"] for each in report["stages"] if each["usd"]}
    assert (result.exit_code, costs, report["spent_usd"]) == (0, {"train job": 0.25}, 0.25)
    assert "machine ends itself" in [each["name"] for each in report["stages"]]


@pytest.mark.parametrize("family", ["echo", "lookup"])
def test_each_stage_of_the_reference_job_is_cut_to_two_steps(steered, family):
    async def train(request):
        specs.append(request.job.spec)
        return await real(request)

    specs, real, steered.backend.train = [], steered.backend.train, train
    assert steered.smoke(family)[0].exit_code == 0
    assert {stage.max_steps for stage in (specs[0], specs[0].sft) if stage} <= {0, 2}
    assert bool(specs[0].sft) == (family == "lookup")


def test_every_base_model_is_loaded(steered):
    async def generate(request):
        if request.model == SMALL[1]:
            raise api.InfraError("It is not on the Hub.")
        return await real(request)

    real, steered.backend.generate = steered.backend.generate, generate
    _, report = steered.smoke("lookup")
    assert [each["name"] for each in report["stages"] if not each["passed"]] == [f"load {SMALL[1]}"]


def test_nothing_starts_if_the_worst_case_is_over_three_dollars(steered):
    steered.backend.worst = 3.01
    result, _ = steered.smoke()
    assert "over the cap of $3.00" in result.stderr and not hasattr(steered.backend, "context")


@pytest.mark.parametrize(
    ("plugin", "method", "stage"),
    [
        ("backend", "preflight", "check keys and cost"),
        ("backend", "open", "start backend"),
        ("policy", "open", "start agent"),
        *(("policy", each, each) for each in AGENT[1:]),
        ("backend", "train", "train job"),
        ("backend", "generate", "evaluate"),
        ("backend", "test_shutdown", "machine ends itself"),
        ("backend", "close", "stop backend"),
    ],
)
def test_a_failure_names_its_stage_and_leaves_a_bundle_with_no_key(
    steered, monkeypatch, plugin, method, stage
):
    async def refuse(*_):
        raise api.InfraError("401 for tml-0123456789")

    monkeypatch.setenv("TINKER_API_KEY", "tml-0123456789")
    setattr(getattr(steered, plugin), method, refuse)
    result, report = steered.smoke()
    assert [each["name"] for each in report["stages"] if not each["passed"]] == [stage]
    assert result.exit_code == 1 and f"{stage!r} failed: 401 for <TINKER" in result.stderr
    assert method in ("preflight", "close") or steered.backend.closed
    with zipfile.ZipFile(report["bundle"]) as bundle:
        text = b"".join(map(bundle.read, bundle.namelist())).decode()
    assert "Traceback" in text and "tml-0123456789" not in text + result.output
