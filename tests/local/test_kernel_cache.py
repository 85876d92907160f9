"""The cache of compiled kernels."""

import shlex
import shutil

import pytest
from structlog.testing import capture_logs

from aitai_local.native import library

pytestmark = pytest.mark.skipif(
    not (library.instructions() and shutil.which("g++")),
    reason="The kernels need an x86 CPU and g++.",
)


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads from a cache, as a new process would. Gives whether it compiled, and its warnings."""
    made, mark = library.load("float32")._name, tmp_path / "compiled"
    # Like ccache, it comes before the compiler, and has the result already.
    launcher = 'made=$1; for out; do :; done; cp "$made" "$out" && touch "$0"'
    monkeypatch.setenv("CXX", shlex.join(["sh", "-c", launcher, str(mark), made, "g++"]))
    monkeypatch.setattr(library, "_load", library._load.__wrapped__)

    def load(cache):
        monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
        mark.unlink(missing_ok=True)
        with capture_logs() as logs:
            assert library.load("float32").panel_width() > 0
        return mark.exists(), [each["event"] for each in logs]

    return load


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:5000], lambda b: b[:64] + b[:-64]])
def test_a_damaged_library_is_compiled_again_once(load, tmp_path, damage):
    assert load(tmp_path / "sound") == (True, [])
    cache = shutil.copytree(tmp_path / "sound", tmp_path / "damaged")
    [kept] = cache.glob("aitai/kernels/*")
    kept.write_bytes(damage(kept.read_bytes()))
    assert [load(cache), load(cache)] == [(True, []), (False, [])]


def test_the_kernels_run_without_a_cache_and_the_warning_names_it(load, tmp_path):
    # Root may write to any folder, but nobody can write beneath a file.
    (tmp_path / "file").touch()
    compiled, [warning] = load(tmp_path / "file")
    assert compiled and "XDG_CACHE_HOME" in warning and "g++" not in warning
