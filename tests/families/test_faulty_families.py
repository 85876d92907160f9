"""A fault in a family is named before any work, and never becomes a score."""

import asyncio
import random
import re
import signal

import attrs
import pytest

import aitai
from aitai.api import run_checks
from aitai.run.evaluation import Evaluation
from support.cli import call, sets
from support.family_files import write_family
from support.plugins import QUICK
from support.steered import Steered
from support.waiting import wait_for

RIGHT = "1 if reply.strip() == item.answer else"
FAULTS = {
    "0.5": "gave 0.5 to an item's own answer",
    f"{RIGHT} reply == 'nan'": "gave 1 to junk.* The reply was 'nan'",
    f"{RIGHT} -1": "gave -1. Give a number from 0 to 1.* to the prompt '0.",
    f"{RIGHT} float('nan')": "gave nan",
    f"{RIGHT} None": "gave None",
    f"{RIGHT} '0'": "gave '0'",
    f"{RIGHT} 1 / 0": "raised ZeroDivisionError",
}


def failed(name):
    async def checks():
        found = run_checks("task_family", aitai.create_plugin("task_family", name))
        return {each.name: each.detail async for each in found if not each.passed}

    return asyncio.run(checks())


@pytest.mark.parametrize("score", FAULTS)
def test_a_faulty_scorer_is_refused_with_its_line_its_item_and_its_value(tmp_path, score):
    name, cause = write_family(tmp_path / "words.py", score), rf"words\.py:1[01]: .*{FAULTS[score]}"
    with pytest.raises(aitai.FamilyError, match=cause):
        aitai.load_setup().task(name, 0)
    assert re.search(rf"{cause}|right reply '\w+' scores 0.5,", " ".join(failed(name).values()))


def test_run_eval_and_job_refuse_it_and_show_still_shows_it(tmp_path):
    name = write_family(tmp_path / "words.py", "1.0")
    for command in (
        ["run", "--out", tmp_path / "out", "--set", f"tasks.train=[{name}]"],
        ["eval", "--out", tmp_path / "out", "--family", name],
        *(["job", each, tmp_path, "--family", name] for each in ("check", "run")),
    ):
        assert "gave 1 to junk" in call(*command, code=1).output
    assert not (tmp_path / "out").exists()
    shown = call("family", "show", name).output
    assert "Say it." in shown and "is right when" not in shown


def test_a_fault_that_only_a_models_reply_shows_stops_the_work(tmp_path):
    name, steered = write_family(tmp_path / "w.py", f"{RIGHT} 2 * (reply == 'odd')"), Steered()

    async def generate(request):
        return ["odd"] * len(request.chats)

    steered.backend.generate = generate
    with pytest.raises(aitai.FamilyError, match=r"gave 2\. .* The reply was 'odd'"):
        steered.work(
            lambda o, task: o.play(task, 0, tmp_path / "out/0"), tmp_path / "out", {}, name
        )


def test_a_scorer_that_never_returns_is_stopped_and_the_next_family_works(tmp_path, monkeypatch):
    monkeypatch.setattr("aitai.tasks.guard.CALL_SECONDS", 0.5)
    with pytest.raises(aitai.FamilyError, match=r"w\.py:10: score.* has not returned"):
        aitai.load_setup().task(write_family(tmp_path / "w.py", "time.sleep(600)"), 0)
    assert aitai.load_setup().task(write_family(tmp_path / "sound.py"), 0).hidden


def test_one_ctrl_c_stops_a_run_whose_scorer_hangs(aitai, tmp_path):
    hangs = "(open('hung', 'w'), time.sleep(600))"
    write_family(tmp_path / "w.py", f"{RIGHT} {hangs} if os.path.exists('run') else 0")
    with aitai.start("run", "--out", "run", *sets(QUICK | {"tasks.train": ["w.py"]})) as process:
        wait_for((tmp_path / "hung").exists)
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=25)[1]
    assert "Stopped on request" in said and "has not returned" not in said


def test_a_slow_scorer_is_checked_in_few_calls_and_a_blind_rule_is_still_found(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("aitai.testing.family.ITEM_SECONDS", 0.005)
    counted = "time.sleep(0.006) or self.calls.append(1) or float(reply.strip() == item.answer)"
    family = aitai.create_plugin("task_family", name := write_family(tmp_path / "w.py", counted))
    family.calls = []
    assert list(failed(name)) == ["blind rules"] and len(family.calls) < 150


@pytest.mark.parametrize("kind", ["write", "messy", "repair"])
def test_every_kind_takes_a_plain_job_or_none(tmp_path, sandbox, kind):
    family = aitai.create_plugin("task_family", write_family(tmp_path / "w.py"))
    examples = family.task(0, "small").files["train.jsonl"] * 2
    plain = family.task
    family.task = lambda *given: attrs.evolve(plain(*given), files={"train.jsonl": examples})
    setup = Steered(sandbox=sandbox).setup({"tasks.kinds": [kind]})
    given = setup.task(family, 0)
    job = aitai.block_on(aitai.Orchestrator(setup, [given], 1).validate(given, given.reference_job))
    assert isinstance(job, aitai.Job) and (kind != "write" or not given.task.files)

    family.reference_job = lambda task: None
    given = setup.task(family, 0)
    assert given.task.kind == kind
    with pytest.raises(aitai.ConfigError, match="has no reference job"):
        _ = given.reference_job


def test_a_held_out_family_is_not_trained_on_under_another_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_family(tmp_path / "words.py")
    write_family(tmp_path / "a" / "copy.py", "float(item.answer == reply.strip())")
    write_family(tmp_path / "b" / "words.py", kinds=("in", "out"))
    for other, code in ("./words.py", 2), ("a/copy.py", 2), ("b/words.py", 0):
        names = sets({"tasks.train": ["words.py"], "tasks.held_out": [other]})
        said = call("run", "--dry-run", *names, code=code).output
        assert ("make the same tasks" in said) == bool(code)


def test_an_evaluation_plays_both_of_two_files_with_one_name(tmp_path):
    names = [write_family(tmp_path / each / "words.py", kinds=(each, "z")) for each in "ab"]
    work = Evaluation(Steered().setup(), names, tasks=1)
    report = aitai.block_on(work.run(tmp_path / "out", lambda _: None))
    assert list(report.families) == names


@pytest.mark.parametrize("name", ["complex_arithmetic", "arc_agi"])
def test_a_gym_generator_pays_its_own_answers_and_no_nan(name):
    family = aitai.create_plugin("task_family", f"gym:{name}")
    items = family.hidden(0, "small", random.Random(0))
    assert {family.score(item, item.answer) for item in items} == {1}
    assert {family.score(i, junk) for i in items for junk in ("nan", "NaN + nani", "1e999")} == {0}
