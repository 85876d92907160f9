import json
import os
import subprocess
import sys
from importlib.metadata import entry_points

import pytest

from support import guides
from support.cli import sets

OFFERS = {
    "aitai_agent": {"rival", "warm-start"},
    "aitai_endpoint": {"endpoint"},
    "aitai_families": {"triage"},
    "aitai_gym": set(),
    "aitai_local": {"local"},
    "aitai_mcp": {"command", "mcp"},
    "aitai_prime_rl": {"prime-rl"},
    "aitai_ray": {"ray"},
    "aitai_report": {"report", "retro"},
    "aitai_runpod": {"runpod", "pods"},
    "aitai_sandboxes": {"landlock", "container"},
    "aitai_table": {"train", "predict"},
    "aitai_tinker": {"tinker"},
}
"""Some of each plugin's names and commands."""
BUILT_ON = {
    "aitai_families": ["aitai_gym"],
    "aitai_local": ["aitai_ray", "aitai_table"],
    "aitai_prime_rl": ["aitai_runpod"],
    "aitai_sandboxes": ["aitai_mcp"],
}
REPLACEMENTS = {
    "aitai_families": {"tasks.train": ["larger"]},
    "aitai_local": {"policy.name": "bandit", "backend.name": "instant"},
    "aitai_sandboxes": {"sandbox.name": "bare"},
}
SHORT = sets({"steps": 1, "group_size": 2})


@pytest.fixture
def without(tmp_path):
    (info := tmp_path / "stranger-0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: stranger\nVersion: 0\n")
    (info / "entry_points.txt").write_text("[aitai]\nstranger = __main__\n")
    paths = [tmp_path, guides.ROOT / "tests", guides.ROOT / "examples/plugin"]
    paths += filter(None, [os.environ.get("PYTHONPATH")])

    def run(plugins, *commands):
        given = map(json.dumps, (plugins, commands))
        done = subprocess.run(
            [sys.executable, guides.ROOT / "tests/plugins/stranger.py", *given],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def test_every_bundled_plugin_is_tried():
    bundled = {each.module for each in entry_points(group="aitai") if each.dist.name == "aitai"}
    assert {each for each in bundled if not each.startswith("aitai.")} == set(OFFERS)


@pytest.mark.parametrize("plugin", OFFERS)
def test_a_removed_plugin_takes_only_what_is_built_on_it(plugin, without):
    others = {"policy.name": "bandit", "backend.name": "instant", "tasks.train": ["larger"]}
    plan = ["run", "--dry-run", *sets(others | {"tasks.held_out": []})]
    left = without([plugin], plan)
    [(code, said)], offered = left["results"], set(left["offered"])
    assert code == 0, said
    kept = OFFERS.keys() - {plugin, *BUILT_ON.get(plugin, ())}
    assert not OFFERS[plugin] & offered
    assert set().union(*map(OFFERS.get, kept)) <= offered
    assert not [each for each in kept if f"The plugin {each} " in str(left["faults"])]


@pytest.mark.parametrize("plugin", REPLACEMENTS)
def test_a_missing_default_is_named(plugin, without):
    given = {k: v for name, keys in REPLACEMENTS.items() if name != plugin for k, v in keys.items()}
    [(code, said)] = without([plugin], ["run", *SHORT, *sets(given)])["results"]
    assert code in (1, 2)
    assert f"The plugin {plugin} of aitai failed to load" in said


def test_the_core_and_a_strangers_plugins_are_a_whole_product(without, tmp_path):
    given = {key: value for keys in REPLACEMENTS.values() for key, value in keys.items()}
    job = ["job", "run", "mine/episodes/0001-00-00/job", "--family", "larger"]
    keys = "".join(f"{key} = {json.dumps(value)}\n" for key, value in given.items())
    (tmp_path / "sweep.toml").write_text(
        f"seeds = [0]\n[arms.a]\nsteps = 1\ngroup_size = 2\n{keys}"
    )
    done = without(
        list(OFFERS),
        ["run", *SHORT, *sets(given), "--out", "mine"],
        ["status", "mine"],
        [*job, *sets({"backend.name": "instant", "sandbox.name": "bare"})],
        ["sweep", "sweep.toml"],
    )["results"]
    assert [code for code, _ in done] == [0, 0, 0, 0], [said[:300] for _, said in done]
    assert "finished" in done[1][1]
