import asyncio
import json

import attrs
import pytest
import structlog

import aitai
from support import plugins
from support.plugins import step_of


def fail(error, when=lambda request: True):
    def action(request):
        if when(request):
            raise error

    return action


def test_each_step_updates_on_its_own_groups_and_never_on_the_held_out_family(lab):
    status = lab.run({"steps": 3, "tasks_per_step": 2, "evaluation.every": 2})
    episodes = lab.episodes
    assert (status.state, status.updates) == ("finished", 3)
    assert [each.step for each in status.held_out] == [0, 2, 3]
    for step, update in enumerate(lab.policy.updates, 1):
        for name, advantage in update:
            episode = episodes[name]
            group = [e.reward.total for e in episodes.values() if e.id[:7] == name[:7]]
            assert (episode.step, episode.family, len(group)) == (step, "echo", 4)
            assert advantage == pytest.approx(episode.reward.total - sum(group) / 4)


def test_rest_em_trains_on_the_best_of_each_group_alone(lab):
    lab.run({"steps": 1, "tasks_per_step": 3, "algorithm": "rest-em", "tasks.held_out": []})
    rewards = {name: each.reward.total for name, each in lab.episodes.items()}
    tops = {name[:7]: max(v for k, v in rewards.items() if k[:7] == name[:7]) for name in rewards}
    best = {name: 1.0 for name, value in rewards.items() if value == tops[name[:7]]}
    assert dict(lab.policy.updates[0]) == best and 3 <= len(best) < 12


def test_the_agent_sees_no_hidden_item_and_no_reference_job(lab):
    seen, hidden = [], set()
    lab.before(lab.policy, "sample", lambda request: seen.append(repr(request)))
    lab.before(lab.backend, "generate", lambda request: hidden.update(plugins.prompts(request)))
    lab.run()
    stored = [path.read_text() for path in lab.folder.glob("episodes/*/transcript.json")]
    assert len(stored) == 10 and len(hidden) == 36
    assert not any(prompt in text for prompt in hidden for text in seen + stored)
    assert not any("ExampleTaskset" in text for text in seen)


@pytest.mark.parametrize("allowed", [0, 1, 2])
def test_no_episode_is_staler_than_allowed_and_slow_jobs_still_count(lab, allowed):
    staleness = []

    def note(request):
        staleness.append(step_of(request.episode) - 1 - len(lab.policy.updates))

    lab.before(lab.policy, "sample", note)
    lab.before(lab.backend, "train", lambda r: asyncio.sleep(0.2 * r.episode.endswith("-00")))
    lab.run({"steps": 4, "max_off_policy_steps": allowed, "tasks.held_out": []})
    assert (min(staleness), max(staleness)) == (0, allowed)
    assert [update[0][0] for update in lab.policy.updates] == [f"000{n}-00-00" for n in range(1, 5)]


def test_an_episode_that_could_not_be_scored_is_left_out_of_its_group(lab):
    tries = []
    lost = fail(
        aitai.InfraError("down"), lambda r: r.episode == "0001-00-01" and not tries.append(1)
    )
    lab.before(lab.backend, "train", lost)
    status = lab.run({"steps": 1})
    rewards = [e.reward.total for e in lab.episodes.values() if e.reward and not e.held_out]
    assert (len(tries), len(rewards), status.steps[0].infra_failed) == (3, 3, 1)
    assert status.steps[0].reward == pytest.approx(sum(rewards) / 3)
    assert "0001-00-01" not in dict(lab.policy.updates[0])
    assert sum(dict(lab.policy.updates[0]).values()) == pytest.approx(0)


def test_a_streak_of_faults_pauses_the_run_and_a_resume_tries_again(lab):
    lab.before(
        lab.backend, "train", fail(aitai.InfraError("No GPU."), lambda r: r.episode > "0002")
    )
    with pytest.raises(aitai.AitaiError, match=r"4 episodes in a row .* No GPU"):
        # A held-out job that ended late would break the streak.
        lab.run({"tasks.held_out": []})
    assert (lab.status.state, len(lab.status.steps), lab.backend.closed) == ("paused", 1, True)
    lab.backend = plugins.InstantBackend()
    assert lab.run(resume=True).state == "finished"
    assert {each.job.status for each in lab.episodes.values()} == {"ok"}


