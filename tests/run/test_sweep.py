"""`aitai sweep`, and `aitai compare` on the runs that it leaves."""

import json
import re
import statistics
from xml.etree import ElementTree

import pytest
import tomli_w

import aitai
from aitai.config.run import override
from aitai.config.sweep import read_sweep
from aitai.run.setup import run_setup
from run.harness import Harness
from support import guides, plugins
from support.cli import call
from support.steered import CHOSEN

SHARED = plugins.QUICK | CHOSEN | {"steps": 2, "evaluation.every": 2}
HEAD = 'config = "run.toml"\nseeds = [0, 1]\n'
TWO = HEAD + '[arms.a]\n[arms.b]\nalgorithm = "rest-em"\n'


class Lab(Harness):
    def sweep(self, text, *words, code=0):
        (files := self.folder.parent / "files").mkdir(exist_ok=True)
        (files / "run.toml").write_text(tomli_w.dumps(override({}, SHARED)))
        (files / "sweep.toml").write_text(text)
        done = call("sweep", files / "sweep.toml", "--out", self.folder, *words, code=code)
        return json.loads(done.stdout) if "--json" in words else done.output


@pytest.fixture
def lab(tmp_path, monkeypatch):
    (lab := Lab(tmp_path / "out")).install(monkeypatch, tmp_path)
    monkeypatch.chdir(tmp_path)
    return lab


@pytest.fixture
def undrawn(monkeypatch):
    """The figures take longer than these runs."""
    monkeypatch.setattr("aitai_report.curves.write", lambda *_: [])


def late(run):
    return [e for e in aitai.read_run(run).episodes if e.step == 2 and not e.held_out]


def test_arms_are_compared_seed_by_seed_and_drawn(lab):
    arms = '[arms.a]\n[arms.twin]\nalgorithm = "grpo"\n[arms.idle]\nepisode.max_turns = 1\n'
    sample = lab.policy.sample

    async def slow(request):
        return await sample(request) if request.earlier else plugins.turn(text="Hm.")

    lab.policy.sample = slow
    found = lab.sweep(HEAD.replace("1]", "1, 2]") + arms, "--json")
    a, twin, idle = found["arms"]
    assert [each["name"] for each in found["arms"]] == ["a", "twin", "idle"]
    means = [statistics.fmean(e.reward.total for e in late(run)) for run in a["runs"]]
    width = 4.3027 * statistics.stdev(means) / 3**0.5
    assert a["seeds"] == [0, 1, 2] and a["reward"]["mean"] == pytest.approx(statistics.fmean(means))
    assert idle["difference"]["high"] == pytest.approx(width - a["reward"]["mean"], abs=1e-3)
    assert (idle["verdict"], idle["same_tasks"], idle["same_as"]) == ("lower", True, None)
    assert idle["held_out"]["difference"]["mean"] < 0
    assert (twin["verdict"], twin["same_as"]) == ("same", "a")
    assert twin["difference"] == {"mean": 0, "low": 0, "high": 0, "n": 3}
    assert json.loads((lab.folder / "sweep.json").read_text())["arms"] == found["arms"]

    page, *figures = found["figures"]
    assert (
        len(figures) == 4 and "twin has the same settings as a" in (lab.folder / page).read_text()
    )
    drawing = ElementTree.parse(lab.folder / "training-reward.svg")
    assert {"a", "twin", "idle"} <= set(drawing.getroot().itertext())
    assert len(drawing.findall(".//*[@id='band']")) == 3

    # The same runs, in any order of seeds, are the same arms to `compare`.
    settings = {k: v for k, v in SHARED.items() if k != "policy.name"}
    aitai.evaluate_agent(
        "rival:random", tasks=1, out="base", settings=settings | {"tasks.stages": ["rl"]}
    )
    runs = [*a["runs"], *reversed(idle["runs"]), twin["runs"][0]]
    drawn = ["--out", "drawn", "--baseline", "base"]
    again = json.loads(call("compare", *runs, *drawn, "--json").stdout)
    assert [each["seeds"] for each in again["arms"]] == [[0, 1, 2], [2, 1, 0], [0]]
    assert again["arms"][1]["difference"] == pytest.approx(idle["difference"])
    has_baseline = {p.name for p in lab.folder.parent.glob("drawn/*") if "rival" in p.read_text()}
    assert has_baseline == {"held-out-reward.svg", "held-out-gain.svg"}


