"""A job's supervised stage and its schedules, on the local backend."""

import asyncio

import attrs
import pytest
import torch

import aitai
from aitai import JobSpec, Message, Scheduler, SftSpec
from aitai_local.inner import training
from aitai_local.model import models
from aitai_local.model.tree import forward as tree
from aitai_local.model.tree.prefix_cache import PrefixCache
from local import driving, naive

CHATS = [(Message("user", each),) for each in ("my bill", "my bill is high", "the app", "a" * 40)]
COMPLETIONS = {0: " billing", 1: " billing, urgent", 3: " zq 7"}
SFT = SftSpec(max_steps=3, batch_size=3, lr=0.01)
SIZES = {"seq_len": 256, "rank": 4, "batch_size": 8, "group_size": 4, "max_completion_tokens": 3}
SPEC = JobSpec(model="", max_steps=3, lr=0.01, sft=SFT, **SIZES)

JOB = """\
seq_len = 64
model.name = "{model}"
[sft]
max_steps = 40
data.batch_size = 2
optim.lr = 0.02
scheduler = {{ type = "cosine", warmup_steps = 2 }}
"""
TASKSET = """\
import verifiers.v1 as vf

__all__ = ["Pairs"]

class Pair(vf.TaskData):
    completion: str

class Pairs(vf.Taskset[vf.Task[Pair], vf.TasksetConfig]):
    def load(self):
        for prompt, completion in [("my bill", "the"), ("the app", "my bill")]:
            yield vf.Task[Pair](Pair(prompt=prompt, completion=completion), self.config.task)
"""


def train(adapter, spec, cache=None):
    """The losses of the supervised stage."""
    trainer = training.LocalTrainer(adapter, spec, "It is", 0, cache or PrefixCache(2**30))
    return driving.train(trainer, spec, driving.Lengths(CHATS, COMPLETIONS)).losses


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gpt2", "16-bit"])
@pytest.mark.parametrize("room", [2**30, 9000], ids=["roomy", "squeezed"])
def test_the_loss_and_gradient_are_those_of_plain_cross_entropy(
    tiny_models, tmp_path, monkeypatch, architecture, room
):
    monkeypatch.setattr(tree, "CPU_CACHE_BYTES", room)
    monkeypatch.setattr(tree, "CPU_ACTIVATION_BYTES", room * 20)
    model = models.borrow(tiny_models[architecture], "cpu")
    spec = attrs.evolve(SPEC, max_steps=0, target_modules=(r"\.1\.",))
    naive.disturb(adapter := training.attach(model, spec, 0))
    ours = naive.catch_gradient(monkeypatch, adapter)
    # The last step takes the frozen layers' output from the first.
    *_, loss = train(adapter, spec)

    adapter.save(tmp_path)
    network, logprobs = naive.load(tiny_models[architecture], tmp_path), []
    for index, text in COMPLETIONS.items():
        prompt = model.encode(model.render(CHATS[index]) + "It is")
        logprobs.append(naive.logprobs(network, prompt, model.encode(f"{text}<|im_end|>")))
    assert loss == pytest.approx(-torch.cat(logprobs).mean().item(), rel=1e-4)
    naive.assert_same(ours, naive.gradient(network, [(1, x, x.tolist()) for x in logprobs]))


def test_a_later_job_reuses_the_frozen_layers_and_gets_the_same_numbers(tiny_model, monkeypatch):
    monkeypatch.setattr(tree, "PRELOAD_PROMPTS", 1)
    cache, results = PrefixCache(2**30), []
    for steps in (2, 1, 3):
        model, passes = models.load(tiny_model, "cpu"), []
        model.network.model.layers[0].mlp.act_fn.register_forward_hook(
            lambda *_, x=passes: x.append(1)
        )
        stage = attrs.evolve(SFT, max_steps=steps, batch_size=1)
        spec = attrs.evolve(SPEC, max_steps=0, sft=stage, target_modules=(r"\.1\.",))
        losses = train(training.attach(model, spec, 0), spec, cache)
        results.append((losses, len(passes)))
    losses = results[-1][0]
    assert results == [(losses[:2], 2), (losses[:1], 0), (losses, 1)]


COSINE = Scheduler(type="cosine", warmup_steps=1)


def test_every_key_of_the_stage_and_of_a_schedule_changes_the_result(tiny_model):
    def weights(**changes):
        spec = attrs.evolve(SPEC, **changes)
        train(adapter := training.attach(models.borrow(tiny_model, "cpu"), spec, 0), spec)
        return str([weight.tolist() for weight in adapter.weights.values()])

    changes = [{"max_steps": 2}, {"batch_size": 2}, {"lr": 0.02}, {"weight_decay": 0.9}]
    changes += [{"max_norm": 1e-6}, {"scheduler": COSINE}, {}]
    results = [weights(sft=attrs.evolve(SFT, **each)) for each in changes]
    assert weights() == results[-1]
    assert len({*results, weights(scheduler=COSINE)}) == len(changes) + 1


def task_for(model):
    return aitai.Task(brief="", files={}, limits=aitai.Limits(models=(model,)), reply_tokens=8)


def validate(model, job=JOB, taskset=TASKSET, backend="local"):
    class Family:
        def task(self, seed, level):
            return task_for(model)

    setup = aitai.load_setup(None, {"sandbox": {"name": "landlock"}, "backend": {"name": backend}})
    instance, files = setup.task(Family(), 0), {"job.toml": job.format(model=model)}
    checking = aitai.Orchestrator(setup, [instance], 1, with_agent=False)
    return asyncio.run(checking.validate(instance, files | {"taskset.py": taskset}))


def test_a_stage_alone_needs_no_reward_and_teaches_its_completions(tiny_model, context, tmp_path):
    job, backend = validate(tiny_model), aitai.create_plugin("gpu_backend", "local")
    common = {"episode": "e", "lead_in": "It is", "adapter": tmp_path}

    async def work():
        await backend.open(context)
        trained = await backend.train(aitai.TrainRequest(job=job, seconds=60, seed=0, **common))
        chats = (CHATS[0], CHATS[2])
        request = aitai.GenerateRequest(model=tiny_model, chats=chats, max_tokens=8, **common)
        return trained, await backend.generate(request)

    trained, replies = asyncio.run(work())
    assert replies == [" the", " my bill"]
    assert len(trained.losses) == 40 and trained.rewards == () and trained.nominal_seconds > 0
    assert {"the app", " my bill"} <= set(trained.prompts)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("completion=completion", "completion=completion * 99", "with its completion, has"),
        ("completion: str", "completion: list = [1]\n#", "The completion of task 0 is [1]"),
    ],
)
def test_a_bad_completion_is_refused_in_validation(tiny_model, old, new, message):
    taskset = TASKSET.replace(old, new)
    if "list" in new:
        taskset = taskset.replace(", completion=completion", "")
    [problem] = validate(tiny_model, taskset=taskset)
    assert message in problem.message


def test_a_backend_that_declares_no_stage_is_never_given_one(tiny_model, monkeypatch):
    older = aitai.Plugin("local", "Knows only RL.", lambda _: None)
    monkeypatch.setattr(aitai.Setup, "plugin", lambda *_: older)
    problems = validate(tiny_model)
    assert "does not offer [sft]" in problems[0].message
