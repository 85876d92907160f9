"""The `runpod` backend, against a server of the tests' own."""

import asyncio
import contextlib
import json
import shutil
import subprocess
import sys
import time

import pytest
import structlog
from click.testing import CliRunner

from aitai import AitaiError, ConfigError, Paid, Workload, create_plugin, load_setup
from aitai.testing import check_gpu_backend
from aitai_prime_rl.renters import new_renter
from aitai_runpod import aitai_commands
from pods.cloud import A40, KEY, RTX, digest
from pods.work import context, opened, until
from support.cli import call, sets
from support.guides import ROOT

pytestmark = pytest.mark.anyio
SWITCH = ROOT / "plugins/aitai_runpod/switch.py"
"""The program with which a pod ends itself."""


def backend(cloud, **options):
    table = {"image": cloud.image, "gpus": [A40, RTX], "boot_minutes": 2, **options}
    return create_plugin("gpu_backend", "runpod", **table)


def workload(model, **changes):
    sizes = {"steps": 2, "episodes": 16, "in_flight": 8, "job_seconds": 600} | changes
    return Workload(level="full", models=(model,), max_turns=4, max_tokens=1000, **sizes)


async def refused(chosen, run, message):
    with pytest.raises(AitaiError, match=message) as caught:
        async with opened(chosen, run):
            pass
    assert type(caught.value) in (AitaiError, ConfigError)
    assert KEY not in str(caught.value)


def test_the_backend_keeps_the_contract(cloud, image, model, monkeypatch):
    async def none(*_):
        """The stand-in has no optimizer. `scripts/check-real prime-rl` checks these rules."""
        for each in ():
            yield each

    monkeypatch.setattr("aitai.testing.backend.ignored_fields", none)
    check_gpu_backend(lambda: backend(cloud, max_pods=1), model=model, job_tables=["sft"])
    assert not cloud.alive and cloud.pods[0].request["gpu"]["minCudaVersion"] == "12.8"
    assert image.seen("inference")[0]["download_seconds"] == "300", "The image's own time-out."


async def test_pods_that_never_become_ready_are_ended_and_paid_for(cloud, model, tmp_path):
    cloud.script += ["endless pull", "never listed", "refuses ssh", "ERROR"]
    cloud.script += ["dearer than offered"]
    run, chosen = context(tmp_path, model), backend(cloud, boot_minutes=0.05)
    await refused(chosen, run, "5 machines in a row failed")
    assert (len(cloud.pods), cloud.alive, cloud.most_at_once) == (5, [], 1)
    assert cloud.bill() <= run.ledger.total(None) <= chosen.quote(workload(model)).standing_usd


async def test_a_pod_that_does_not_start_leaves_its_log(cloud, model, tmp_path, monkeypatch):
    monkeypatch.setattr("aitai_runpod.account.LOG_QUIET_SECONDS", 1)
    cloud.script += ["ERROR", "no credit"]
    cloud.logs_stay_open = True
    with structlog.testing.capture_logs() as logs:
        await refused(backend(cloud, boot_minutes=0.2), context(tmp_path, model), "more credit")
    events = {each["event"]: each for each in logs}
    assert "system: create container\n" in events["pod log"]["text"]
    error = events["machine did not start"]["error"]
    assert "state ERROR" in error and error.endswith("trouble: ERROR") and not cloud.alive


async def test_an_image_that_is_not_known_to_exist_is_not_rented(cloud, model, tmp_path):
    run = context(tmp_path, model)
    await refused(backend(cloud, image=f"{cloud.image}0"), run, "missing or private")
    cloud.manifests = None
    await refused(backend(cloud), run, "did not say whether.*503")
    assert cloud.requests == []
    cloud.script += ["no credit"]
    await refused(backend(cloud, image=f"{cloud.image}@{digest('any')}"), run, "more credit")


async def test_a_run_keeps_its_images_digest_though_the_tag_moves(cloud, model, tmp_path):
    asked = []
    cloud.on_create = lambda request: asked.append(request["image"])
    for run in "one", "one", "another":
        cloud.script += ["no credit"]
        await refused(backend(cloud), context(tmp_path / run, model), "more credit")
        cloud.manifests = {"v1": "second build", "old": "first build"}
    builds = ["first build", "first build", "second build"]
    assert asked == [f"{cloud.image}@{digest(each)}" for each in builds]


