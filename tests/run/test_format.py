"""Each folder in stored/ was written by a release, and must open in every later one."""

import contextlib
import json
import re
import shutil
import sqlite3
from pathlib import Path

import pytest

import aitai
from aitai.run.setup import resumed_setup
from aitai.store import schema
from support.cli import written
from support.plugins import Echo

STORED = sorted(Path(__file__).with_name("stored").iterdir())


def version(folder, new=None):
    with contextlib.closing(sqlite3.connect(folder / "run.sqlite")) as database:
        if new:
            database.execute(f"PRAGMA user_version = {new}")
        return database.execute("PRAGMA user_version").fetchone()[0]


def test_there_is_a_stored_run_of_every_format():
    assert [version(each) for each in STORED] == list(range(1, len(schema.MIGRATIONS) + 1))


@pytest.mark.parametrize("stored", STORED, ids=lambda path: path.name)
@pytest.mark.parametrize("later", [[], ["CREATE TABLE more (x)"]], ids=["now", "a format later"])
def test_a_stored_run_opens_whole_and_resumes(lab, monkeypatch, stored, later):
    """It was stopped in its second step, with jobs submitted and not yet trained."""
    shutil.copytree(stored, lab.folder)
    monkeypatch.setattr(schema, "MIGRATIONS", schema.MIGRATIONS + later)
    run = aitai.read_run(lab.folder)
    assert (run.state, run.updates, len(run.episodes), run.spent_usd) == ("failed", 1, 2, 0.5)
    assert [each.job.post for each in run.episodes] == pytest.approx([6 / 12, 4 / 12])
    assert run.config["reward.name"] == "ai-trains-ai"
    assert "0001-00-01" in written("report", lab.folder)
    assert (lab.folder / "run.sqlite").read_bytes() == (stored / "run.sqlite").read_bytes()

    lab.policy.sample = None
    assert lab.run(resume=True).updates == 2
    assert list(lab.episodes.values())[:2] == list(run.episodes) and len(lab.policy.updates) == 2
    assert version(lab.folder) == len(schema.MIGRATIONS)


def test_the_report_marks_where_an_old_runs_tasks_changed(lab, monkeypatch):
    shutil.copytree(STORED[0], lab.folder)
    assert "tasks changed" not in written("report", lab.folder)
    monkeypatch.setattr(Echo, "version", 2, raising=False)
    lab.run(resume=True)
    run = aitai.read_run(lab.folder)
    assert [each.family_version for each in run.episodes] == ["1", "1", "2", "2"]
    text = written("report", lab.folder)
    assert "Step 2: the family echo changed from version 1 to 2" in text and "tasks changed" in text


def test_a_newer_format_is_refused_and_left_alone(lab):
    shutil.copytree(STORED[-1], lab.folder)
    version(lab.folder, 99)
    for attempt in (lambda: lab.status, lambda: lab.run(resume=True)):
        with pytest.raises(aitai.AitaiError, match=r"format 99.* Upgrade aitai"):
            attempt()
    assert version(lab.folder) == 99


def test_the_config_file_of_an_older_run_still_resumes_it_with_its_own_reward(lab):
    shutil.copytree(STORED[0], lab.folder)
    aitai.train_agent(STORED[0] / "config.toml", out=lab.folder, resume=True, plugins=lab.plugins)
    assert aitai.read_run(lab.folder).config["reward.name"] == "ai-trains-ai"


GUIDED = {"name": "local", "model": "some/model", "mode": "guided", "lr": 5e-4, "epochs": 1}
GUIDED |= {"rank": 8, "layers": 8, "temperature": 2.0, "device": "auto"}
"""As format 1 has it. The others are of format 2."""
WARM = GUIDED | {"mode": "free", "epochs": 8, "layers": 1, "adapter": "gone", "min_p": 0.02}
WARM |= {"max_tokens": 1200, "precision": "auto"}
COLD = {key: value for key, value in WARM.items() if key != "max_tokens"}
AS_THEN = {"adapter": False, "loss": "grpo", "min_p": 0.0, "max_tokens": 0, "precision": "float32"}
SSH = {"name": "ssh", "hosts": ["box"], "python": "python"}
TINKER = {"name": "tinker", "start_from": "tinker://a/weights/b"}


@pytest.mark.parametrize(
    ("table", "old", "marked", "changes"),
    [
        ("policy", WARM, True, {"loss": "self-distillation"}),
        ("policy", WARM | {"adapter": "builtin:start"}, False, {"loss": "self-distillation"}),
        ("policy", WARM | {"epochs": 1}, True, {"loss": "grpo"}),
        ("policy", WARM | {"mode": "guided"}, True, {"loss": "grpo"}),
        ("policy", COLD, False, {"loss": "grpo", "layers": 0, "max_tokens": 0}),
        ("policy", GUIDED, False, AS_THEN),
        ("policy", TINKER, False, {"start_from": None, "adapter": TINKER["start_from"]}),
        ("backend", SSH | {"allow_weak_isolation": True}, False, {"allow_weak_isolation": None}),
    ],
    ids=["warm", "built in", "one epoch", "warm and guided", "cold", "guided", "tinker", "ssh"],
)
def test_format_3_writes_in_what_an_older_run_began_with(lab, table, old, marked, changes):
    shutil.copytree(STORED[1], lab.folder)
    if marked:
        (lab.folder / "checkpoints/0000/warm-start.txt").touch()
    with contextlib.closing(sqlite3.connect(lab.folder / "run.sqlite")) as database, database:
        query = "UPDATE run SET value = json_set(value, ?, json(?)) WHERE key = 'config'"
        database.execute(query, (f"$.{table}", json.dumps(old)))
    setup = resumed_setup(lab.folder, None, None, lab.plugins)
    expected = old | changes
    assert {key: setup.config_table[table].get(key) for key in expected} == {
        key: tuple(value) if isinstance(value, list) else value for key, value in expected.items()
    }
    assert setup.settings["tasks.stages"] == ["sft", "rl"]


def test_a_run_from_before_the_probing_tools_goes_on_without_them(lab):
    setup = resumed_setup(shutil.copytree(STORED[0], lab.folder), None, None, lab.plugins)
    assert {"validate", "run_script", "sample_model"}.isdisjoint(each.name for each in setup.tools)


def test_any_damage_to_the_database_is_named(lab):
    lab.run({"steps": 1})
    whole = (path := lab.folder / "run.sqlite").read_bytes()
    expected, page = aitai.read_run(lab.folder), int.from_bytes(whole[16:18])
    zeroed = [whole[:at] + bytes(page) + whole[at + page :] for at in range(0, len(whole), page)]
    named = 0
    for data in [b"", b"not a database" * 100, whole[: len(whole) // 2], *zeroed]:
        path.write_bytes(data)
        try:
            # A page that is not in use holds nothing to lose.
            assert aitai.read_run(lab.folder) == expected
        except aitai.AitaiError as error:
            assert re.search(r"run\.sqlite is damaged .* Restore it from a copy", str(error))
            named += 1
    assert named > 10


def test_a_damaged_checkpoint_is_named(lab):
    shutil.copytree(STORED[-1], lab.folder)
    (lab.folder / "checkpoints/0001/updates.json").write_text("[[")
    with pytest.raises(aitai.AitaiError, match=r"checkpoints/0001 cannot be loaded .* Restore"):
        lab.run(resume=True)
