import os
import tempfile

import hypothesis
import pytest

# Set before any library reads them. No test may reach a Docker socket or a tracker.
os.environ |= {
    "AITAI_HIDDEN_SEED": "hidden seed of the tests",
    "DOCKER_HOST": f"unix://{tempfile.gettempdir()}/aitai-tests-{os.getpid()}-absent.sock",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "TINKER_TELEMETRY": "0",
}
# With a key, every command would ask Runpod for pods that were left behind.
if os.environ.get("AITAI_LIVE") != "1":
    os.environ.pop("RUNPOD_API_KEY", None)
# The tiny models gain nothing from threads, and lose much to them on a busy machine.
os.environ.setdefault("OMP_NUM_THREADS", "1")

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """With AITAI_TEST_EVERYTHING set, as in CI, only what CI cannot install excuses a skip."""
    report = yield
    excused = any(map(item.get_closest_marker, ["live", "hardware"]))
    if report.skipped and not excused and os.environ.get("AITAI_TEST_EVERYTHING"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    """Folders of random models: llama, qwen3, gpt2 and 16-bit of two layers, and deep of six."""
    from support import tiny

    return tiny.make_models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def tiny_model(tiny_models):
    return tiny_models["llama"]


@pytest.fixture(scope="session")
def sandbox():
    import asyncio

    from aitai import choose_sandbox

    return asyncio.run(choose_sandbox("landlock"))


@pytest.fixture
def aitai(tmp_path):
    """Runs the real command line in `tmp_path`, with the plugins of support/plugins.py."""
    from support.cli import Cli

    return Cli(tmp_path)


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr("aitai.job.retry.FIRST_WAIT_SECONDS", 0)