async def test_a_cap_under_a_price_is_shown_with_both_figures(cloud, model):
    cloud.prices = {A40: 0.59, RTX: 0.89}
    setup = load_setup(ROOT / "examples/reproduce.toml", {"backend.gpus": [A40, RTX]})
    details = {each.name: each.detail async for each in setup.doctor()}
    assert details[A40] == "It costs $0.601 an hour with its disk."
    assert "passed over: it costs $0.901" in details[RTX] and "is 0.75" in details[RTX]
    [problem] = await backend(cloud, max_usd_per_hour=0.6).preflight(workload(model))
    assert "No pod can be rented" in problem and "$0.601" in problem and "is 0.6;" in problem


def test_with_a_key_the_estimate_uses_the_price_of_the_gpu_that_would_be_rented(cloud, monkeypatch):
    def plan():
        example, flags = ROOT / "examples/reproduce.toml", sets({"backend.gpus": [A40, RTX]})
        return json.loads(call("run", example, "--dry-run", "--json", *flags).stdout)

    cloud.prices, cloud.sold_out = {A40: 0.2, RTX: 0.289}, {A40}
    live = plan()
    monkeypatch.delenv("RUNPOD_API_KEY")
    guessed = plan()
    one, other = (each["quotes"]["backend"] for each in (live, guessed))
    assert one["expected_usd"] == pytest.approx(other["expected_usd"] / 2, rel=1e-3)
    assert RTX in one["basis"] and live["least_budget_usd"] == guessed["least_budget_usd"]


def test_any_command_tells_of_the_pods_of_a_dead_run(cloud):
    with new_renter() as dead:
        pass
    with new_renter() as live:
        left, *_ = (cloud.add(f"aitai-run1-{each}-1") for each in (dead, live, "0123abcd"))
        told = call("family", "list").stderr
        assert f"$0.41 an hour for pods that no run is using: {left.name}. End" in told
        cloud.outage = 1
        assert "Runpod" not in call("family", "list").stderr


async def test_a_pod_is_recorded_before_it_is_asked_for_and_gets_no_account_key(
    cloud, model, tmp_path
):
    run, recorded = context(tmp_path, model), []
    cloud.on_create = lambda request: recorded.append(
        request["name"] in (run.folder / "pods.json").read_text() and KEY not in str(request)
    )
    cloud.script += ["no capacity", "no access", "no credit"]
    await refused(backend(cloud, boot_minutes=0.2), run, "more credit")
    assert recorded == [True] * 3
    assert (cloud.pods, run.ledger) == ([], [])


async def test_a_long_want_of_gpus_within_the_ceiling_stops_the_run(cloud, model, tmp_path):
    cloud.script += ["no capacity"] * 1000
    chosen = backend(cloud, boot_minutes=0.005, max_usd_per_hour=0.5)
    await refused(chosen, context(tmp_path, model), r"no longer any.*4090: it costs \$0.701")
    assert cloud.pods == []


@pytest.mark.parametrize("key", ["", "two\nlines", "wrong"])
async def test_a_bad_key_stops_the_run_at_once(cloud, model, tmp_path, monkeypatch, key):
    monkeypatch.setenv("RUNPOD_API_KEY", key)
    await refused(backend(cloud), context(tmp_path, model), "RUNPOD_API_KEY")
    [problem] = await backend(cloud).preflight(workload(model))
    assert "RUNPOD_API_KEY" in problem


async def test_a_create_that_runpod_does_not_understand_is_not_repeated(cloud, model, tmp_path):
    cloud.script += ["changed contract"]
    await refused(backend(cloud), context(tmp_path, model), "update aitai.*unknown field")
    assert [each[0] for each in cloud.requests].count("POST") == 1


async def test_a_rate_limit_is_waited_out_and_leaves_no_pod(cloud, model, tmp_path):
    cloud.script += ["ERROR", "no credit"]
    cloud.on_create = lambda _: cloud.pods or cloud.rate_limits.append(1)
    cloud.rate_limits.append(1)
    await refused(backend(cloud, boot_minutes=0.5), context(tmp_path, model), "more credit")
    assert [status for *_, status in cloud.requests].count(429) == 2
    assert (len(cloud.pods), cloud.alive) == (1, [])


async def test_a_long_rate_limit_is_reported_and_not_asked_again(cloud, model):
    cloud.rate_limits.append(3600)
    chosen = backend(cloud)
    for _ in range(2):
        [problem] = await chosen.preflight(workload(model))
        assert "rate limit allows no request for another 3" in problem
    assert len(cloud.requests) == 1


