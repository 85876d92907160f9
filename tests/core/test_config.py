import codecs
from collections.abc import Mapping
from typing import Any

import attrs
import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from aitai import ConfigError, Plugin, hookimpl, load_setup
from aitai.config.run import read_table
from support.cli import sets
from support.plugins import QUICK

CLEAN = '# café\nsteps = 7\n\n[tasks]\ntrain = ["extraction"]\n\n[policy]\nlr = 0.01\n'


def test_set_overrides_the_file_which_overrides_the_defaults(tmp_path):
    (tmp_path / "a.toml").write_text(CLEAN)
    settings = ["steps=9", "tasks.held_out=[triage, arithmetic]", "policy.mode=free"]
    config = load_setup(tmp_path / "a.toml", settings)
    keys = ("steps", "group_size", "tasks.train", "tasks.held_out", "policy.lr", "policy.mode")
    expected = [9, 8, ["extraction"], ["triage", "arithmetic"], 0.01, "free"]
    assert [config.settings[key] for key in keys] == expected


def test_the_resolved_config_reads_back_the_same(aitai, tmp_path):
    table = aitai.json("run", "--dry-run", *sets(QUICK | {"budget_usd": 3}))["config"]
    (tmp_path / "a.toml").write_text(tomli_w.dumps(table))
    assert aitai.json("run", "a.toml", "--dry-run")["config"] == table


@given(st.text(st.characters(exclude_categories=["Cs", "Cc"]), max_size=40))
def test_utf_8_is_never_taken_for_another_encoding(tmp_path_factory, name):
    path = tmp_path_factory.getbasetemp() / "any.toml"
    path.write_text(tomli_w.dumps({"policy": {"name": "command", "command": f"a{name}"}}), "utf-8")
    assert read_table(path)["policy"]["command"] == f"a{name}"


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
    ],
    ids=["byte-order mark", "CRLF", "CR", "UTF-16", "Windows-1252"],
)
def test_a_config_as_editors_save_it_reads_as_the_clean_one(tmp_path, data):
    (tmp_path / "a.toml").write_text(CLEAN)
    (tmp_path / "b.toml").write_bytes(data)
    clean, saved = (load_setup(tmp_path / name, []) for name in ("a.toml", "b.toml"))
    assert saved.settings == clean.settings


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("step=3", "Unknown config key step. Did you mean steps?"),
        ("max_turns=3", "Did you mean episode.max_turns?"),
        ("policy.rnk=3", "Did you mean policy.rank?"),
        ("policy.api_key=x", "Unknown config key policy.api_key"),
        ("steps=0", "steps must be >= 1, not 0"),
        ("steps=2.5", "steps must be a whole number"),
        ("steps=true", "steps must be a whole number"),
        ("budget_usd=nan", "budget_usd must be a number"),
        ("tasks.level=big", "'small' or 'full'"),
        ("tasks.train=[triage] & tasks.held_out=[triage]", "never trained on"),
        ("tasks.train=[multihop]", "Did you mean multi-hop?"),
        ("backend=local", "set backend.name"),
        ("backend.name=locl", "Did you mean local?"),
        ("tasks.train=triage", "tasks.train must be a list in square brackets"),
        ("tasks.train=[1]", "each of tasks.train must be text, not 1"),
        ("episode=3", "episode must be a table"),
        ("algorithm=ppo", "There is no algorithm named 'ppo'"),
        ("reward.retry_factor=2", "reward.retry_factor must be <= 1"),
        ("backend.name=ssh", "The config needs backend.hosts"),
        ("policy.model=", "policy.model has ''. Give a model's name"),
        ("tasks.models=[a, ]", "tasks.models has an empty name"),
        ("tasks.models=[./absent]", "tasks.models has './absent'"),
        ("policy.adapter=absent", "not the folder of a LoRA adapter"),
        ("policy.loss=mixing", "'self-distillation' or 'grpo'"),
        ("policy.adapter=true", "policy.adapter must be text"),
        ("steps", "--set takes KEY=VALUE"),
    ],
)
def test_a_bad_setting_names_the_cause_and_the_fix(setting, message):
    with pytest.raises(ConfigError) as caught:
        load_setup(None, setting.split("&"))
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps = 1\nseed = = 2", "a.toml:2: This is not valid TOML"),
        ("a" + ".a" * 5000 + " = 1", "nest over 16 deep"),
        ("a = " + "[" * 5000 + "]" * 5000, "nest over 16 deep"),
        ("#" * 100_000, "over the limit"),
    ],
    ids=["syntax", "long key", "deep list", "large"],
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, text, message):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        load_setup(tmp_path / "a.toml", [])


@attrs.frozen
class Inner:
    sizes: "list[int]"


@attrs.frozen
class Options:
    either: int | tuple[str, ...] | None = None
    inner: tuple[Inner, ...] = ()
    table: Mapping[str, Any] = attrs.Factory(dict)
    rates: dict[str, float] = attrs.Factory(dict)


class Offer:
    @hookimpl
    def aitai_gpu_backends(self):
        return [Plugin("mine", "", lambda options: options, options=Options)]


def backend(**options):
    settings = {"backend": {"name": "mine", **options}}
    return load_setup(None, settings, plugins=[Offer()]).create("backend")


def test_options_may_nest_classes_lists_tables_and_unions():
    found = backend(either=["a"], inner=[{"sizes": [1]}], table={"a": [1]}, rates={"a": 1})
    assert found == Options(("a",), (Inner([1]),), {"a": [1]}, {"a": 1.0})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"either": "ab"}, "backend.either must be a list"),
        ({"inner": [{"sizes": [1.5]}]}, "sizes must be a whole number, not 1.5"),
        ({"inner": [{"size": []}]}, "Unknown config key"),
        ({"rates": {"a": "1"}}, "backend.rates.a must be a number"),
    ],
)
def test_nothing_inside_an_option_is_coerced(options, message):
    with pytest.raises(ConfigError, match=message):
        backend(**options)


def test_a_code_fence_is_named_and_an_empty_config_is_warned_of(aitai, tmp_path):
    (tmp_path / "run.toml").write_text("```toml\nsteps = 5\n```\n")
    assert "Markdown code fence" in aitai("run", "run.toml", "--dry-run", code=2).stderr
    (tmp_path / "run.toml").write_text("")
    assert "the config sets nothing" in aitai("run", "run.toml", "--dry-run").stderr


@pytest.mark.parametrize("quotes", ['"""', "'''"])
def test_dots_in_a_string_of_several_lines_are_no_keys(tmp_path, quotes):
    text = f'It\'s a "list":\n{"a." * 40}\n# {"." * 40}'
    head = f'[policy]\nname = "command"\ncommand = {quotes}{text}{quotes}\n'
    (path := tmp_path / "run.toml").write_text(head)
    assert load_setup(path).settings["policy.command"] == text
    path.write_text(f"{head}{'a.' * 40}a = 1\n")
    with pytest.raises(ConfigError, match=r"run.toml:6: Keys or values nest"):
        load_setup(path)
