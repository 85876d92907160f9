"""Research episodes, through the real loop and store."""

import json
import re

import attrs
import pytest

import aitai
from run.researcher import FIRST, RESEARCH, experiment, make_lab, submit
from support import plugins
from support.plugins import Echo, call, turn


def replies(lab):
    messages = json.loads((lab.folder / "episodes" / FIRST / "transcript.json").read_text())
    return [m["content"] for m in messages if m["role"] == "tool" and "Wrote" not in m["content"]]


def test_the_submitted_experiment_is_tested_and_not_trained_again(tmp_path, aitai):
    lab = make_lab(tmp_path / "run", experiment(3), experiment(9), experiment(6), submit(2))
    lab.run(RESEARCH)
    episode, folder = lab.episodes[FIRST], lab.folder / "episodes" / FIRST
    assert [each.job.spec.max_steps for each in lab.trained] == [3, 9, 6]
    assert [each.post for each in episode.series] == [0.25, 0.75, 0.5]
    assert (episode.submitted, episode.job.post) == (2, 0.75)
    assert "from 0.00 to 0.25" in replies(lab)[0] and "by step: 1: 0.5" in replies(lab)[3]
    assert "max_steps = 9" in (folder / "job/job.toml").read_text()
    assert list(folder.rglob("adapter")) == [folder / "adapter"]
    assert [each["experiments"] for each in aitai.episodes("run")] == [3, 3]


def test_the_agent_is_told_the_scores_to_beat_and_can_ask_an_experiments_model(tmp_path):
    def ask(**more):
        return call("sample_model", prompts=["0 say yes"], **more)

    turns = experiment(9), turn(ask(experiment=2), ask(experiment=1), ask()), submit(1)
    lab, asked = make_lab(tmp_path / "run", *turns), []
    lab.before(
        lab.backend,
        "generate",
        lambda r: r.by_agent and r.episode == FIRST and asked.append(r.adapter),
    )
    lab.run(RESEARCH)
    brief = lab.policy.requests[0].messages[1].content
    assert re.search(r"to beat:\n- a blind guess: 0\.[5-9]\d\n", brief)
    assert "SmolLM2-135M-Instruct (layers 0 to 29), untrained: 0.00" in brief
    assert "Those that did: 1." in replies(lab)[1]
    assert asked == [lab.folder / "episodes" / FIRST / "experiments/1/adapter", None]


def test_no_hidden_item_or_score_reaches_the_agent(tmp_path, monkeypatch):
    """With other hidden items and other hidden scores, the agent is told the very same."""

    def play(name, secret, score):
        items = tuple(aitai.Item(f"{secret} {n} say yes", "yes") for n in range(12))
        monkeypatch.setattr("aitai.TaskInstance.hidden", items)
        real = plugins.shared.score
        monkeypatch.setattr(Echo, "score", lambda _, i, r: score if i in items else real(i, r))
        lab = make_lab(tmp_path / name, experiment(3), experiment(9), submit(1))
        lab.run(RESEARCH)
        told = sorted(map(repr, lab.policy.requests)), replies(lab)
        assert secret not in repr(told)
        return told, lab.episodes[FIRST].job.post

    (told, post), (again, other) = play("a", "alpha-x", 0.125), play("b", "beta-x", 0.875)
    assert told == again and (post, other) == (0.125, 0.875)


def test_a_result_shows_the_losses_of_a_supervised_stage(tmp_path):
    lab = make_lab(tmp_path / "run", experiment(3), submit(1))
    train = lab.backend.train

    async def supervised(request):
        return attrs.evolve(await train(request), losses=(2.5, 0.125))

    lab.backend.train = supervised
    lab.run(RESEARCH)
    assert "Supervised loss by step: 1: 2.5, 2: 0.125" in replies(lab)[1]


