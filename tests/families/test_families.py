import asyncio
import json
import operator
import random
import re
import runpy
import statistics
import sys
import tempfile

import attrs
import pytest

import aitai as api
from aitai import Item, create_plugin, open_taskset
from aitai.api import run_checks
from aitai.tasks.blind import trivial_score
from aitai_families import score, score_number
from support.cli import call, sets
from support.plugins import InstantBackend, encoded, prompts
from support.steered import CHOSEN, Steered

NAMES = ["triage", "multi-hop", "extraction", "normalising", "arithmetic", "tool-choice"]
INTERACTIVE = ["lookup", "guessing"]


def faults(family):
    async def failed():
        checks = run_checks("task_family", family)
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


@pytest.mark.parametrize("name", [*NAMES, *INTERACTIVE, "rules", "rules-unseen"])
def test_a_bundled_family_passes_every_check_at_both_levels(name, monkeypatch):
    monkeypatch.setattr("aitai.testing.family.SEEDS", [0])
    assert faults(create_plugin("task_family", name)) == {}


def without_sft(task):
    return attrs.evolve(task, limits=attrs.evolve(task.limits, job_tables=()))


@pytest.mark.parametrize("name", NAMES)
def test_a_reference_job_pays_the_right_reply_most(name, sandbox):
    family = create_plugin("task_family", name)
    task = without_sft(family.task(0, "small"))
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
    task = without_sft(family.task(0, level))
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


def test_the_supervised_lookup_job_teaches_the_exchange_of_the_hidden_test(sandbox):
    family = create_plugin("task_family", "lookup")
    task = family.task(0, "small")
    item = Item(**json.loads(task.files["train.jsonl"].splitlines()[0]))

    async def demonstrations():
        files = encoded({**family.reference_job(task), **task.files})
        async with open_taskset(files, sandbox, seconds=60, seed=0) as taskset:
            return taskset.prompts, await taskset.completions(task.lead_in)

    prompts, replies = asyncio.run(demonstrations())
    exchange = [item.prompt, task.lead_in + replies[0], family.respond(item, [replies[0]])]
    assert [each.content for each in prompts[1]] == exchange and family.score(item, replies[1])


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
    assert 3 / 7 <= trivial_score(given.family, given.hidden, turns=3) < 0.6


def test_a_family_of_several_turns_must_respond():
    deaf = type(
        "Deaf", (type(create_plugin("task_family", "guessing")),), {"respond": lambda *_: 7}
    )
    assert list(faults(deaf())) == ["later turns"]


@pytest.mark.parametrize(
    ("reply", "earns"),
    [("Olga. Olga lives in Rome", 1), ("Rome", 1), ("Olga", 0), ("Olga, of Rome or Oslo", 0)],
)
def test_a_reply_to_two_hops_may_name_the_person_in_between(reply, earns):
    family = create_plugin("task_family", "multi-hop")
    assert family.score(Item("Where?", "Rome", ("Oslo", "Rome")), reply) == earns


def test_the_small_level_of_multi_hop_needs_two_facts():
    for item in create_plugin("task_family", "multi-hop").hidden(0, "small", random.Random(0)):
        asked, tie = re.search(r"of (\w+)'s (\w+)\.$", item.prompt).groups()
        between = re.search(rf"{asked}'s {tie} is (\w+)", item.prompt)[1]
        assert between != asked and re.search(rf"{between} [a-z ]+ {item.answer}\.", item.prompt)


def test_triage_routes_the_same_topic_differently_from_task_to_task():
    family = create_plugin("task_family", "triage")
    items = [each for seed in range(20) for each in family.hidden(seed, "small", random.Random(0))]
    assert len({each.answer for each in items if "postman" in each.prompt}) > 2


@pytest.mark.parametrize(
    ("reply", "earns"),
    [(" Red.", 1), ("Blue?\n**Answer:** red", 1), ("red, blue", 0), ("redder", 0), ("not red", 0)],
)
def test_a_reply_must_start_with_the_answer_and_offer_no_other(reply, earns):
    assert score(Item("", "red", ("red", "blue")), reply) == earns


@pytest.mark.parametrize("name", ["triage", "multi-hop", "extraction", "tool-choice"])
def test_at_the_full_level_a_sentence_may_give_the_answer_if_it_gives_no_other(name):
    family = create_plugin("task_family", name)
    item = family.hidden(0, "full", random.Random(0))[0]
    other = next(each for each in item.choices if each != item.answer)
    endings = [item.answer, other, f"{item.answer} or {other}", "unclear"]
    scores = [family.score(item, f"Not {other}.\nAnswer: I think it is {e}.") for e in endings]
    assert scores == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("reply", "earns"),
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
def test_a_number_must_be_exact_and_alone(reply, earns):
    assert score_number(Item("", "1200"), reply) == earns


def new_family():
    """The names in the file that `aitai family new` writes."""
    with tempfile.TemporaryDirectory() as scratch:
        call("family", "new", f"{scratch}/template")
        return runpy.run_path(f"{scratch}/template.py")


Template, item = operator.itemgetter("TemplateFamily", "item")(new_family())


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
        ("variants", "variants", lambda _, item, rng: {"order": item}),
        ("reference job", "reference_job", lambda *_: {"job.toml": "", "taskset.py": ""}),
        ("reference job", "reference_job", lambda *_: 1 / 0),
    ],
)
def test_each_check_catches_its_mistake_and_no_other_does(check, method, broken):
    assert list(faults(type("Broken", (Template,), {method: broken})())) == [check]


PEOPLE = ["Ann", "Bob", "Cy", "Di", "Ed", "Flo"]