@pytest.mark.parametrize("error", [RuntimeError("bug"), SystemExit(3)])
def test_an_observer_cannot_bring_a_run_down(lab, error):
    class Observer:
        @aitai.hookimpl
        def aitai_event(self, event):
            raise error

    lab.plugins.insert(0, Observer())
    assert lab.run().state == "finished"
    assert lab.events[-1] == aitai.RunEnded(state="finished")


def alarms(lab):
    shown = [each for each in lab.events if isinstance(each, aitai.Alarm)]
    assert tuple(shown) == lab.status.alarms
    return [(each.step, each.kind) for each in shown]


def test_a_healthy_run_raises_no_alarm(lab):
    lab.run({"steps": 3})
    assert alarms(lab) == []


def test_identical_jobs_and_flat_groups_raise_alarms_and_no_update(lab):
    sample = lab.policy.sample
    lab.policy.sample = lambda request: sample(attrs.evolve(request, seed=0, episode="same"))
    assert lab.run({"steps": 1}).updates == 0
    assert (alarms(lab), lab.policy.updates) == ([(1, "flat"), (1, "identical")], [])


def test_a_collapse_of_the_valid_rate_raises_an_alarm(lab):
    sample = lab.policy.sample

    async def worsening(request):
        broken = request.episode > "0005-00-00"
        return plugins.turn(plugins.call("submit")) if broken else await sample(request)

    lab.policy.sample = worsening
    lab.run({"steps": 5})
    assert alarms(lab) == [(5, "valid_rate")]


@pytest.mark.parametrize(("teaches", "raised"), [(False, [(4, "collapse")]), (True, [])])
def test_a_fall_in_entropy_is_a_collapse_only_if_the_jobs_gain_nothing(lab, teaches, raised):
    sample, generate = lab.policy.sample, lab.backend.generate

    async def ever_surer(request):
        logprob = -1.0 if step_of(request.episode) < 3 else -0.1
        return attrs.evolve(await sample(request), logprobs=(logprob,) * 3)

    lab.policy.sample = ever_surer
    if not teaches:
        lab.backend.generate = lambda request: generate(attrs.evolve(request, adapter=None))
    status = lab.run({"steps": 4, "tasks.held_out": []})
    assert [each.entropy for each in status.steps] == pytest.approx([3, 3, 0.3, 0.3])
    assert [each for each in alarms(lab) if each[1] != "flat"] == raised


def test_a_step_shows_the_kl_of_its_update(lab):
    async def update(trajectories):
        return aitai.Update(tokens=1, importance_ratio=1.0, drift=0.0, kl=0.25)

    lab.policy.update = update
    status = lab.run({"steps": 1})
    [finished] = [each for each in lab.events if isinstance(each, aitai.StepFinished)]
    assert (finished.summary.kl, status.steps[0].kl, status.held_out[-1].kl) == (0.25, 0.25, None)


@pytest.mark.parametrize(("draw", "least", "most"), [("in-turn", 12, 12), ("by-spread", 3, 9)])
def test_a_family_whose_rewards_do_not_vary_is_drawn_less(lab, draw, least, most):
    sample = lab.policy.sample

    async def silent_on_one_family(request):
        if request.task.brief.startswith("Echo"):
            return await sample(request)
        return plugins.turn()

    lab.policy.sample = silent_on_one_family
    tasks = {"tasks.train": ["echo", "arithmetic"], "tasks.held_out": [], "tasks.draw": draw}
    lab.run({"steps": 6, "tasks_per_step": 4, "episode.max_turns": 1, "group_size": 3} | tasks)
    flat = {each.task_seed for each in lab.episodes.values() if each.family == "arithmetic"}
    assert least <= len(flat) <= most


