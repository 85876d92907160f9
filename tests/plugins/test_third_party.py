import json
import os
import shutil
import subprocess
import sysconfig
import venv

import pytest

import aitai.testing
from support import guides
from support.cli import sets

EXAMPLE = guides.ROOT / "examples" / "plugin"


def test_the_example_installs_into_a_clean_environment_and_runs(tmp_path, tiny_model):
    """The new environment borrows aitai and its libraries from this one."""
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env/bin/python"
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    borrow = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    (packages / "borrowed.pth").write_text(borrow)
    shutil.copytree(EXAMPLE, tmp_path / "examples/plugin")
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}

    def run(*words):
        command = [python, "-m", *words]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    install, listing, training = guides.commands("docs/plugins.md")
    run(*install, "--no-deps", "--no-index", "--no-build-isolation")
    assert (packages / "aitai_example" / "bandit.py").exists()
    added = [each for each in json.loads(run(*listing, "--json")) if each["package"] != "aitai"]
    assert [(each["name"], each["available"]) for each in added] == [
        (name, True) for name in ("bandit", "peft", "polite", "larger")
    ]
    small = sets({"tasks.models": [tiny_model], "steps": 1, "group_size": 2})
    status = json.loads(run(*training, *small, "--json"))
    assert (status["state"], status["steps"][0]["valid_rate"]) == ("finished", 1)
    episodes = run("aitai", "episodes", "example-run", "--json").splitlines()
    assert [json.loads(each)["status"] for each in episodes] == ["ok", "ok"]


@pytest.mark.parametrize(
    "kind", ["policy_trainer", "gpu_backend", "sandbox_executor", "task_family"]
)
def test_each_example_plugin_keeps_its_contract(kind, tiny_model, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    import aitai_example

    [plugin] = getattr(aitai_example, f"aitai_{kind.replace('family', 'familie')}s")()
    model = {"model": tiny_model} if kind in ("policy_trainer", "gpu_backend") else {}
    getattr(aitai.testing, f"check_{kind}")(lambda: plugin.create(plugin.options()), **model)


HOOK = "import aitai\n@aitai.hookimpl\ndef aitai_task_families():\n    return {}\n"
FAULTY = {
    "missing": ("import a_library_that_is_absent", "No module named 'a_library_that_is_absent'"),
    "exiting": ("raise SystemExit('No driver.')", "No driver."),
    "raising": (HOOK.format("1 / 0"), "ZeroDivisionError"),
    "mistyped": (HOOK.format("['triage']"), "mistyped"),
    "misspelt": (HOOK.format("[]").replace("families", "familys"), "aitai_task_familys"),
    "repeating": (
        HOOK.format("[aitai.Plugin('triage', 'Mine.', None), aitai.Plugin('new', 'New.', None)]"),
        "repeating offers a second task_family named triage",
    ),
}


def test_faulty_plugins_are_reported_and_break_nothing_else(aitai, tmp_path):
    for name, (source, _) in FAULTY.items():
        (info := tmp_path / f"{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[aitai]\n{name} = {name}\n")
        (tmp_path / f"{name}.py").write_text(source)
    env = {"PYTHONPATH": str(tmp_path)}
    reported = aitai("plugins", env=env).stderr
    assert [name for name, (_, cause) in FAULTY.items() if cause not in reported] == []
    families = {each["name"]: each["description"] for each in aitai.json("family", "list", env=env)}
    assert families["new"] == "New." and families["triage"] != "Mine."
    assert aitai.json("family", "show", "triage", env=env)["name"] == "triage"
    assert "failed to load" in aitai("family", "show", "theirs", env=env, code=2).stderr
