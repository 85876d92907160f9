import pytest

import aitai
from support.cli import sets
from support.plugins import QUICK


@pytest.mark.parametrize(
    ("settings", "mode", "adapter"),
    [
        ({}, "free", "builtin:start"),
        ({"policy.lr": 1e-4, "max_off_policy_steps": 2}, "free", "builtin:start"),
        ({"policy.adapter": "builtin:trained"}, "free", "builtin:trained"),
        ({"policy.mode": "guided"}, "guided", False),
        ({"policy.mode": "free"}, "free", "builtin:start"),
        ({"policy.adapter": False, "policy.mode": "free"}, "free", False),
        ({"policy.adapter": "builtin:start", "policy.mode": "guided"}, "guided", "builtin:start"),
        ({"policy.rank": 32}, "guided", False),
        ({"policy.model": "some/model"}, "guided", False),
        ({"episode.experiments": 3}, "guided", False),
    ],
)
def test_the_default_agent_is_the_warm_start_unless_a_config_asks_for_more(settings, mode, adapter):
    found = aitai.load_setup(None, settings).settings
    assert (found["policy.mode"], found["policy.adapter"]) == (mode, adapter)
    assert aitai.load_setup(None, found).settings == found


@pytest.mark.parametrize(
    ("settings", "fix"),
    [({"episode.experiments": 2}, "guided"), ({"policy.model": "some/model"}, "policy.model")],
)
def test_what_a_builtin_agent_cannot_do_is_refused(settings, fix):
    with pytest.raises(aitai.ConfigError, match=fix):
        aitai.load_setup(None, settings, agent="builtin:trained")


def test_the_trained_agent_explores_in_a_run_and_gives_its_best_try_elsewhere():
    def temperature(settings, **agent):
        return aitai.load_setup(None, settings, **agent).settings["policy.temperature"]

    assert temperature({"policy.adapter": "builtin:trained"}) == 1
    assert temperature({}, agent="builtin:trained") == 0.3
    assert temperature({"policy.temperature": 0.9}, agent="builtin:trained") == 0.9


def test_an_export_plays_in_the_mode_of_its_run(tmp_path):
    (tmp_path / "adapter_config.json").write_text('{"base_model_name_or_path": "some/model"}')
    assert aitai.load_setup(agent=tmp_path).settings["policy.mode"] == "free"
    (tmp_path / "config.toml").write_text('policy.mode = "guided"')
    assert aitai.load_setup(agent=tmp_path).settings["policy.mode"] == "guided"


def test_a_default_list_of_families_gives_way_to_the_configs_own():
    settings = aitai.load_setup(None, {"tasks.train": ["triage"]}).settings
    assert settings["tasks.held_out"] == ["rules-unseen"]
    assert (
        "rules" not in aitai.load_setup(None, {"tasks.held_out": ["rules"]}).settings["tasks.train"]
    )


def test_a_run_stored_in_guided_mode_resumes_in_it_from_a_file_that_names_no_mode(tmp_path):
    """On SmolLM2-135M itself, whose default is another."""
    settings = {"steps": 1, "group_size": 2, "tasks.held_out": [], "policy.mode": "guided"}
    # One token is too few for a job, so nothing is trained.
    settings |= {"episode.max_tokens": 1, "sandbox.name": "landlock"}
    aitai.train_agent(out=tmp_path / "run", settings=settings)
    (config := tmp_path / "config.toml").write_text("steps = 2")
    status = aitai.train_agent(config, out=tmp_path / "run", resume=True)
    assert (status.mode, len(status.steps)) == ("guided", 2)
    assert aitai.read_run(status.folder).config["policy.adapter"] is False


def test_the_trained_agent_writes_a_generator_from_a_rule_and_its_rl_job_teaches_it(aitai):
    """On SmolLM2-135M itself, in both loops."""
    settings = sets({"tasks.stages": ["rl"], "sandbox.name": "landlock"})
    task = ["--family", "rules", "--tasks", 4]
    report = aitai.json("eval", "builtin:trained", *task, *settings, "--out", "out")
    assert report["valid_rate"]["mean"] == 1 and report["gain"]["mean"] > 0.15
    assert "def row():" in (aitai.cwd / "out/episodes/000-00/job/taskset.py").read_text()


def test_a_run_ends_with_the_agent_before_and_after(aitai):
    shown = aitai("run", "--out", "run", *sets(QUICK | {"evaluation.tasks": 2})).stdout
    assert "on the same 2 held-out tasks (echo-2)" in shown and "within the noise" in shown
    assert shown.count("max_steps = ") == 2 and "aitai eval run" in shown