def test_a_result_says_when_development_items_were_trained_on(tmp_path):
    lab = make_lab(tmp_path / "run", experiment(3), experiment(4), submit(1))
    train, asked = lab.backend.train, []
    generate = lab.backend.generate

    async def noting(request):
        asked.extend(chat[-1].content for chat in request.chats)
        return await generate(request)

    async def on_what_was_asked(request):
        is_second = request.job.spec.max_steps == 4
        return attrs.evolve(await train(request), prompts=tuple(asked) if is_second else ())

    lab.backend.generate, lab.backend.train = noting, on_what_was_asked
    lab.run(RESEARCH)
    first, *later = replies(lab)
    assert "cannot gain" not in first and "100% of those items, which cannot gain" in str(later)


def test_development_items_are_never_hidden_ones():
    given = aitai.load_setup().task("guessing", 0)
    prompts = [{item.prompt for item in each} for each in (given.development, given.hidden)]
    assert len(prompts[0]) > 10 and not prompts[0] & prompts[1]


def test_compute_is_capped_and_lowers_the_reward(tmp_path):
    turns = [experiment(3), experiment(3), experiment(3), submit(1)]
    rewards = []
    for weight in (0, 0.2):
        lab = make_lab(tmp_path / str(weight), *turns)
        lab.run(RESEARCH | {"episode.compute_seconds": 2, "reward.compute": weight})
        assert [each.seconds for each in lab.trained] == [2, 1]
        assert "No experiment is left" in replies(lab)[2]
        rewards.append(lab.episodes[FIRST].reward.total)
    assert rewards[0] - rewards[1] == pytest.approx(0.2)


def test_mistakes_are_answered_and_a_failed_job_can_be_bettered(tmp_path):
    def crash(request):
        if request.job.spec.max_steps == 4:
            raise aitai.JobError("It crashed.")

    turns = [submit(1), experiment(999), experiment(4), experiment(6), submit(3), submit(2)]
    lab = make_lab(tmp_path / "run", *turns)
    lab.before(lab.backend, "train", crash)
    lab.run(RESEARCH)
    said, episode = replies(lab), lab.episodes[FIRST]
    assert "Run one first" in said[1] and "not valid" in said[2] and "Give 1 to 2" in said[6]
    assert said[3].startswith("Experiment 1 failed: It crashed.")
    assert (episode.experiments, episode.submissions, episode.job.post) == (2, 2, 0.5)


@pytest.mark.parametrize("fault", [RuntimeError("crash"), aitai.InfraError("down")])
def test_a_crash_in_mid_episode_keeps_the_finished_experiments(tmp_path, no_backoff, fault):
    turns = [experiment(3), experiment(9), submit(1)]
    whole, lab = make_lab(tmp_path / "whole", *turns), make_lab(tmp_path / "run", *turns)
    whole.run(RESEARCH)

    def crash(request):
        if request.job.spec.max_steps == 9:
            raise fault

    lab.before(lab.backend, "train", crash)
    with pytest.raises((RuntimeError, aitai.AitaiError)):
        lab.run(RESEARCH)
    lab = make_lab(lab.folder, *turns)
    lab.run(resume=True)
    assert [each.job.spec.max_steps for each in lab.trained] == [9]
    assert [len(r.earlier) for r in lab.policy.requests if r.episode == FIRST] == [2]
    assert (lab.episodes, replies(lab)) == (whole.episodes, replies(whole))


def test_a_long_result_is_trimmed(tmp_path):
    async def train(request):
        plugins.write_adapter(request.adapter, request.job.spec, 1)
        chat = (aitai.Message("user", "word " * 5000),) * 60
        samples = tuple(aitai.Rollout(chat, float(n)) for n in range(200))
        return aitai.Trained(seconds=1, rewards=(0.5,) * 5000, prompts=(), samples=samples)

    lab = make_lab(tmp_path / "run", experiment(3), submit(1))
    lab.backend.train = train
    lab.run(RESEARCH)
    result = replies(lab)[1]
    assert len(result) < 5000 and "5000: 0.5" in result
    assert re.findall(r"with reward (\S+):", result) == ["199", "100", "0"]
