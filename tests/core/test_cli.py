"""The command line, from a user's side."""

import json
import os
import pty
import subprocess
import sys

import pytest

from support.cli import sets
from support.plugins import QUICK

LANDLOCK = ["--sandbox", "landlock"]


@pytest.mark.parametrize("command", ["--help", "plugins"])
def test_light_commands_import_no_heavy_library(aitai, command):
    imports = aitai(command, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "click" in loaded and not loaded & {"torch", "transformers", "tinker", "runpod", "ray"}


def test_a_run_shows_its_progress_and_its_folder_answers_status_and_episodes(aitai, tmp_path):
    result = aitai("run", *sets(QUICK))
    [folder] = (tmp_path / "runs").iterdir()
    assert "\x1b" not in result.stderr and f"aitai episodes runs/{folder.name}" in result.stdout
    assert all(word in result.stderr for word in ("step 2: reward", "valid 100%", "gain +", "left"))
    status, episodes = aitai.json("status", folder), aitai.episodes(folder)
    assert (status["state"], status["spent_usd"], len(episodes)) == ("finished", 0, 6)
    for step in status["steps"]:
        own = [e for e in episodes if e["step"] == step["step"] and e["family"] == "echo"]
        assert step["reward"] == pytest.approx(sum(e["reward"] for e in own) / 2)
        assert step["gain"] == pytest.approx(sum(e["post"] - e["pre"] for e in own) / 2)
    assert {e["experiments"] for e in episodes} == {1} and episodes[0]["parts"]["validation"] == 1
    transcript = json.loads((folder / "episodes/0001-00-00/transcript.json").read_text())
    assert [each["role"] for each in transcript] == ["system", "user", "assistant", *["tool"] * 3]


def test_on_a_terminal_a_run_draws_a_live_bar(aitai, tmp_path):
    ours, theirs = pty.openpty()
    settings = sets(QUICK | {"steps": 1, "tasks.held_out": []})
    command = [sys.executable, "-m", "aitai", "run", *settings]
    environment = os.environ | aitai.env | {"TERM": "xterm"}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
            while True:
                shown += terminal.read(4096)
    assert process.returncode == 0 and b"step 1/1" in shown and b"\x1b[" in shown


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "absent.toml"], "Cannot read the config absent.toml"),
        (["run", "--set", "stpes=1"], "Did you mean steps?"),
        (["run", "--resume"], "add --out RUN"),
        (["status", "."], "is not a run"),
        (["job", "new", "job", "--family", "triag"], "Did you mean triage?"),
        (["job", "check", "absent", "--family", "triage"], "does not exist"),
        (["run", *sets({"policy.model": "./absent", "backend.name": "instant"})], "./absent"),
    ],
)
def test_wrong_usage_gets_a_short_message_and_exit_status_2(aitai, tmp_path, arguments, words):
    result = aitai(*arguments, code=2)
    assert words in result.stderr and len(result.stderr) < 700 and not result.stdout
    assert not list(tmp_path.glob("runs/*"))


def test_verbose_shows_the_traceback(aitai):
    assert "Traceback" in aitai("status", ".", "--verbose", code=2).stderr


def test_a_broken_job_gets_its_file_line_and_cause_and_exit_status_1(aitai, tmp_path):
    aitai("job", "new", "job", "--family", "triage")
    arguments = ["job", "--family", "triage", *LANDLOCK]
    checked = aitai.json("job", "check", *arguments)
    assert (checked["valid"], checked["errors"], checked["warnings"]) == (True, [], [])
    source = tmp_path / "job/taskset.py"
    source.write_text("\n\nimport absent\n" + source.read_text())
    [error] = aitai.json("job", "check", *arguments, code=1)["errors"]
    assert (error["file"], error["line"]) == ("taskset.py", 3) and "absent" in error["message"]
    result = aitai.json("job", "run", *arguments, code=1)
    assert (result["status"], result["adapter"], result["post"]) == ("invalid", None, None)
    assert "not an empty folder" in aitai("job", "new", *arguments, code=2).stderr


def test_doctor_passes_a_config_that_can_run(aitai):
    checks = aitai.json("doctor", *sets(QUICK))["checks"]
    assert (
        "landlock loads and scores" in {each["name"]: each["detail"] for each in checks}["sandbox"]
    )


def test_the_noise_floor_is_students_over_training_seeds_on_one_task(aitai):
    arguments = ["job", "--family", "echo", *LANDLOCK, "--set", "backend.name=instant"]
    aitai("job", "new", *arguments)
    found = aitai.json("job", "noise", *arguments, "--runs", 3, "--set", "backend.per_seed=3")
    # Student's t for 2 degrees of freedom is 4.303, and the deviation here is 0.25.
    floor = pytest.approx(4.303 * 2**0.5 * 0.25, abs=1e-3)
    assert found == {"scores": [0.25, 0.5, 0.75], "noise_floor": floor}
    reward = 0.35 + 0.6 * (0.25 * 0.25 + 0.75 * 0.625) + 0.05 * (1 - 1 / 120)
    assert aitai.json("job", "run", *arguments, "--set", "reward.name=ai-trains-ai")[
        "reward"
    ] == pytest.approx(reward)
