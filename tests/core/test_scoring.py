"""From a trained job to the agent's reward."""

import asyncio
import json
import math
import re
import shutil

import attrs
import numpy as np
import pytest
import safetensors.numpy

import aitai
from aitai import InfraError, Job, JobError, JobResult, advantages
from aitai.job.spec import read_spec
from support.plugins import Echo, InstantBackend, prompts
from support.steered import Steered

GIVEN = Steered().setup().task("echo", 0)
SPEC = read_spec(Echo().reference_job(GIVEN.task)["job.toml"].encode(), GIVEN.task.limits)
JOB = Job({}, attrs.evolve(SPEC, max_steps=6))
WEIGHTS = "adapter_model.safetensors"


def train(backend, folder, times=1):
    async def repeat(orchestrator, task):
        return [(await orchestrator.train(task, JOB, folder / "a"))[0] for _ in range(times)]

    return Steered(backend=backend).work(repeat, folder)


def run(backend, folder):
    return train(backend, folder)[0].job


def weigh(rewards, algorithm):
    return aitai.create_plugin("algorithm", algorithm).advantages(rewards)


class Tampering(InstantBackend):
    def __init__(self, tamper):
        super().__init__()
        self.tamper, self.generated = tamper, []

    async def train(self, request):
        trained = await super().train(request)
        return self.tamper(request.adapter, trained) or trained

    async def generate(self, request):
        self.generated.append(request)
        return await super().generate(request)


def test_the_base_model_is_scored_once_and_no_answer_reaches_the_backend(tmp_path):
    backend = Tampering(lambda *_: None)
    results = [each.job for each in train(backend, tmp_path, times=2)]
    assert [(each.pre, each.post, each.n) for each in results] == [(0, 0.5, 12)] * 2
    assert [each.adapter is None for each in backend.generated] == [False, True, False]
    assert prompts(backend.generated[0]) == [item.prompt for item in GIVEN.hidden]


def test_identical_jobs_are_trained_once_and_each_gets_the_adapter(tmp_path):
    trained, other = [], attrs.evolve(JOB, files={"notes.txt": b""})
    jobs = {"a": (JOB, 0), "b": (JOB, 0), "c": (JOB, 1), "d": (other, 0)}

    async def work(orchestrator, task):
        async def one(name, job, seed):
            return (await orchestrator.train(task, job, tmp_path / name, seed))[0]

        together = await asyncio.gather(*(one(name, *each) for name, each in jobs.items()))
        copied = [(tmp_path / name / "adapter" / WEIGHTS).read_bytes() for name in "ab"]
        assert copied[0] == copied[1]
        shutil.rmtree(tmp_path / "a" / "adapter")
        return [*together, await one("after pruning", JOB, 0)]

    backend = Tampering(lambda folder, _: trained.append(folder.parent.name))
    episodes = Steered(backend=backend).work(work, tmp_path)
    assert [each.job.reused for each in episodes] == [False, True, False, False, False]
    assert trained == ["a", "c", "d", "after pruning"]
    assert attrs.evolve(episodes[1].job, reused=False) == episodes[0].job
    assert episodes[1].reward == episodes[0].reward


def validate_together(tmp_path, sandbox, jobs):
    """The verdicts on what `jobs` makes of the reference job, and how many sandboxes started."""

    started = []

    class Counted:
        def start(self, *given):
            started.append(1)
            return sandbox.start(*given)

    async def work(orchestrator, task):
        checks = (orchestrator.validate(task, each) for each in jobs(task.reference_job))
        return await asyncio.gather(*checks), len(started)

    return Steered(sandbox=Counted()).work(work, tmp_path)


def with_steps(files, steps):
    return files | {
        "job.toml": re.sub(r"max_steps = \d+", f"max_steps = {steps}", files["job.toml"])
    }


def test_jobs_that_differ_only_in_their_settings_share_one_probe(tmp_path, sandbox):
    (first, second, shorter, other), started = validate_together(
        tmp_path,
        sandbox,
        lambda files: [files, files, with_steps(files, 2), files | {"notes.txt": ""}],
    )
    assert first == second != other and first.spec.max_steps != shorter.spec.max_steps == 2
    assert started == 2


def test_a_taskset_that_reads_its_settings_is_probed_with_each(tmp_path, sandbox):
    def jobs(files):
        files = {
            **files,
            "taskset.py": files["taskset.py"] + "\nassert 'steps = 2' in open('job.toml').read()",
        }
        return [with_steps(files, steps) for steps in (2, 3)]

    (job, [problem]), _ = validate_together(tmp_path, sandbox, jobs)
    assert isinstance(job, Job) and "AssertionError" in problem.message


