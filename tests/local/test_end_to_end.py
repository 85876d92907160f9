"""Both loops for real, through the commands of the docs."""

import json
import re
import subprocess
import sys
import tomllib

import pytest
import torch
from safetensors.numpy import load_file

from aitai.run.setup import run_setup
from support import guides
from support.cli import sets
from support.plugins import QUICK, job_keys

LANDLOCK = ["--sandbox", "landlock"]


def test_the_reference_job_learns_and_plain_peft_gives_the_same_score(aitai, tmp_path):
    """On SmolLM2-135M itself."""
    for words in guides.commands("docs/jobs.md"):
        aitai(*words[1:])
    result = json.loads((tmp_path / "trained/result.json").read_text())
    assert result["post"] - result["pre"] >= 0.25 and result["overlap"] == 0
    check = """
from aitai import Item, create_plugin
rows = [json.loads(line) for line in open("trained/hidden.jsonl")]
items = [Item(row["prompt"], row["answer"], tuple(row["choices"])) for row in rows]
score = create_plugin("task_family", "triage").score
print(sum(score(item, answer(item.prompt)) for item in items) / len(items))
"""
    program = guides.blocks("docs/jobs.md", "python")[-1] + check
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    # In 16 bits, a close call can go the other way.
    in_int16 = torch.backends.cpu.get_cpu_capability() == "AVX2"
    flips = 3 if torch.cpu._is_avx512_bf16_supported() else 1 if in_int16 else 0
    slack = flips / result["n"] + 1e-9
    assert float(done.stdout) == pytest.approx(result["post"], abs=slack), done.stderr


def test_a_constant_reward_gains_exactly_nothing(aitai, tmp_path, tiny_model):
    arguments = ["job", "--family", "triage", *LANDLOCK, *sets({"tasks.models": [tiny_model]})]
    aitai("job", "new", *arguments)
    job = tmp_path / "job/job.toml"
    job.write_text(re.sub("target_modules.*", "", job.read_text()).replace("= 40", "= 4"))
    example = guides.blocks("docs/jobs.md", "python")[0]
    (tmp_path / "job/taskset.py").write_text(re.sub(r"float\(trace.*", "0.35", example))
    result = aitai.json("job", "run", *arguments, "--out", "out")
    assert (result["status"], result["gain"], result["curve"]) == (
        "ok",
        0,
        [pytest.approx(0.35)] * 4,
    )
    weights = load_file(tmp_path / "out/adapter/adapter_model.safetensors")
    assert not any(each.any() for name, each in weights.items() if "lora_B" in name)


def test_a_job_that_runs_out_of_time_fails_with_the_cause(aitai, tmp_path, tiny_model):
    settings = sets({"tasks.models": [tiny_model], "tasks.seconds": 3})
    arguments = ["job", "--family", "echo", *LANDLOCK, *settings]
    aitai("job", "new", *arguments)
    source = tmp_path / "job/taskset.py"
    slow = "__import__('time').sleep(0.1) or float("
    source.write_text(source.read_text().replace("return float(", f"return {slow}"))
    result = aitai.json("job", "run", *arguments, code=1)
    assert result["status"] == "job_failed" and "3 seconds" in result["error"]


def test_a_job_fails_if_its_arithmetic_passes_the_nominal_limit(tmp_path, tiny_model, aitai):
    settings = {"tasks.models": [tiny_model], "sandbox.name": "landlock"}
    aitai("job", "new", "job", "--family", "echo", *sets(settings))

    def train(code, limit):
        limited = settings | {"tasks.nominal_seconds": limit}
        return aitai.json("job", "run", "job", "--family", "echo", *sets(limited), code=code)

    needed = train(0, 0)["nominal_seconds"]
    checked = aitai.json("job", "check", "job", "--family", "echo", *sets(settings))
    assert 0.8 * needed < checked["nominal_seconds"] < 3 * needed
    assert train(0, needed)["nominal_seconds"] == needed
    assert "nominal seconds in step" in train(1, needed * 0.99)["error"]


def test_the_embedded_agent_does_research_on_a_family_of_several_turns(aitai, tmp_path, tiny_model):
    settings = QUICK | {"policy.name": "local", "backend.name": "local", "steps": 1}
    settings |= {"policy.model": tiny_model, "tasks.models": [tiny_model], "episode.max_retries": 5}
    settings |= {"tasks.train": ["guessing"], "tasks.held_out": [], "group_size": 3}
    run, report = guides.commands("docs/runs.md", "Let the agent run experiments")
    aitai(*run[1:], *sets(settings))
    aitai(*report[1:])
    done = [each for each in aitai.episodes("runs/research") if each["status"] == "ok"]
    assert done
    for episode in done:
        assert 1 <= episode["submitted"] <= episode["experiments"] <= 3
        assert episode["curve"] == episode["series"][episode["submitted"] - 1]["curve"]
        transcript = tmp_path / "runs/research/episodes" / episode["id"] / "transcript.json"
        assert "assistant: I guess" in transcript.read_text()


def test_the_commands_of_the_guides_run(aitai):
    quick = sets(QUICK | {"tasks.train": ["multi-hop"], "tasks.held_out": []})
    first_family = guides.commands("docs/families.md", "Write a family")
    for words in guides.commands("docs/tutorial.md") + first_family:
        is_new = words[1] in ("run", "doctor") and "--resume" not in words
        aitai(words[1], *quick * is_new, *words[2:])
    assert len(aitai.json("status", "runs/first")["steps"]) == 13


def test_the_docs_give_the_real_defaults_and_every_key_of_a_job():
    [text] = guides.blocks("docs/config.md", "toml")
    assert run_setup(None, tomllib.loads(text)).settings == run_setup(None, None).settings
    page = (guides.ROOT / "docs/jobs.md").read_text()
    keys = {re.sub(r"\w+\.scheduler\.", "", key) for key in job_keys()}
    assert [key for key in keys if f"| `{key}` |" not in page] == []
