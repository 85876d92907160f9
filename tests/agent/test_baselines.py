import pytest

import aitai
from aitai_agent.data import from_examples
from aitai_families.rules.operations import Kind, Place
from support.cli import sets

INSTANT = sets({"backend.name": "instant", "sandbox.name": "landlock"})


def test_tpe_trains_its_trials_and_submits_the_best_and_compare_ranks_it(aitai):
    for name in ("tpe-4", "fixed"):
        aitai("eval", f"rival:{name}", "--family", "echo", "--tasks", 2, "--out", name, *INSTANT)
    ranked = aitai.json("compare", "tpe-4", "fixed")["evaluations"]
    assert {each["agent"] for each in ranked} == {"rival:tpe-4", "rival:fixed"}
    for task in aitai.json("eval", "rival:tpe-4", "--family", "echo", "--tasks", 2, *INSTANT)[
        "tasks"
    ]:
        [episode] = task["episodes"]
        scores = [each["post"] for each in episode["series"]]
        assert len(scores) == 4 and scores[episode["submitted"] - 1] == max(scores)


def test_random_jobs_are_valid_for_every_form_and_fault_of_messy_data(aitai):
    task = ["--family", "extraction", "--kind", "messy", "--tasks", 8, "--out", "out"]
    report = aitai.json("eval", "rival:random", *task, *INSTANT)
    assert report["valid_rate"]["mean"] == 1
    assert len({each.name for each in aitai.cwd.glob("out/episodes/*/job/data.*")}) == 4
    sources = [each.read_text() for each in aitai.cwd.glob("out/episodes/*/job/taskset.py")]
    assert any("# Fix" in each for each in sources)


def test_a_baseline_says_which_tasks_it_cannot_play(aitai):
    done = aitai("eval", "rival:fixed", "--family", "guessing", *INSTANT, code=2)
    assert "a task of one turn" in done.stderr


@pytest.mark.parametrize(
    ("way", "operation", "obeys"),
    [
        ("renamed", Place, True),
        ("renamed", Kind, False),
        ("shuffled", Kind, True),
        ("shuffled", Place, False),
    ],
)
def test_a_baseline_varies_the_examples_blindly_and_so_suits_only_some_rules(way, operation, obeys):
    family = aitai.create_plugin("task_family", "rules")
    tasks = (family.task(seed, "small") for seed in range(99))
    task = next(each for each in tasks if isinstance(each.rule, operation))
    exec(from_examples(task, way), names := {})
    assert len(set(names["pairs"])) > len(task.examples)
    assert all(task.rule.answer(prompt) == answer for prompt, answer in names["pairs"]) == obeys


def test_trials_without_experiments_are_refused():
    settings = {"policy.name": "rival", "policy.method": "tpe", "policy.trials": 4}
    with pytest.raises(aitai.ConfigError, match=r"episode\.experiments = 4"):
        aitai.load_setup(None, settings)