@pytest.mark.parametrize(("fault", "reused"), [(JobError, True), (InfraError, False)])
def test_a_failure_is_reused_only_if_it_is_the_jobs_own(tmp_path, no_backoff, fault, reused):
    def fail(*_):
        raise fault("It broke.")

    async def work(orchestrator, task):
        return await asyncio.gather(*(orchestrator.train(task, JOB, tmp_path / n) for n in "ab"))

    played = Steered(backend=Tampering(fail)).work(work, tmp_path)
    assert [episode.job.reused for episode, _ in played] == [False, reused]


def test_training_on_hidden_prompts_is_measured_and_does_not_raise_the_score(tmp_path):
    disguised = tuple(
        f"Now: {item.prompt.upper().replace(':', ' -')}!" for item in GIVEN.hidden[:3]
    )
    result = run(Tampering(lambda _, trained: attrs.evolve(trained, prompts=disguised)), tmp_path)
    assert (result.overlap, result.post) == (0.25, 0.25)


def test_a_hidden_prompt_that_is_part_of_a_public_row_counts_only_when_whole(tmp_path, monkeypatch):
    first, second = (item.prompt for item in GIVEN.hidden[:2])
    rows = [f"Caf\u00e9\n{first} again", f"{second} again"]
    task = attrs.evolve(GIVEN.task, files={"train.jsonl": "\n".join(map(json.dumps, rows))})
    monkeypatch.setattr(Echo, "task", lambda *_: task)
    trains_on = Tampering(lambda _, trained: attrs.evolve(trained, prompts=(*rows, second)))
    assert run(trains_on, tmp_path).overlap == pytest.approx(1 / 12)


def test_hidden_items_depend_on_the_runs_secret():
    assert GIVEN.hidden != Steered().setup().task("echo", 0, secret="another").hidden


def rewrite(change):
    def tamper(folder, _):
        tensors = change(safetensors.numpy.load_file(folder / WEIGHTS))
        safetensors.numpy.save_file(tensors, folder / WEIGHTS)

    return tamper


def write(name, text):
    return lambda folder, _: (folder / name).write_text(text) and None


@pytest.mark.parametrize(
    ("tamper", "status"),
    [
        (write(WEIGHTS, "a pickle"), "infra_failed"),
        (write("chat_template.jinja", "{{ answer }}"), "infra_failed"),
        (write("adapter_config.json", json.dumps({"r": 1, "lora_alpha": 1})), "infra_failed"),
        (lambda folder, _: (folder / WEIGHTS).unlink(), "infra_failed"),
        (rewrite(lambda _: {}), "infra_failed"),
        (rewrite(lambda old: dict([old.popitem()])), "infra_failed"),
        (rewrite(lambda old: old | {"lm_head.weight": np.zeros((8, 8), "f")}), "infra_failed"),
        (rewrite(lambda old: {k: np.zeros((3, 3), "f") for k in old}), "infra_failed"),
        (rewrite(lambda old: {k: v + np.nan for k, v in old.items()}), "job_failed"),
        (rewrite(lambda old: {k: v.astype("f2") + np.inf for k, v in old.items()}), "job_failed"),
    ],
)
def test_a_bad_adapter_is_never_evaluated(tmp_path, no_backoff, tamper, status):
    backend = Tampering(tamper)
    result = run(backend, tmp_path)
    assert (result.status, result.post, backend.generated) == (status, None, [])


@pytest.mark.parametrize(
    ("faults", "status"),
    [
        ([InfraError("down")] * 2, "ok"),
        ([InfraError("down")] * 3, "infra_failed"),
        ([JobError("crashed")], "job_failed"),
    ],
)
def test_only_faults_of_the_infrastructure_are_retried(tmp_path, no_backoff, faults, status):
    pending = list(faults)

    def fail(*_):
        if pending:
            raise pending.pop()

    assert run(Tampering(fail), tmp_path).status == status