@pytest.mark.parametrize(("fault", "cause"), [("no key of its own", "no key"), (None, "403")])
async def test_a_pod_that_could_not_end_itself_is_not_used(cloud, model, tmp_path, fault, cause):
    cloud.script += [fault]
    cloud.pod_keys_may = set()
    chosen = backend(cloud, boot_minutes=1)
    await refused(chosen, context(tmp_path, model), f"could not end itself.*{cause}")
    assert (len(cloud.pods), cloud.alive) == (1, [])


@pytest.mark.parametrize(
    ("rights", "ended_by", "status"),
    [
        ({"graphql read", "graphql end"}, "itself", "RUNNING"),
        ({"rest read", "rest stop"}, None, "EXITED"),
        ({"graphql read", "graphql stop"}, None, "EXITED"),
    ],
)
def test_a_pod_ends_itself_by_the_best_way_that_its_key_allows(cloud, rights, ended_by, status):
    cloud.graphql, cloud.pod_keys_may, pod = True, rights, cloud.add("any")
    env = cloud.environment | {"RUNPOD_API_KEY": f"pod-{pod.id}", "RUNPOD_POD_ID": pod.id}
    for action in ("check", "end"):
        subprocess.run([sys.executable, "-S", SWITCH, action], env=env, check=True)
    assert (pod.ended_by, pod.status) == (ended_by, status)


@pytest.mark.parametrize("may_end", [True, False])
async def test_shutdown_is_seen_to_work_or_the_cause_is_named(cloud, model, tmp_path, may_end):
    cloud.pod_keys_may = {"rest read", *["rest end"] * may_end}
    chosen, run = backend(cloud, boot_minutes=1, idle_minutes=0.08), context(tmp_path, model)
    failure = pytest.raises(AitaiError, match=r"did not end itself.*DELETE /v2/pods/\w+: .*403")
    async with opened(chosen, run):
        with contextlib.nullcontext() if may_end else failure:
            await chosen.test_shutdown()
    assert [pod.ended_by for pod in cloud.pods] == ["itself" if may_end else "account"]
    assert run.ledger.total(None) >= cloud.bill()


async def test_a_first_pod_that_does_not_learn_stops_the_run(cloud, image, model, tmp_path):
    (image.control / "learns nothing").touch()
    cloud.sold_out.add(A40)
    cloud.refuse_ending = 2
    run = context(tmp_path, model)
    await refused(backend(cloud), run, "(?s)failed its self-test.*unchanged")
    assert ([pod.gpu for pod in cloud.pods], cloud.alive) == ([RTX], [])
    assert run.ledger.total(None) >= cloud.bill()


@pytest.mark.parametrize("fault", ["no answer", "times out", "error but made", "listed late"])
async def test_cancelling_in_mid_create_leaves_no_pod(cloud, model, tmp_path, monkeypatch, fault):
    monkeypatch.setattr("aitai_runpod.account.TIMEOUT_SECONDS", 2)
    other, loop = cloud.add("aitai-run2-0123abcd"), asyncio.get_running_loop()
    chosen, run = backend(cloud, gpus=[A40], boot_minutes=1), context(tmp_path, model)
    opening = asyncio.create_task(chosen.open(run))

    def interrupt(_):
        loop.call_soon_threadsafe(opening.cancel)
        time.sleep(0.3)

    cloud.on_create = interrupt
    cloud.script += [fault]
    await asyncio.wait([opening])
    await chosen.close()
    assert (len(cloud.pods), cloud.alive) == (2, [other])
    assert run.ledger.total(None) > 0


async def test_closing_says_so_when_a_pod_will_not_end(cloud, model, tmp_path):
    cloud.add("aitai-run1-0123abcd").status = "EXITED"
    cloud.refuse_ending = 10**6
    cloud.script += ["no credit"]
    with structlog.testing.capture_logs():
        chosen = backend(cloud, boot_minutes=0.005)
        await refused(chosen, context(tmp_path, model), "aitai pods reap --run run1")


async def test_a_pod_that_is_never_contacted_ends_itself(cloud, model, tmp_path):
    cloud.script += ["no answer and never listed", "no credit"]
    cloud.outage = 2
    chosen = backend(cloud, boot_minutes=0.02, idle_minutes=0.02)
    await refused(chosen, context(tmp_path, model), "more credit")
    await until(lambda: not cloud.alive)
    assert [pod.ended_by for pod in cloud.pods] == ["itself"]


