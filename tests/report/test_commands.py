import json
import re
import socket

import pytest

import aitai as api
from run.harness import Harness
from support import guides, plugins
from support.cli import sets, written


def test_before_and_after_are_compared_on_the_same_tasks(story):
    run = api.read_run(story)
    pattern = r"Held-out reward: (\S+) to (\S+), a change of \S+ \((\S+) to .* the same 6 tasks"
    before, after, low = map(float, re.search(pattern, written("retro", story)).groups())
    assert [before, after] == pytest.approx([run.held_out[i].reward for i in (0, -1)], abs=1e-3)
    assert low > 0


def test_a_retro_keeps_the_users_notes_and_never_takes_a_jobs_text_for_them(aitai, story, tmp_path):
    aitai("retro", story, "--out", "retro.md")
    path = tmp_path / "retro.md"
    path.write_bytes((path.read_text() + "Try rank 16.\n").replace("\n", "\r\n").encode())
    text = aitai.json("retro", story, "--out", "retro.md")["text"]
    assert text == path.read_text() and text.endswith("\n## Your notes\nTry rank 16.\n")
    assert text.count("\n## Your notes") == 1 and "```` =1+1 ``` </script>" in text
    path.write_text("Something else.")
    assert "another --out" in aitai("retro", story, "--out", "retro.md", code=2).stderr
    assert path.read_text() == "Something else."


def test_a_run_in_which_nothing_was_valid_is_diagnosed(tmp_path):
    async def chatter(request):
        return plugins.turn(text="Hello.")

    lab = Harness(tmp_path / "run")
    lab.policy.sample = chatter
    lab.run({"episode.max_turns": 1})
    text = written("retro", lab.folder)
    assert (
        "100% of late episodes had no valid job" in text and "`flat` was raised in 2 of 2" in text
    )
    assert "10 invalid" in text and "ran out of turns" in written("report", lab.folder)


def test_a_run_that_paused_before_its_first_step_is_explained(aitai, tmp_path, no_backoff):
    def down(request):
        raise api.InfraError("No GPU is free.")

    lab = Harness(tmp_path / "run")
    lab.before(lab.backend, "train", down)
    with pytest.raises(api.AitaiError):
        lab.run()
    assert "The infrastructure kept failing" in written("retro", lab.folder)
    assert "No GPU is free." in written("report", lab.folder)
    assert "paused" in aitai("compare", "run").stdout


def test_compare_shows_only_the_keys_that_differ(aitai, story, tmp_path):
    Harness(tmp_path / "other").run({"tasks_per_step": 2, "evaluation.tasks": 6, "seed": 5})
    found = aitai.json("compare", story, "other")
    assert found["differences"] == {"steps": [12, 2], "seed": [0, 5], "evaluation.every": [4, 12]}
    assert found["runs"][0]["late_gain"]["low"] > 0.3 and found["runs"][0]["late_gain"]["n"] == 8


def test_retro_and_compare_mark_a_new_version_of_a_family(aitai, tmp_path, monkeypatch):
    old, changed = Harness(tmp_path / "old"), Harness(tmp_path / "changed")
    for lab in (old, changed):
        lab.run({"steps": 1, "evaluation.every": 1})
    assert "version" not in written("retro", old.folder)
    assert aitai.json("compare", "old", "changed")["differences"] == {}
    monkeypatch.setattr(plugins.Echo, "version", 2, raising=False)
    changed.run({"steps": 2}, resume=True)
    text = written("retro", changed.folder)
    assert "Step 2: the family `echo` changed from version `1` to `2`" in text
    # The held-out tasks before and after are no longer the same ones.
    assert "Held-out reward" in written("retro", old.folder) and "Held-out reward" not in text
    assert aitai.json("compare", "old", "changed")["differences"] == {
        "steps": [1, 2],
        "version of echo": ["1", "1, 2"],
        "version of echo-2": ["1", "1, 2"],
    }


def test_a_new_version_of_a_kind_is_marked_and_a_mix_of_kinds_is_not(aitai, tmp_path):
    def quick(family, seed, level, task):
        return task, family.reference_job(task)

    class Kinds:
        @api.hookimpl
        def aitai_task_kinds(self):
            return {"quick": quick}

    old, changed = Harness(tmp_path / "old"), Harness(tmp_path / "changed")
    mixed = {"tasks.kinds": ["examples", "quick"], "tasks_per_step": 4, "group_size": 2}
    for lab in (old, changed):
        lab.plugins.append(Kinds())
        lab.run(mixed | {"steps": 1, "tasks.held_out": []})
    quick.version = 2
    changed.run({"steps": 3}, resume=True)
    assert {each.kind for each in old.episodes.values()} == {"examples", "quick"}
    assert written("retro", changed.folder).count("changed from version") == 1
    assert "the kind quick changed from version 1 to 2" in written("report", changed.folder)
    differences = aitai.json("compare", "old", "changed")["differences"]
    assert differences == {"steps": [1, 3], "version of the kind quick": ["1", "1, 2"]}


def test_a_reward_design_is_read_without_running_it(tmp_path):
    sources = [
        "def reward(a): return a == 1\n@vf.reward\nasync def f(t): return reward(t)",
        "@vf.reward(weight=2)\ndef f(t): return 1.0\ndef other(): return 2",
        "(" * 5000,
        "\0",
    ]
    (lab := Harness(tmp_path / "run")).run({"group_size": 2, "tasks.held_out": []})
    for path, source in zip(lab.folder.glob("episodes/*/job/taskset.py"), sources, strict=True):
        path.write_text(source)
    names = re.findall(r'"name": ?"(.*?)"', written("report", lab.folder))
    assert {"a == 1", "1.0", "unreadable"} <= set(names)


def test_metrics_reach_tensorboard_and_wandb(aitai, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    with socket.create_server(("127.0.0.1", 0)) as server:
        environment = {"AITAI_TRACK": "tensorboard, wandb, mlflow", "HOME": str(tmp_path)}
        environment |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
        environment |= {"WANDB_BASE_URL": f"http://127.0.0.1:{server.getsockname()[1]}"}
        result = aitai("run", "--out", "run", "--json", *sets(plugins.QUICK), env=environment)
    rewards = [each["reward"] for each in json.loads(result.stdout)["steps"]]
    assert "names 'mlflow'" in result.stderr and "observer failed" not in result.stderr
    board = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload()
    points = {each.step: make_ndarray(each.tensor_proto) for each in board.Tensors("train/reward")}
    assert [points[1], points[2]] == pytest.approx(rewards)
    [log] = tmp_path.glob("run/wandb/offline-*/*.wandb")
    assert all(text.encode() in log.read_bytes() for text in ["held_out/gain", *map(str, rewards)])


def test_the_commands_of_the_guide_run(aitai, story, tmp_path):
    (tmp_path / "runs").mkdir()
    for name in ("first", "second"):
        (tmp_path / "runs" / name).symlink_to(story)
    for words in guides.commands("docs/runs.md", "Report and compare"):
        aitai(*words[1:])
    assert (story / "report.html").exists() and (story / "retro.md").exists()