@pytest.mark.parametrize(
    ("result", "kind", "checkpoint"),
    [
        ({"drift": 0.5}, "drift", "0001"),
        ({"drift": float("nan"), "applied": False}, "not_finite", "0000"),
    ],
)
def test_a_bad_update_raises_an_alarm(lab, result, kind, checkpoint):
    async def update(trajectories):
        return aitai.Update(tokens=1, importance_ratio=1.0, **result)

    lab.policy.update = update
    assert lab.run({"steps": 1}).checkpoint.name == checkpoint
    assert alarms(lab) == [(1, kind)]


def test_a_half_written_checkpoint_leaves_the_last_good_one(lab, tmp_path):
    def half(folder):
        if len(lab.policy.updates) == 2:
            (folder / "updates.json").write_text("[[")
            raise OSError(28, "No space left on device")

    lab.before(lab.policy, "save", half)
    with pytest.raises(OSError, match="No space"):
        lab.run()
    assert (lab.status.state, lab.status.checkpoint.name) == ("failed", "0001")
    expected, lab.policy, lab.backend = (
        lab.policy.updates,
        plugins.ScriptedPolicy(),
        plugins.InstantBackend(),
    )
    lab.before(
        lab.backend, "train", fail(AssertionError("paid twice"), lambda r: "held" not in r.episode)
    )
    checkpoint = lab.run(resume=True).checkpoint
    assert json.loads((checkpoint / "updates.json").read_text()) == expected


class Charging(plugins.InstantBackend):
    def quote(self, workload):
        return aitai.Quote(expected_usd=workload.episodes * 0.5, episode_usd=1.0)

    async def preflight(self, workload):
        return []

    async def train(self, request):
        await asyncio.sleep(0.01)
        self.context.ledger.charge("gpu_seconds", 60, 0.75, request.episode)
        return await super().train(request)


def test_a_paid_run_needs_a_budget_before_anything_starts(lab):
    lab.backend = Charging()
    with pytest.raises(aitai.ConfigError, match=r"budget_usd .* at least 5\.0"):
        lab.run()
    assert not hasattr(lab.backend, "context") and not lab.folder.exists()


@pytest.mark.parametrize("paid", [False, True])
def test_the_base_model_is_scored_once_and_while_the_agent_writes_if_that_is_free(lab, paid):
    order = []
    if paid:
        lab.backend = Charging()
    lab.before(lab.policy, "sample", lambda _: asyncio.sleep(0.05))
    lab.before(lab.backend, "train", lambda _: order.append("job"))
    lab.before(lab.backend, "generate", lambda r: None if r.adapter else order.append("base"))
    lab.run({"steps": 1, "tasks.held_out": [], "budget_usd": 30})
    assert order.count("base") == 1 and order[0] == ("job" if paid else "base")


def test_the_least_budget_pays_for_starting_up_and_for_the_first_step(lab):
    lab.backend = Charging()
    lab.backend.quote = lambda _: aitai.Quote(expected_usd=1, episode_usd=1, standing_usd=0.5)
    lab.before(lab.backend, "open", lambda context: context.ledger.charge("gpu_seconds", 1, 0.4))
    with pytest.raises(aitai.ConfigError, match="at least") as refusal:
        lab.run()
    least = float(str(refusal.value).rpartition("=")[2].rstrip("."))
    with pytest.raises(aitai.AitaiError, match="raise budget_usd"):
        lab.run({"budget_usd": least})
    assert len(lab.status.steps) == 1 and lab.status.spent_usd <= least


@pytest.mark.parametrize("stale", [0, 2])
def test_a_run_stops_within_its_budget_and_goes_on_with_more(lab, stale):
    lab.backend = Charging()
    with pytest.raises(aitai.AitaiError, match="raise budget_usd"):
        lab.run({"steps": 6, "budget_usd": 13, "max_off_policy_steps": stale})
    assert lab.status.state == "out_of_budget" and 9 < lab.status.spent_usd <= 13
    status = lab.run({"budget_usd": 30}, resume=True)
    assert (status.updates, status.spent_on) == (6, {"gpu_seconds": 0.75 * 26})