async def test_preflight_names_each_problem_and_rents_nothing(cloud, model):
    cloud.balance = 0
    assert await backend(cloud).preflight(workload(model)) == [], "Only GraphQL tells the balance."
    cloud.balance, cloud.graphql = 0.1, True
    chosen = backend(cloud, gpus=["A40"], image=cloud.image.replace(":v1", ":v2"))
    credit, gpu, image = await chosen.preflight(workload(model))
    assert "$0.10" in credit and A40 in gpu and "missing or private" in image
    cloud.balance, cloud.sold_out = 9, {A40}
    [supply] = await backend(cloud, max_usd_per_hour=0.5).preflight(workload(model))
    assert "A40 is out of stock" in supply and "4090 costs $0.701" in supply
    assert cloud.pods == []


def test_a_quote_needs_no_key_and_follows_the_ceiling_and_the_pool(monkeypatch):
    monkeypatch.delenv("RUNPOD_API_KEY", raising=False)

    def quote(in_flight=8, **table):
        chosen = create_plugin("gpu_backend", "runpod", **table)
        assert isinstance(chosen, Paid)
        return chosen.quote(workload("m", in_flight=in_flight))

    assert quote().episode_usd > 0.75 * 600 / 3600
    assert quote(max_usd_per_hour=1.5).episode_usd == pytest.approx(2 * quote().episode_usd)
    assert quote(max_pods=2).standing_usd == quote(in_flight=2).standing_usd < quote().standing_usd


@pytest.mark.parametrize(
    "table", [{"image": 'x", name: "y'}, {"gpus": ['A40"}']}, {"gpus": []}, {"max_pods": 17}]
)
def test_options_that_make_no_sense_are_refused(table):
    with pytest.raises(ConfigError, match=f"backend.{next(iter(table))} must"):
        create_plugin("gpu_backend", "runpod", **table)


def ids(*arguments):
    """Those of the pods that a command of `aitai pods` prints."""
    [pods] = aitai_commands()
    result = CliRunner().invoke(pods, [*arguments, "--json"], catch_exceptions=False)
    return [pod["id"] for pod in json.loads(result.stdout)]


def test_the_commands_see_and_end_only_aitais_pods_on_every_page(cloud):
    theirs = [cloud.add("my-notebook"), cloud.add("aitai-experiments")]
    first, second = cloud.add("aitai-run1-0123abcd"), cloud.add("aitai-run2-0123abcd-12")
    assert ids("list") == [first.id, second.id]
    assert ids("reap") == [], "Their runs may be live on another machine."
    assert ids("reap", "--run", "run2") == [second.id]
    first.status, cloud.refuse_ending = "EXITED", 1
    with pytest.raises(AitaiError, match=first.name):
        ids("reap")
    assert ids("reap") == [first.id]
    assert cloud.alive == theirs


@pytest.mark.parametrize("cleaner", ["reap", "resume"])
async def test_a_runs_pod_is_left_alone_until_the_run_is_dead(
    cloud, model, tmp_path, monkeypatch, cleaner
):
    async def resume_a_copy(name):
        shutil.copytree(tmp_path / "state", tmp_path / name / "state")
        cloud.script += ["no credit"]
        await refused(backend(cloud, boot_minutes=0.2), context(tmp_path / name, model), "credit")

    cloud.script += ["endless pull"]
    script = f"""
import asyncio, pathlib, aitai, pods.work
backend = aitai.create_plugin("gpu_backend", "runpod", image={cloud.image!r}, boot_minutes=1)
asyncio.run(backend.open(pods.work.context(pathlib.Path({str(tmp_path)!r}), "model")))
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT / "tests") as live:
        try:
            await until(lambda: cloud.pods and cloud.pods[0].listings > 1)
            assert ids("reap") == ids("reap", "--run", "run1") == []
            await resume_a_copy("here")
            with monkeypatch.context() as elsewhere:
                elsewhere.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
                await resume_a_copy("elsewhere")
            [pod] = cloud.alive
        finally:
            live.kill()
    if cleaner == "reap":
        assert ids("reap") == [pod.id]
    else:
        await resume_a_copy("later")
    assert (cloud.pods, pod.ended_by) == ([pod], "account")


def test_the_plugin_loads_no_library_until_needed_and_then_leaves_logging_alone(cloud, model):
    cloud.graphql = True
    script = f"""
import asyncio, logging, sys, aitai_runpod
assert not {{"runpod", "asyncssh"}} & set(sys.modules)
from aitai import Workload, create_plugin
backend = create_plugin("gpu_backend", "runpod", image={cloud.image!r}, gpus=[{A40!r}])
assert asyncio.run(backend.preflight({workload(model)!r})) == []
assert "runpod" in sys.modules and not logging.root.handlers
"""
    result = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", script], capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