def chains(rng, hidden):
    """Two hops, with the facts of each chain side by side."""
    people, cities = rng.sample(PEOPLE, 6), rng.sample(["Rome", "Oslo", "Lima"], 3)
    facts = [
        f"{a}'s boss is {b}. {b} lives in {c}."
        for a, b, c in zip(people, people[3:], cities, strict=False)
    ]
    asked, question = rng.randrange(3), "Name the city of" if hidden else "Where is"
    return Item(
        f"{' '.join(facts)}\n{question} {people[asked]}'s boss?", cities[asked], tuple(cities)
    )


def picking(pick, names=PEOPLE):
    def make(rng, hidden):
        three = rng.sample(names, 3)
        return Item(f"Note {rng.random()}: {', '.join(three)}.", pick(three), tuple(three))

    return make


def larger(rng, hidden):
    a, b = rng.sample(range(hidden, 10**6, 2), 2)
    return Item(f"Pick from {a} and {b}.", str(max(a, b)))


def cued(cues):
    def make(rng, hidden):
        answer = rng.choice(sorted(cues))
        return Item(f"Case {rng.randrange(10**8, 10**9)} {cues[answer][hidden]}", answer)

    return make


class Made(Template):
    def __init__(self, make):
        self.make = make

    def task(self, seed, level):
        rng = random.Random(seed)
        rows = [json.dumps(attrs.asdict(self.make(rng, False))) for _ in range(60)]
        return attrs.evolve(super().task(seed, level), files={"train.jsonl": "\n".join(rows)})

    def hidden(self, seed, level, rng):
        return [self.make(rng, True) for _ in range(96)]

    def score(self, item, reply):
        return float(reply.strip() == item.answer)


@pytest.mark.parametrize(
    ("make", "rule"),
    [
        (chains, "the choice in the sentence 1 after the one that is asked about"),
        (picking(lambda three: three[1]), "choice 2 of the prompt"),
        (picking(lambda three: max(three, key=len), ["Al", "Bob", "Cleo", "Diana"]), "longest"),
        (larger, "the largest number"),
        (cued({"yes": ["is hot", "so hot"], "no": ["is icy", "so icy"]}), "alike in wording"),
        (cued({"yes": ["a", "b"], "no": ["c" * 9, "d" * 9]}), "alike in length"),
    ],
)
def test_a_family_that_a_blind_rule_solves_fails_the_check(make, rule):
    [(check, fault)] = faults(Made(make)).items()
    assert check == "blind rules" and rule in fault and "scores 1.00" in fault


def test_the_reward_pays_nothing_for_a_blind_rule_and_luck_does_not_raise_the_floor():
    flawed, sound = Made(chains), create_plugin("task_family", "multi-hop")
    assert trivial_score(flawed, flawed.hidden(0, "small", random.Random(0))) == 1
    floors = [trivial_score(sound, sound.hidden(0, "small", random.Random(i))) for i in range(8)]
    assert statistics.fmean(floors) < 0.42


OFFICIAL = """\
import json
from aitai import Item, Limits, Task
from aitai_families import plain_job, score
from rows import TEST, TRAIN

class Official:
    fixed_test, score, reference_job = True, staticmethod(score), staticmethod(plain_job)

    def task(self, seed, level):
        rows = "".join(json.dumps({"prompt": p, "answer": a}) + "\\n" for p, a in TRAIN)
        limits = Limits(models=("a/model",))
        return Task(brief="Sort.", files={"train.jsonl": rows}, limits=limits, reply_tokens=2)

    def hidden(self, seed, level, rng):
        return [Item(prompt, answer, ("card", "card lost")) for prompt, answer in TEST]

family = Official()
"""


@pytest.mark.parametrize(
    ("row", "failed"),
    [
        ("it is gone for good", []),
        ("It is gone!", ["no overlap"]),
        ("Q: it is gone\nA: card lost", ["no overlap"]),
    ],
)
def test_a_family_can_use_a_fixed_test_a_file_beside_it_and_our_scorer(tmp_path, row, failed):
    """Each case has a module `rows` of its own."""
    test = [("it is gone", "card lost"), ("send a new one", "card")]
    (tmp_path / "rows.py").write_text(f"TEST = {test}\nTRAIN = {[(row, 'card lost')]}")
    (tmp_path / "official.py").write_text(OFFICIAL)
    family = create_plugin("task_family", str(tmp_path / "official.py"))
    assert list(faults(family)) == failed and "rows" not in sys.modules
    assert family.score(Item("", "card", ("card", "card lost")), "card lost") == 0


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


class ByHeart(InstantBackend):
    """Its trained model knows the prompts of one test, and nothing else."""

    def __init__(self, items):
        super().__init__()
        self.known = {item.prompt: item.answer for item in items}

    async def generate(self, request):
        return [self.known.get(p, "") if request.adapter else "" for p in prompts(request)]


@pytest.mark.parametrize(
    ("known", "failed"),
    [(20, ["reference job learns"]), (96, ["variant: names", "variant: order"])],
)
def test_a_reference_must_learn_and_hold_up_under_the_variants(
    known, failed, monkeypatch, tmp_path
):
    steered = Steered(backend=ByHeart(api.load_setup().task("multi-hop", 0).hidden[:known]))
    monkeypatch.setattr("aitai.testing.family.SEEDS", [0])
    steered.install(monkeypatch, tmp_path)
    done = call("family", "check", "multi-hop", "--learn", "--json", *sets(CHOSEN), code=1)
    found = json.loads(done.stdout)["checks"]
    assert [each["name"] for each in found if not each["passed"]] == failed