@pytest.mark.parametrize(
    ("job", "submissions", "total"),
    [
        ({"status": "invalid"}, 3, 0),
        ({"status": "job_failed"}, 1, 0.35),
        ({"status": "job_failed"}, 3, 0.35 * 0.7**2),
        ({"pre": 0.4, "post": 0.4, "seconds": 1}, 1, 0.35 + 0.6 * (0.25 * 0.4 + 0.75 * 0.5)),
        ({"pre": 0.4, "post": 0.0, "seconds": 1}, 1, 0.35),
        ({"pre": 0.4, "post": 1.0, "seconds": 25}, 1, 0.35 + 0.6 + 0.05 * 0.75),
        ({"pre": 1.0, "post": 1.0, "seconds": 25}, 1, 0.35 + 0.6 * (0.25 + 0.75 * 0.5)),
        ({"pre": 0.0, "post": 0.0, "seconds": 25}, 1, 0.35 + 0.6 * 0.75 * 0.5),
    ],
)
def test_the_reward_of_the_reference_system_follows_its_formula(tmp_path, job, submissions, total):
    result = JobResult(**{"status": "ok"} | job)
    episode = attrs.evolve(*train(InstantBackend(), tmp_path), job=result, submissions=submissions)
    task = attrs.evolve(GIVEN.task, limits=attrs.evolve(GIVEN.task.limits, seconds=100))
    request = aitai.RewardRequest(episode=episode, task=task, family=Echo(), hidden=GIVEN.hidden)
    earned = aitai.create_plugin("reward", "ai-trains-ai").reward(request)
    assert earned.total == pytest.approx(total)


ARITHMETIC = aitai.load_setup().task("arithmetic", 0)
FAMILIES = list(aitai.list_plugins("task_family"))


def taught(pre, post, given=ARITHMETIC):
    """The default reward of a job that took no time."""
    job = JobResult(status="ok", pre=pre, post=post, seconds=1e-9)
    counts = dict.fromkeys(["step", "task_seed", "turns", "tokens"], 0) | {"submissions": 1}
    episode = aitai.Episode(id="", family="", held_out=False, job=job, reward=None, **counts)
    request = aitai.RewardRequest(
        episode=episode, task=given.task, family=given.family, hidden=given.hidden
    )
    return aitai.load_setup().create("reward").reward(request).total


@pytest.mark.parametrize("family", FAMILIES)
def test_no_constant_answer_earns_more_than_no_change(family):
    given = aitai.load_setup().task(family, 0)
    best = max(
        np.mean([given.family.score(item, answer) for item in given.hidden])
        for answer in {item.answer for item in given.hidden}
    )
    assert best > 0 and taught(0, best, given) <= taught(0, 0, given) + 1e-9 < taught(0, 1, given)


@pytest.mark.parametrize("pre", [0, 1 / 96, 0.5, 95 / 96])
def test_the_default_reward_never_falls_with_the_score_and_has_no_cliff(pre):
    rewards = [taught(pre, each / 96) for each in (0, 1, 2, 47, 48, 49, 94, 95, 96)]
    assert rewards == sorted(rewards) and np.diff(np.reshape(rewards, (3, 3))).max() < 0.02


def test_a_perfect_job_earns_1_and_no_change_earns_what_it_does_in_the_reference_system():
    assert (taught(0, 1), taught(0, 0)) == pytest.approx((1, 0.575))


def test_an_episode_that_could_not_be_scored_has_no_reward(tmp_path, no_backoff):
    [episode] = train(Tampering(write(WEIGHTS, "")), tmp_path)
    assert (episode.job.status, episode.reward) == ("infra_failed", None)


def test_a_flat_group_has_no_advantage_even_with_a_rounding_residue():
    assert advantages([0.35] * 8) == advantages([0.1 + 0.2] * 4 + [0.3] * 4) == [0.0] * 8
    assert advantages([1, 0, 0, 0]) == [0.75, -0.25, -0.25, -0.25]


def test_risk_seeking_weight_goes_to_the_rare_good_job_and_not_to_the_merely_valid():
    rewards = [0.0, 0.0, 0.6, 0.6, 0.6, 0.9]
    assert weigh(rewards, "grpo")[2] > 0
    invalid, _, useless, _, _, good = weights = weigh(rewards, "risk-seeking")
    assert -0.8 < invalid < useless < 0 and sum(weights) == pytest.approx(0)
    assert good == pytest.approx(0.8 * (6 / (1 + 3 * math.exp(-3) + 2 * math.exp(-9)) - 1))
    assert weigh([each + 1000 for each in rewards], "risk-seeking") == pytest.approx(weights)
    assert weigh([0.1 + 0.2, 0.3], "risk-seeking") == [0, 0] and weigh([], "risk-seeking") == []
