"""A run's folder holds all that it needs, gives nothing else away, and loses nothing."""

import contextlib
import shutil
import sqlite3

import attrs
import pytest
import safetensors.torch

import aitai
from run.harness import Harness
from support import plugins
from support.family_files import write_family
from support.steered import CHOSEN


def scores(lab):
    return {name: (each.job.pre, each.job.post) for name, each in lab.episodes.items()}


def asked(lab):
    """The prompts of each test, from now on."""
    tests = set()
    lab.before(lab.backend, "generate", lambda request: tests.add(tuple(plugins.prompts(request))))
    return tests


@pytest.mark.parametrize("changed", ["its scorer", "its module", "it is gone", "another is here"])
def test_a_moved_run_goes_on_with_the_family_that_it_began_with(
    lab, tmp_path, monkeypatch, changed
):
    write_family(path := tmp_path / "home" / "words.py")
    monkeypatch.chdir(path.parent)
    (whole := Harness(tmp_path / "whole")).run({"tasks.train": ["words.py"]})
    lab.run({"tasks.train": ["words.py"], "steps": 1})

    lab.folder = lab.folder.rename(tmp_path / "moved")
    generous = "1.0 if reply == item.answer else 0.5"
    if changed == "its scorer":
        write_family(path, generous)
    elif changed == "its module":
        write_family(path, kinds=("in", "out"))
    else:
        monkeypatch.chdir(tmp_path)
        if changed == "it is gone":
            shutil.rmtree(path.parent)
        else:
            write_family(tmp_path / "words.py", generous)
    lab.run({"steps": 2}, resume=True)
    assert scores(whole).items() <= scores(lab).items()


def test_a_family_whose_tasks_changed_stops_a_resume_until_its_version_says_so(lab, monkeypatch):
    lab.run({"steps": 1})
    task = plugins.Echo.task
    monkeypatch.setattr(plugins.Echo, "task", lambda *a: attrs.evolve(task(*a), brief="Other."))
    with pytest.raises(aitai.ConfigError, match="echo makes other tasks"):
        lab.run({"steps": 2}, resume=True)
    monkeypatch.setattr(plugins.Echo, "version", 2, raising=False)
    assert lab.run({"steps": 2}, resume=True).state == "finished"


def test_a_run_needs_no_starting_adapter_and_refuses_another_base_model(
    tmp_path, tiny_model, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_model, "base")
    lab, settings = Harness(tmp_path / "first"), {"policy.name": "local", "policy.model": "base"}
    settings |= {"steps": 1, "group_size": 2, "tasks.held_out": [], "tasks.models": ["base"]}
    settings |= {"policy.mode": "free", "episode.max_tokens": 4}
    shutil.copytree(lab.run(settings).checkpoint, "start")
    (lab := Harness(tmp_path / "second")).run(settings | {"policy.adapter": "start"})
    shutil.rmtree("start")
    assert lab.run({"steps": 2, "policy.device": "cpu"}, resume=True).state == "finished"
    assert aitai.load_setup(agent=lab.folder, plugins=lab.plugins).checkpoint
    run = aitai.read_run(lab.folder)
    assert run.config["policy.adapter"] == "start" and run.models["base"]["weights"]
    assert len(run.starts) == 2 and run.starts[0]["cores"] and "commit" in run.starts[0]

    weights = safetensors.torch.load_file("base/model.safetensors")
    safetensors.torch.save_file({k: -v for k, v in weights.items()}, "base/model.safetensors")
    with pytest.raises(aitai.ConfigError, match="base here has other weights"):
        lab.run({"steps": 3}, resume=True)


def test_a_folder_gives_away_the_tests_that_it_played_and_no_other(lab, tmp_path, monkeypatch):
    tests = asked(lab)
    lab.run({"steps": 1})
    played = set(tests)
    with contextlib.closing(sqlite3.connect(lab.folder / "run.sqlite")) as database:
        stored = [
            value.strip('"') for (value,) in database.execute("SELECT value FROM run") if value
        ]
    setup = aitai.load_setup(None, plugins.QUICK | CHOSEN, plugins=lab.plugins)
    other = setup.task("echo", 7).hidden
    assert all(setup.task("echo", 7, secret=each).hidden != other for each in stored)

    # Without the key, the held-out test stays as it was, and only the new task is new.
    monkeypatch.setenv("AITAI_HIDDEN_SEED", "on another machine")
    lab.run({"steps": 2}, resume=True)
    assert len(played) == 2 and len(tests - played) == 1


def test_a_run_that_never_began_takes_back_only_its_own_files(lab):
    def fail(_):
        (lab.folder / "notes.txt").write_text("mine")
        raise aitai.ConfigError("No.")

    lab.before(lab.backend, "open", fail)
    with pytest.raises(aitai.ConfigError):
        lab.run()
    assert [each.name for each in lab.folder.iterdir()] == ["notes.txt"]


def test_after_a_damaged_checkpoint_the_last_whole_one_is_offered_and_gives_the_same_run(lab):
    expected = lab.run({"steps": 3}).updates, scores(lab), list(lab.policy.updates)
    # Each still loads.
    for step in "0002", "0003":
        (lab.folder / "checkpoints" / step / "updates.json").write_text("[]")
    with pytest.raises(aitai.AitaiError, match=r"0003 cannot be loaded .* --from-step 1\."):
        lab.run(resume=True)
    given = {"out": lab.folder, "resume": True, "plugins": lab.plugins}
    with pytest.raises(aitai.ConfigError, match=r"Choose from \[0, 1\]"):
        aitai.train_agent(from_step=2, **given)
    assert (
        aitai.train_agent(from_step=1, **given).updates,
        scores(lab),
        lab.policy.updates,
    ) == expected
    [aside] = (lab.folder / "earlier").iterdir()
    assert len(aitai.read_run(aside).steps) == 3 and (aside / "episodes/0003-00-00/job").is_dir()