def test_a_stopped_sweep_goes_on_where_it_was_and_says_what_is_noise(lab, undrawn):
    trained = []

    def fail_once(request):
        trained.append(request.episode)
        if len(trained) == 10:
            raise aitai.AitaiError("The disk is gone.")

    lab.before(lab.backend, "train", fail_once)
    assert "--resume" in lab.sweep(TWO, code=1)
    first = aitai.read_run(lab.folder / "arms/a/seed-0")
    assert "holds a sweep" in lab.sweep(TWO, code=2)
    plan = lab.sweep(TWO, "--resume", "--dry-run", "--json")
    assert plan["runs"] == 3 and 12 < plan["episodes"] < 18
    assert {each["time_basis"] for each in plan["arms"]} == {"pace"}
    assert re.search(r"^b .* within noise", lab.sweep(TWO, "--resume"), re.MULTILINE)
    assert aitai.read_run(first.folder) == first
    assert [len(aitai.read_run(r).episodes) for r in lab.folder.glob("arms/*/*")] == [6] * 4
    changed = lab.sweep(TWO.replace('algorithm = "rest-em"', ""), "--resume", code=2)
    assert "In the arm b" in changed and "'rest-em' -> 'grpo'" in changed


def test_a_resume_refuses_an_arm_that_lost_a_key_or_whose_file_changed(lab, undrawn, tmp_path):
    source = "class Zero:\n  def advantages(self, r): return [0] * len(r)\nalgorithm = Zero()\n"
    (tmp_path / "mine.py").write_text(source)
    text = 'config = "run.toml"\nseeds = [0]\n[arms.a]\nalgorithm = "mine.py"\ntasks.seconds = 50\n'
    lab.sweep(text)
    assert "tasks.seconds: 50.0 -> None" in lab.sweep(
        text.partition("tasks")[0], "--resume", code=2
    )
    (tmp_path / "mine.py").write_text(source.replace("0", "1"))
    assert "mine.py: it began with" in lab.sweep(text, "--resume", code=2)


def test_an_arm_with_another_reward_is_judged_by_its_gain(lab, undrawn):
    said = lab.sweep(HEAD + "[arms.a]\n[arms.rich]\nreward.validation = 5\n")
    assert re.search(r"^rich .* \+4\.650 .* within noise", said, re.MULTILINE)
    assert "its verdict is on the gain" in said


def test_a_paid_sweep_is_priced_and_starts_nothing_without_a_budget(lab):
    async def preflight(workload):
        return []

    lab.backend.quote = lambda work: aitai.Quote(expected_usd=work.episodes / 2, episode_usd=1)
    lab.backend.preflight = preflight
    text = TWO.replace("[arms.a]", "[arms.a]\nbudget_usd = 10")
    plan = lab.sweep(text, "--dry-run", "--json")
    assert (plan["runs"], plan["episodes"], plan["expected_usd"]) == (4, 24, 12)
    assert (plan["expected_seconds"], plan["budget_usd"]) == (24 * 45, 20)
    said = lab.sweep(text, "--dry-run")
    assert "rests on the tasks' limits" in said and "it is not set" in said
    assert "The arm b needs a budget" in lab.sweep(text, code=2)
    assert not lab.folder.exists()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[arms.a]", "needs seeds"),
        ("seeds = 3\n[arms.a]", "seeds must be a list"),
        ("seeds = [1, 1]\n[arms.a]", "listed twice"),
        ("seeds = [0]", "needs arms"),
        ("seeds = [0]\n[arm.a]", "Did you mean arms?"),
        ("seeds = [0]\n[arms]\nsteps = 1", "arms.steps must be a table"),
        ('seeds = [0]\n[arms."../a"]', "a folder of its own"),
        ("seeds = [0]\n[arms.a]\n[arms.A]", "a folder of its own"),
        ("seeds = [0]\n[arms.a]\nseed = 4", "sets a seed"),
        (HEAD + '[arms.a]\n[arms.b]\nalgorithm = ""', "In the arm b: There is no algorithm"),
        ('config = "gone.toml"\nseeds = [0]\n[arms.a]', "gone.toml"),
        (HEAD + "[arms.a]\n[arms.b]\nstep = 1", "In the arm b: Unknown config key step"),
    ],
)
def test_a_slip_in_the_file_is_named_before_anything_runs(lab, text, said):
    assert said in lab.sweep(text, code=2)
    assert not lab.folder.exists()


def test_the_example_has_an_arm_for_each_algorithm():
    sweep = read_sweep(guides.ROOT / "examples/sweeps/algorithms.toml")
    chosen = {run_setup(sweep.config, keys).settings["algorithm"] for keys in sweep.arms.values()}
    assert chosen == {"grpo", "risk-seeking", "rest-em"}
