"""`aitai run` with its jobs on Runpod. Only the GPU programs on the pods are stood in for."""

import contextlib
import signal
import time
import zipfile

import pytest

from pods.cloud import A40, KEY, RTX
from support.cli import sets
from support.plugins import QUICK
from tinkering.agent import bill, newest, settings


def on_runpod(cloud):
    options = {"name": "runpod", "image": cloud.image, "gpus": [A40, RTX], "max_pods": 1}
    options |= {"boot_minutes": 1, "idle_minutes": 0.25}
    return {f"backend.{key}": value for key, value in options.items()}


@contextlib.contextmanager
def running(aitai, *arguments):
    """Gives the process, and a way to wait for something to happen while it runs."""

    def until(condition):
        deadline = time.monotonic() + 600
        while not condition():
            assert process.poll() is None, process.stderr.read()
            assert time.monotonic() < deadline, "It did not happen."
            time.sleep(0.05)

    with aitai.start("run", "--out", "run", *arguments) as process:
        try:
            yield process, until
        finally:
            process.kill()


def test_a_run_on_tinker_and_runpod_outlives_every_fault(
    aitai, tinker, cloud, image, model, tmp_path
):
    flags, author = sets(settings(tinker, model) | on_runpod(cloud)), tinker.author
    stall, stalled = image.control / "trainer waits", []

    def stalling_author(prompt, seed):
        """The agent speaks only once the first pod has passed its self-test."""
        if not stalled:
            stalled.append(len(image.seen("trainer")))
            stall.touch()
        return author(prompt, seed)

    def mid_job():
        return stalled and len(image.seen("trainer")) > stalled[-1]

    def audit(state, steps, budget):
        status = aitai.json("status", "run")
        assert (status["state"], len(status["steps"]), cloud.alive) == (state, steps, [])
        assert cloud.bill() + bill(tinker) <= status["spent_usd"] <= budget
        scores = [(e["status"], e["pre"], e["post"]) for e in aitai.episodes("run")]
        assert scores == [("ok", 0, 1)] * 2 * steps
        assert newest(tinker, tmp_path / "run").lora.steps == steps

    # Creates go wrong in every way, then pods die under the first job. The money covers one step.
    tinker.author = stalling_author
    cloud.script += ["no capacity", "no access", "not json", "never listed"]
    cloud.script += ["refuses ssh", "no public address", "no answer", "listed late", "slow pull"]
    least = aitai.json("run", "--dry-run", *flags)["least_budget_usd"]
    with running(aitai, *flags, "--set", f"budget_usd={least + 0.05}") as (process, until):
        for status in ("ERROR", "RUNNING"):
            until(mid_job)
            stalled.append(len(image.seen("trainer")))
            [pod] = cloud.alive
            pod.kill()
            pod.status = status
        stall.unlink()
        errors = process.communicate()[1]
    assert process.returncode == 1 and "raise budget_usd" in errors, errors
    assert not cloud.script and {pod.ended_by for pod in cloud.pods} == {"account"}
    audit("out_of_budget", 1, least + 0.05)

    # The orchestrator is killed in the middle of a job, and its pod ends itself.
    stalled.clear()
    cloud.script += ["error but made"]
    with running(aitai, "--resume", "--set", "budget_usd=9") as (process, until):
        until(mid_job)
        [pod] = cloud.alive
    deadline = time.monotonic() + 120
    while cloud.alive and time.monotonic() < deadline:
        time.sleep(0.1)
    assert pod.ended_by == "itself"

    stall.unlink()
    aitai("run", "--out", "run", "--resume")
    audit("finished", 2, 9)
    stored = b"".join(p.read_bytes() for p in (tmp_path / "run").rglob("*") if p.is_file())
    assert not any(key.encode() in stored for key in (KEY, tinker.environment["TINKER_API_KEY"]))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_pods_and_records_their_cost(aitai, cloud, model, stop):
    cloud.script += ["endless pull"]
    flags = sets(QUICK | on_runpod(cloud) | {"budget_usd": 9, "tasks.models": [model]})
    with running(aitai, *flags) as (process, until):
        until(lambda: cloud.pods)
        process.send_signal(stop)
        process.communicate()
    status = aitai.json("status", "run")
    assert (status["state"], cloud.alive) == ("stopped", [])
    assert status["spent_usd"] >= cloud.bill()


def test_smoke_passes_on_both_services_and_names_the_stage_that_fails(aitai, tinker, cloud, model):
    chosen = settings(tinker, model) | on_runpod(cloud) | {"backend.idle_minutes": 0.1}
    report = aitai.json("smoke", *sets(chosen))
    names = {each["name"] for each in report["stages"]}
    assert {"update", "load", "export", "train job", "evaluate", "machine ends itself"} < names
    assert [pod.ended_by for pod in cloud.pods] == ["itself"]
    assert cloud.bill() + bill(tinker) <= report["spent_usd"] < 3

    cloud.script += ["ERROR", "no credit"]
    tinker.faults["forward_backward"] += ["failed"]
    for stage in "start backend", "update":
        report = aitai.json("smoke", *sets(chosen), code=1)
        assert [each["name"] for each in report["stages"] if not each["passed"]] == [stage]
        assert not cloud.alive
        with zipfile.ZipFile(aitai.cwd / report["bundle"]) as bundle:
            assert (b"trouble: ERROR" in bundle.read("log.jsonl")) == (stage == "start backend")
