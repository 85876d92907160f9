import asyncio
import functools
import json
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
import structlog

import aitai
from support import guides, plugins

SMALL = plugins.QUICK | {"tasks.held_out": []}


@pytest.fixture(autouse=True)
def own_logging():
    before = structlog.get_config(), structlog.is_configured()
    structlog.reset_defaults()
    yield
    structlog.configure(**before[0]) if before[1] else structlog.reset_defaults()


def test_the_guide_runs_inside_an_event_loop(tmp_path, monkeypatch, capsys):
    """As a notebook runs it, with the simulated plugins in place of the embedded ones."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(guides.ROOT / "tests/support/site")
    (tmp_path / "run.toml").write_text(
        "".join(f"{key} = {json.dumps(value)}\n" for key, value in SMALL.items())
    )
    triage = aitai.create_plugin("task_family", "triage")
    plugins.write_job(tmp_path / "my-job", triage.reference_job(triage.task(0, "small")))
    simulated = {"backend": {"name": "instant"}, "sandbox.name": "landlock"}
    for name in "run_job", "validate_job":
        monkeypatch.setattr(
            aitai, name, functools.partial(getattr(aitai, name), settings=simulated)
        )

    async def cell():
        exec("".join(guides.blocks("docs/plugins.md", "python", "Call aitai from Python")), {})

    asyncio.run(cell())
    first, second, third = capsys.readouterr().out.splitlines()
    assert first.startswith("finished 0.") and second.startswith("step 2 gain 0.")
    assert third.startswith("ok ") and (tmp_path / "trained/adapter/adapter_config.json").exists()
    assert "starting" in (tmp_path / "runs/first/log.jsonl").read_text()


def test_an_interrupt_closes_the_plugins_before_it_is_raised(tmp_path):
    backend = plugins.InstantBackend()

    async def train(request):
        backend.train = lambda _: asyncio.sleep(600)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        await asyncio.sleep(600)

    class Stuck:
        @aitai.hookimpl
        def aitai_gpu_backends(self):
            return [aitai.Plugin("stuck", "", lambda _: backend)]

    backend.train = train
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            settings = SMALL | {"backend.name": "stuck", "seed": np.int64(3)}
            aitai.train_agent(out=tmp_path / "run", settings=settings, plugins=[plugins, Stuck()])
    finally:
        signal.signal(signal.SIGINT, previous)
    assert backend.closed and aitai.read_status(tmp_path / "run").state == "stopped"


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: aitai.train_agent(settings={"stepz": 1}), "Did you mean steps"),
        (lambda: aitai.train_agent(settings={"steps": "2"}), "must be a whole number"),
        (lambda: aitai.train_agent(settings={"budget_usd": None}), "budget_usd is None"),
        (lambda: aitai.train_agent(resume=True), "needs the run's folder"),
        (lambda: aitai.run_job("absent", "triage", out="x"), "no folder absent"),
        (lambda: aitai.create_plugin("backend", "local"), "gpu_backend"),
    ],
)
def test_a_wrong_call_is_a_config_error(call, cause):
    with pytest.raises(aitai.ConfigError, match=cause):
        call()


def test_importing_aitai_loads_no_heavy_library():
    code = "import sys, aitai; print(*{'httpx', 'numpy', 'openpyxl', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
