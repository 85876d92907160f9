"""A key changes only itself."""

import attrs
import pytest
import structlog

import aitai
from aitai.config.run import PLUGIN_TABLES
from aitai.registry import installed
from aitai.run.setup import run_setup
from support.guides import ROOT

REQUIRED = {
    "hosts": ["gpu-box"],
    "url": "http://127.0.0.1:9/v1",
    "command": "my-agent",
}
"""A value for each option that has no default."""
RULING = [
    {"policy.model": "some/model"},
    {"policy.model": "some/model", "policy.mode": "free"},
    {"policy.mode": "guided"},
    {"policy.rank": 32},
    {"policy.adapter": False},
    {"policy.loss": "self-distillation"},
    {"episode.experiments": 3},
]


@pytest.fixture(autouse=True)
def one_registry(monkeypatch):
    """Finding the installed plugins takes nearly all the time of loading a config."""
    monkeypatch.setattr("aitai.run.setup.Registry", lambda _: installed())


def choices():
    for table, kind in PLUGIN_TABLES.items():
        for name, plugin in aitai.list_plugins(kind).items():
            needed = [f.name for f in attrs.fields(plugin.options) if f.default is attrs.NOTHING]
            yield {f"{table}.name": name} | {f"{table}.{key}": REQUIRED[key] for key in needed}


def resolved(settings):
    return aitai.load_setup(None, settings).settings


@pytest.mark.parametrize("base", [{}, *RULING, *choices()], ids=str)
def test_setting_any_key_to_its_default_changes_nothing(base):
    expected = resolved(base)
    tables = tuple(["policy"] if base in RULING else [key.partition(".")[0] for key in base])
    keys = [key for key in expected if key.startswith(tables or "")]
    assert keys
    for key in keys:
        assert resolved(base | {key: expected[key]}) == expected, key
    assert resolved(expected) == expected


@pytest.mark.parametrize(
    "setting",
    [
        {"policy.adapter": "builtin:trained"},
        {"policy.rank": 16},
        {"policy.lr": 0.5},
        {"policy.epochs": 2},
        {"policy.layers": 0},
        {"policy.max_tokens": 0},
    ],
    ids=str,
)
def test_a_choice_that_rules_nothing_out_changes_only_itself_and_in_silence(setting):
    with structlog.testing.capture_logs() as logs:
        assert resolved(setting) == resolved({}) | setting
    assert logs == []


@pytest.mark.parametrize("setting", RULING, ids=str)
def test_one_line_names_each_default_that_a_choice_rules_out(setting):
    with structlog.testing.capture_logs() as logs:
        usual, found = resolved({}), resolved(setting)
        resolved(found)
    [line] = [each["event"] for each in logs]
    assert line.startswith("Defaults changed, since ")
    changed = {key for key in usual if usual[key] != found[key]} - setting.keys()
    assert changed and changed == {key for key in usual if f" {key} = " in line}


def test_a_run_is_the_reference_experiment_and_other_commands_allow_both_stages():
    method = ("algorithm", "policy.loss", "tasks.stages", "tasks.nominal_seconds")
    assert [run_setup(None, None).settings[key] for key in method] == ["grpo", "grpo", ["rl"], 45]
    assert [resolved({})[key] for key in method[2:]] == [["sft", "rl"], 0]
    assert run_setup(None, {"tasks.level": "full"}).settings["tasks.nominal_seconds"] == 0


def test_the_laptop_and_the_full_size_run_the_same_experiment():
    laptop, full = (
        run_setup(ROOT / f"examples/{name}.toml", None).settings for name in ("laptop", "reproduce")
    )
    shared = ["algorithm", "steps", "group_size", "max_off_policy_steps", "tasks.stages"]
    shared += [key for key in laptop if key.startswith("reward.")]
    assert {key: laptop[key] for key in shared} == {key: full[key] for key in shared}
    # Tinker has no other loss.
    assert (laptop["policy.loss"], full["policy.name"]) == ("grpo", "tinker")