def test_old_checkpoints_and_adapters_go_but_the_best_and_the_latest_stay(lab):
    status = lab.run({"steps": 8, "keep.checkpoints": 1, "keep.adapters": 2, "tasks.held_out": []})
    best = max(status.steps[1:], key=lambda each: each.reward).step - 1
    assert {int(each.name) for each in lab.folder.glob("checkpoints/*")} == {0, best, 8}
    top = sorted(lab.episodes.values(), key=lambda each: -each.job.gain)[:2]
    kept = {each.parent.name for each in lab.folder.glob("episodes/*/adapter")}
    assert kept == {each.id for each in top} | {"0008-00-02", "0008-00-03"}


def test_a_resume_may_change_only_what_alters_no_result(lab):
    @attrs.frozen
    class Options:
        workers: int = 1
        precision: int = 32

    class Offer:
        @aitai.hookimpl
        def aitai_gpu_backends(self):
            more = {"options": Options, "resumable": ["workers"]}
            return [aitai.Plugin("mine", "", lambda _: lab.backend, **more)]

    lab.plugins.append(Offer())
    lab.run({"backend.name": "mine", "budget_usd": 9})
    refused = ":\n  group_size: 4 -> 8\n  backend.precision: 32 -> 16$"
    with pytest.raises(aitai.ConfigError, match=refused):
        lab.run({"group_size": 8, "backend.precision": 16}, resume=True)
    changes = {"steps": 3, "backend.workers": 4, "keep.adapters": 1, "budget_usd": 5}
    assert lab.run(changes, resume=True).updates == 3
    assert aitai.read_run(lab.folder).config.items() >= changes.items()


def test_fewer_steps_are_refused_on_a_resume_unless_the_run_has_taken_them_all(lab):
    lab.backend = Charging()
    with pytest.raises(aitai.AitaiError, match="raise budget_usd"):
        lab.run({"steps": 6, "budget_usd": 13})
    with pytest.raises(aitai.ConfigError, match=r"steps: 6 -> 1$"):
        lab.run({"steps": 1}, resume=True)
    lab.run({"budget_usd": 30}, resume=True)
    status = lab.run({"steps": 4}, resume=True)
    assert (status.state, status.planned_steps, status.updates) == ("finished", 6, 6)


@pytest.mark.parametrize(("plugin", "method"), [("backend", "train"), ("policy", "sample")])
@pytest.mark.parametrize("lasting", [False, True])
def test_a_lost_held_out_episode_is_played_again_by_the_agent_of_its_step(
    lab, plugin, method, lasting
):
    down, updates = [True], []

    def lose(request):
        if request.episode == "0000-held-00" and down and (lasting or lab.status.updates < 2):
            raise aitai.InfraError("down")

    lab.before(lab.policy, "sample", lambda r: updates.append((r.episode, len(lab.policy.updates))))
    lab.before(getattr(lab, plugin), method, lose)
    assert lab.run().held_out[0].infra_failed == lasting
    down.clear()
    status = lab.run({"steps": 3}, resume=True)
    assert (status.held_out[0].infra_failed, len(lab.policy.updates)) == (0, 3)
    assert [count for name, count in updates if name == "0000-held-00"] == [0]


def test_keys_reach_no_file_of_the_run(lab, monkeypatch):
    monkeypatch.setenv("TINKER_API_KEY", key := "tml-0123456789")
    lab.before(
        lab.backend,
        "train",
        fail(aitai.InfraError(f"401 for {key}"), lambda r: r.episode[-1] == "1"),
    )
    lab.before(lab.policy, "update", fail(aitai.AitaiError(f"403 for {key}")))
    structlog.reset_defaults()
    with pytest.raises(aitai.AitaiError):
        lab.run()
    everything = b"".join(each.read_bytes() for each in lab.folder.rglob("*") if each.is_file())
    assert b"401 for <TINKER_API_KEY>" in everything and key.encode() not in everything
