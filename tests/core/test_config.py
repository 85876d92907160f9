import codecs

import pytest
import tomli_w

from aitai import ConfigError
from aitai.config import to_table
from aitai.run.start import load_config

CLEAN = '# café\nsteps = 7\n\n[tasks]\ntrain = ["extraction"]\n\n[policy]\nlr = 0.01\n'


def test_set_overrides_the_file_which_overrides_the_defaults(tmp_path, registry):
    (tmp_path / "a.toml").write_text(CLEAN)
    settings = ["steps=9", "tasks.held_out=[triage, arithmetic]", "policy.mode=free"]
    config = load_config(tmp_path / "a.toml", settings, registry)
    assert (config.steps, config.group_size) == (9, 4)
    assert (config.tasks.train, config.tasks.held_out) == (
        ("extraction",),
        ("triage", "arithmetic"),
    )
    assert (config.policy.options["lr"], config.policy.options["mode"]) == (0.01, "free")


def test_the_resolved_config_reads_back_the_same(tmp_path, registry):
    config = load_config(None, ["budget_usd=3"], registry)
    (tmp_path / "a.toml").write_text(tomli_w.dumps(to_table(config)))
    assert load_config(tmp_path / "a.toml", [], registry) == config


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
def test_a_config_as_editors_save_it_reads_as_the_clean_one(tmp_path, registry, data):
    (tmp_path / "a.toml").write_text(CLEAN)
    (tmp_path / "b.toml").write_bytes(data)
    clean, saved = (load_config(tmp_path / name, [], registry) for name in ("a.toml", "b.toml"))
    assert saved == clean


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
        ("tasks.train=[triage]", "never trained on"),
        ("tasks.train=[]", "tasks.train is empty"),
        ("tasks.train=[multihop]", "Did you mean multi-hop?"),
        ("backend=local", "set backend.name"),
        ("backend.name=locl", "Did you mean local?"),
        ("steps", "--set takes KEY=VALUE"),
    ],
)
def test_a_bad_setting_names_the_cause_and_the_fix(registry, setting, message):
    with pytest.raises(ConfigError) as caught:
        load_config(None, [setting], registry)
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
def test_a_bad_file_is_refused_with_its_place(tmp_path, registry, text, message):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        load_config(tmp_path / "a.toml", [], registry)
