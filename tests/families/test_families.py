import asyncio
import json
import random
import re

import pytest

import aitai as api
from aitai import Item, create_plugin, open_taskset
from aitai_authoring import trivial_score
from aitai_authoring.template import Template, item
from aitai_families import shared
from support.plugins import InstantBackend, encoded
from support.steered import Steered

NAMES = ["triage", "multi-hop", "extraction", "normalising", "arithmetic", "tool-choice"]
INTERACTIVE = ["lookup", "guessing"]


def faults(family):
    async def failed():
        checks = api.run_checks("task_family", family)
        return {each.name: each.detail async for each in checks if not each.passed}

    return asyncio.run(failed())


def test_the_families_are_listed_and_can_be_shown(aitai):
    assert [each["name"] for each in aitai.json("family", "list")][:8] == NAMES + INTERACTIVE
    assert "train.jsonl (read-only, 96 lines)" in aitai("family", "show", "triage").stdout


@pytest.mark.parametrize("name", NAMES)
def test_any_seed_gives_a_new_task_on_which_guessing_scores_little(name):
    family, seeds = create_plugin("task_family", name), range(10**9, 10**9 + 25)
    assert len({family.task(seed, "small").files["train.jsonl"] for seed in seeds}) == 25
    for seed in seeds[:5]:
        assert trivial_score(family, family.hidden(seed, "small", random.Random(0))) < 0.5


@pytest.mark.parametrize("name", NAMES)
def test_a_reference_job_pays_the_right_reply_most(name, sandbox):
    family = create_plugin("task_family", name)
    task = family.task(0, "small")
    answers = [json.loads(line)["answer"] for line in task.files["train.jsonl"].splitlines()]
    wrong = next(each for each in answers if each != answers[0])

    async def score():
        files = encoded({**family.reference_job(task), **task.files})
        async with open_taskset(files, sandbox, seconds=60, seed=0) as taskset:
            replies = [answers[0], f"Let me see.\nAnswer: {answers[0]}", wrong, "", "²"]
            return await taskset.score([(0, reply) for reply in replies])

    right, reasoned, *others = asyncio.run(score())
    assert right == reasoned > max(others)


@pytest.mark.parametrize("name", INTERACTIVE)
@pytest.mark.parametrize("level", ["small", "full"])
def test_a_reference_job_tells_the_model_what_the_hidden_test_would(name, level, sandbox):
    family = create_plugin("task_family", name)
    task = family.task(0, level)
    item = Item(**json.loads(task.files["train.jsonl"].splitlines()[0]))
    move = next(iter(item.state))
    if (name, level) == ("lookup", "full"):
        move = f'<tool_call>{{"name": "lookup", "arguments": {{"name": "{move}"}}}}</tool_call>'
    replies = iter([move, item.answer])

    async def sample(chats):
        return {0: next(replies)}

    async def play():
        files = encoded({**family.reference_job(task), **task.files})
        async with open_taskset(files, sandbox, seconds=60, seed=0) as taskset:
            return await taskset.play([0], sample, turns=task.limits.turns, lead_in="")

    [rollout] = asyncio.run(play())
    assert rollout.chat[-2].content == family.respond(item, [move]) and rollout.reward >= 1
    assert family.respond(item, [move, item.answer]) is None


def test_a_binary_search_wins_the_hidden_game_and_deaf_guesses_do_not(tmp_path):
    given, backend = api.load_setup().task("guessing", 0), InstantBackend()

    async def search(request):
        guesses = []
        for chat in request.chats:
            low, high = map(int, re.findall(r"\d+", chat[0].content))
            for reply, hint in zip(chat[1::2], chat[2::2], strict=True):
                guess = int(reply.content.removeprefix(given.task.lead_in))
                low, high = (guess + 1, high) if "More" in hint.content else (low, guess - 1)
            guesses.append(str((low + high) // 2))
        return guesses

    backend.generate = search
    answers = Steered(backend=backend).work(
        lambda orchestrator, _: orchestrator.answer(given, given.hidden, "any", None), tmp_path
    )
    assert set(answers.scores) == {1} and set(map(len, answers.earlier)) == {0, 1, 2}
    assert trivial_score(given.family, given.hidden, turns=3) == pytest.approx(3 / 7)


def test_a_family_of_several_turns_must_respond():
    deaf = type(
        "Deaf", (type(create_plugin("task_family", "guessing")),), {"respond": lambda *_: 7}
    )
    assert list(faults(deaf())) == ["later turns"]


def test_triage_routes_the_same_topic_differently_from_task_to_task():
    family = create_plugin("task_family", "triage")
    items = [each for seed in range(20) for each in family.hidden(seed, "small", random.Random(0))]
    assert len({each.answer for each in items if "postman" in each.prompt}) > 2


@pytest.mark.parametrize(
    ("reply", "score"),
    [(" Red.", 1), ("Blue?\n**Answer:** red", 1), ("red, blue", 0), ("redder", 0), ("not red", 0)],
)
def test_a_reply_must_start_with_the_answer_and_offer_no_other(reply, score):
    assert shared.score(Item("", "red", ("red", "blue")), reply) == score


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        ("1200.", 1),
        ("Answer: $1,200.00", 1),
        ("12000", 0),
        ("1200.5", 0),
        ("-1200", 0),
        (".1200", 0),
        ("1200 or 1300", 0),
    ],
)
def test_a_number_must_be_exact_and_alone(reply, score):
    assert shared.score_number(Item("", "1200"), reply) == score


def public_items(self, seed, level, rng):
    return [item(seed, random.Random(seed), hidden=False), item(seed, rng, hidden=True)]


@pytest.mark.parametrize(
    ("check", "method", "broken"),
    [
        ("determinism", "task", lambda _, s, level: Template().task(random.random(), level)),
        ("distinct tasks", "task", lambda _, s, level: Template().task(0, level)),
        ("private items", "hidden", lambda _, s, v, r: Template().hidden(s, v, random.Random(0))),
        ("no overlap", "hidden", public_items),
        ("right answers", "score", lambda _, item, reply: 0.0),
        ("degenerate replies", "score", lambda _, item, reply: float(item.answer in reply)),
        ("degenerate replies", "score", lambda _, i, r: float(r.strip() in i.answer)),
        ("reference job", "reference_job", lambda *_: {"job.toml": "", "taskset.py": ""}),
        ("reference job", "reference_job", lambda *_: 1 / 0),
    ],
)
def test_each_check_catches_its_mistake_and_no_other_does(check, method, broken):
    assert list(faults(type("Broken", (Template,), {method: broken})())) == [check]


def test_a_new_family_works_by_its_path_and_is_never_overwritten(aitai, tmp_path):
    aitai("family", "new", "my-words")
    assert aitai.json("family", "check", "my-words.py", "--set", "sandbox.name=landlock")["passed"]
    plan = aitai.json(
        "run",
        "--dry-run",
        "--set",
        "tasks.train=[my-words.py]",
        "--set",
        "policy.name=scripted",
        "--set",
        "backend.name=instant",
    )
    assert plan["episodes"] > 0
    (tmp_path / "my-words.py").write_text("\nfamily = undefined")
    assert "exists" in aitai("family", "new", "my-words", code=2).stderr
    assert "my-words.py:2: NameError" in aitai("family", "show", "my-words.py", code=2).stderr


def test_a_reference_job_that_does_not_learn_fails_the_check(aitai):
    settings = ["--set", "backend.name=instant", "--set", "sandbox.name=landlock"]
    [*_, last] = aitai.json("family", "check", "echo", "--learn", *settings, code=1)["checks"]
    assert not last["passed"] and "trained 0.25" in last["fault"]
