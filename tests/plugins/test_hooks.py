"""Hooks are called through pluggy, so its ordering and its wrappers work."""

import math

import attrs
import pytest

import aitai
from run.harness import Harness
from support import guides

EXAMPLE = guides.ROOT / "examples" / "method"


@pytest.fixture
def lab(tmp_path):
    return Harness(tmp_path / "run")


def test_the_example_package_adds_an_algorithm_and_a_reward(lab, monkeypatch):
    assert sum(len(each.read_text().splitlines()) for each in EXAMPLE.glob("*.*")) < 60
    monkeypatch.syspath_prepend(EXAMPLE)
    lab.plugins.append(__import__("aitai_method"))
    reward = {"name": "thrifty", "per_thousand_tokens": 10}
    lab.run({"steps": 1, "tasks.held_out": [], "algorithm": "ranks", "reward": reward})
    for episode in lab.episodes.values():
        assert episode.reward.total == pytest.approx(episode.job.gain - 0.03)
        assert episode.reward.extra == {"gain": episode.job.gain, "cost": pytest.approx(0.03)}
    gains = {name: each.job.gain for name, each in lab.episodes.items()}
    assert len(set(gains.values())) == 4
    ranks = dict(zip(sorted(gains, key=gains.get), [-0.75, -0.25, 0.25, 0.75], strict=True))
    assert dict(lab.policy.updates[0]) == ranks


def test_a_wrapper_can_change_a_bundled_plugin_and_runs_once_around_the_observers(lab):
    class Doubled:
        def advantages(self, rewards):
            return [2 * each for each in aitai.advantages(rewards)]

    class Wrappers:
        @aitai.hookimpl(wrapper=True)
        def aitai_algorithms(self):
            offers = yield
            return [[attrs.evolve(p, create=lambda _: Doubled()) for p in each] for each in offers]

        @aitai.hookimpl(wrapper=True)
        def aitai_event(self, event):
            lab.events.append("before")
            yield
            lab.events.append("after")

    lab.plugins.append(Wrappers())
    lab.run({"steps": 1, "tasks.held_out": []})
    rewards = {name: each.reward.total for name, each in lab.episodes.items()}
    mean = sum(rewards.values()) / 4
    assert dict(lab.policy.updates[0]) == pytest.approx(
        {k: 2 * (v - mean) for k, v in rewards.items()}
    )
    assert lab.events[-3:] == ["before", aitai.RunEnded(state="finished"), "after"]


@pytest.mark.parametrize(("tryfirst", "replaced"), [(False, False), (True, True)])
def test_only_tryfirst_takes_the_name_of_a_bundled_plugin(tryfirst, replaced):
    class Mine:
        @aitai.hookimpl(tryfirst=tryfirst)
        def aitai_algorithms(self):
            return [aitai.Plugin("grpo", "Mine.", lambda _: None)]

    setup = aitai.load_setup(plugins=[Mine()])
    assert (setup.plugin("algorithm", "grpo").description == "Mine.") is replaced
    assert aitai.block_on(first(setup.doctor())).passed is replaced


async def first(checks):
    return await anext(checks)


def test_a_wrapper_that_fails_is_reported_and_the_plugins_stay():
    class Broken:
        @aitai.hookimpl(wrapper=True)
        def aitai_rewards(self):
            yield
            raise RuntimeError("Oops.")

    setup = aitai.load_setup(plugins=[Broken()])
    assert setup.settings["reward.name"] == "teaching"
    assert "RuntimeError: Oops." in aitai.block_on(first(setup.doctor())).detail


def test_a_plugin_says_what_it_opens_how_it_ranks_and_what_doctor_checks():
    class Mine:
        async def doctor(self, options):
            yield aitai.Check("driver", passed=False, detail="Install it.")

        @aitai.hookimpl
        def aitai_policy_trainers(self):
            opens = {"mine:agent": {}}.get
            return [aitai.Plugin("mine", "", lambda _: None, opens=opens, doctor=self.doctor)]

        @aitai.hookimpl
        def aitai_sandbox_executors(self):
            landlock = aitai.list_plugins("sandbox_executor")["landlock"]
            return [attrs.evolve(landlock, name="best", priority=99)]

    async def examine(setup):
        return [each async for each in setup.doctor()], (await setup.sandbox())[0]

    setup = aitai.load_setup(agent="mine:agent", plugins=[Mine()])
    checks, sandbox = aitai.block_on(examine(setup))
    assert (setup.settings["policy.name"], sandbox) == ("mine", "best")
    assert aitai.Check("driver", False, "Install it.") in checks


def test_an_algorithm_takes_options_from_its_table():
    @attrs.frozen
    class Options:
        scale: float = 1.0

    class Mine:
        @aitai.hookimpl
        def aitai_algorithms(self):
            return [aitai.Plugin("scaled", "", lambda options: options, options=Options)]

    setup = aitai.load_setup(None, ["algorithm=scaled", "algorithm.scale=2"], plugins=[Mine()])
    assert setup.create("algorithm") == Options(2.0)


@pytest.mark.parametrize("chosen", ["algorithm.name", "reward.name"])
def test_a_method_that_gives_no_finite_number_stops_the_run_before_an_update(lab, chosen):
    class Broken:
        def advantages(self, rewards):
            return [math.nan] * len(rewards)

        def reward(self, request):
            return aitai.Reward(total=math.inf)

        @aitai.hookimpl
        def aitai_algorithms(self):
            return [aitai.Plugin("broken", "", lambda _: self)]

        aitai_rewards = aitai_algorithms

    lab.plugins.append(Broken())
    with pytest.raises(aitai.AitaiError, match="finite"):
        lab.run({chosen: "broken"})
    assert lab.policy.updates == []


def test_a_plugins_defaults_go_over_the_bundled_ones():
    class Mine:
        @aitai.hookimpl
        def aitai_defaults(self):
            return {"algorithm.name": "grpo", "policy.name": "rival", "tasks.train": ["lookup"]}

    found = aitai.load_setup(plugins=[Mine()]).settings
    keys = "algorithm", "policy.name", "tasks.train", "backend.name"
    assert [found[each] for each in keys] == ["grpo", "rival", ["lookup"], "local"]


@pytest.mark.parametrize("alarms", [lambda: 1 / 0, lambda: 7, lambda: ["words"]])
def test_a_faulty_alarm_hook_does_not_end_the_run(lab, alarms):
    class Faulty:
        @aitai.hookimpl
        def aitai_alarms(self):
            return alarms()

    lab.plugins.append(Faulty())
    assert lab.run({"steps": 1}).state == "finished"


def test_a_package_with_a_damaged_list_of_entry_points_is_named(tmp_path, monkeypatch):
    (info := tmp_path / "stranger-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: stranger\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[console_scripts]\nno equals sign\n")
    monkeypatch.syspath_prepend(tmp_path)

    async def first_check():
        return await anext(aitai.load_setup().doctor())

    check = aitai.block_on(first_check())
    assert not check.passed and "entry_points.txt of stranger is damaged" in check.detail
