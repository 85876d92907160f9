import asyncio
import shutil
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

import aitai
from aitai import AitaiError, ConfigError, Plugin


class Leaky:
    """An executor that claims to confine, and does not."""

    def __init__(self, names):
        self.names, self.start = names, aitai.create_plugin("sandbox_executor", "host").start

    @aitai.hookimpl(tryfirst=True)
    def aitai_sandbox_executors(self):
        return [Plugin(each, "", lambda _: self, priority=1) for each in self.names]


def chosen(name="auto", table=None, leaky=()):
    settings = {"sandbox": {"name": name, **(table or {})}}
    return asyncio.run(aitai.load_setup(None, settings, plugins=[Leaky(leaky)]).sandbox())[0]


@pytest.fixture
def bare_path(tmp_path, monkeypatch):
    """A machine with no engine and no bubblewrap. Gives where bwrap really is."""
    bwrap = shutil.which("bwrap")
    monkeypatch.setenv("PATH", str(tmp_path))
    return bwrap


@pytest.mark.parametrize("name", ["container"], indirect=True)
def test_auto_takes_a_container_where_nothing_else_works_and_says_so(name):
    with capture_logs() as logs:
        assert chosen(leaky=["bubblewrap", "landlock"]) == "container"
    assert logs[-1]["sandbox"] == "container"


@pytest.mark.parametrize("name", ["bubblewrap"], indirect=True)
def test_auto_passes_over_an_engine_with_no_daemon(name, bare_path, tmp_path):
    (tmp_path / "bwrap").symlink_to(bare_path)
    (tmp_path / "docker").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "docker").chmod(0o755)
    assert chosen() == "bubblewrap"
    with pytest.raises(ConfigError, match="No answer came from docker"):
        chosen("container")


def test_auto_passes_over_a_bubblewrap_that_may_not_make_namespaces(landlock, bare_path, tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'uid map: Permission denied' >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    assert chosen() == "landlock"
    with pytest.raises(AitaiError, match="uid map: Permission denied"):
        chosen("bubblewrap")


def test_apparmor_and_a_windows_drive_are_named_with_their_remedies(
    landlock, bare_path, tmp_path, monkeypatch
):
    (tmp_path / "bwrap").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    (tmp_path / "restricted").write_text("1\n")
    monkeypatch.setattr("aitai_sandboxes.bubblewrap.RESTRICTED", tmp_path / "restricted")
    drive = SimpleNamespace(fstype="9p", mountpoint="/")
    monkeypatch.setattr("psutil.disk_partitions", lambda **_: [drive])
    with pytest.raises(AitaiError, match=r"(?s)apparmor_parser.*Linux's own disk"):
        chosen()


def test_auto_stops_when_nothing_confines(bare_path):
    with pytest.raises(AitaiError, match=r"(?s)apt install bubblewrap.*landlock: Check 'reading'"):
        chosen(leaky=["landlock"])


def test_a_named_executor_that_leaks_is_refused():
    with pytest.raises(AitaiError, match="It could read"):
        chosen("mine", leaky=["mine"])


def test_host_runs_when_named_with_a_warning():
    with capture_logs() as logs:
        assert chosen("host") == "host"
    assert [each["log_level"] for each in logs] == ["warning"]


def test_a_wrong_name_or_option_is_a_config_error():
    with pytest.raises(ConfigError, match="Did you mean bubblewrap"):
        chosen("bublewrap")
    with pytest.raises(ConfigError, match=r"sandbox\.memory"):
        chosen(table={"memory": 1})
