"""The `prime-rl` backend on prime-rl's real trainer. Run by `scripts/check-real prime-rl`."""

import collections
import json
import os
import sys
from pathlib import Path

import attrs
import pytest
import torch
from safetensors.torch import load_file

import aitai
from aitai.testing import check_gpu_backend
from aitai_local.inner import training as inner
from aitai_local.model import lora
from pods.work import asking, context, opened, talking, training

pytestmark = pytest.mark.anyio

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOLERANCE = 1e-4
"""The distance between the two backends' changes to the weights, over the size of the change."""

TRIAGE = f"""\
max_steps = 16
seq_len = 128
model.name = "{SMOL}"
trainer.optim.lr = 1e-3
trainer.model.lora = {{ rank = 8, alpha = 32, target_modules = ['layers\\.2[2-9]\\.'] }}
orchestrator.batch_size = 48
orchestrator.group_size = 8
orchestrator.train.sampling.max_completion_tokens = 1
"""

COUNTER = b"""
import verifiers.v1 as vf

__all__ = ["Counts"]

class Total(vf.State):
    value: int = 0

class Counter(vf.Toolset[vf.ToolsetConfig, Total]):
    @vf.tool(name="add")
    async def add(self, amount: int) -> int:
        self.state.value += amount
        return self.state.value

class Count(vf.Task[vf.TaskData, Total]):
    @classmethod
    def toolsets(cls, config):
        return [Counter(vf.ToolsetConfig())]

    @vf.reward
    async def total(self, trace):
        return min(trace.state.value, 9)

def call(amount):
    text = '<tool_call>{"name": "counter_add", "arguments": {"amount": %d}}</tool_call>' % amount
    return [vf.UserMessage(content="Add a digit."), vf.AssistantMessage(content=text)]

class Counts(vf.Taskset[Count, vf.TasksetConfig]):
    def load(self):
        return [Count(vf.TaskData(prompt=[*call(2), *call(7), *call(4), call(0)[0]]))]
"""


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def engine_log(tmp_path, monkeypatch):
    """Puts on the PATH a GPU that is only a name, and a `prime-python` that needs none."""
    checkout, log = Path(os.environ["AITAI_PRIME_RL"]), tmp_path / "engine.jsonl"
    (programs := tmp_path / "bin").mkdir()
    sources = [checkout / "src", checkout / "packages/prime-rl-configs/src"]
    path = ":".join(map(str, [Path(__file__).with_name("cpu"), *sources]))
    scripts = {
        "nvidia-smi": "echo 0, 46068",
        "prime-python": f"export PYTHONPATH='{path}' ENGINE_LOG='{log}'\n"
        "export TORCHDYNAMO_DISABLE=1 GLOO_SOCKET_IFNAME=lo\n"
        'exec "$AITAI_PRIME_RL_PYTHON" "$@"',
    }
    for name, text in scripts.items():
        (programs / name).write_text(f"#!/bin/sh\n{text}\n")
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    return log


def prime_rl():
    return aitai.create_plugin("gpu_backend", "prime-rl", python="prime-python", gpus=["0"])


def weights(request):
    return load_file(request.adapter / "adapter_model.safetensors")


def report(text):
    sys.stdout.write(f"\n{text}\n")


def test_the_backend_keeps_the_contract(tiny_model):
    check_gpu_backend(prime_rl, model=tiny_model)


async def test_a_sampler_that_ignores_the_adapter_fails_the_self_test(
    tiny_model, tmp_path, monkeypatch
):
    monkeypatch.setenv("ENGINE_IGNORES_ADAPTERS", "1")
    with pytest.raises(aitai.AitaiError, match="vLLM ignores the adapter"):
        async with opened(prime_rl(), context(tmp_path, tiny_model)):
            pass


async def test_vllms_own_classes_take_the_requests_and_write_the_replies(
    tiny_model, tmp_path, monkeypatch
):
    monkeypatch.setenv("ENGINE_VLLM", os.environ["AITAI_VLLM"])
    async with opened(prime_rl(), context(tmp_path, tiny_model)) as backend:
        assert len(await backend.generate(asking(tiny_model))) == 2


SEQ_LEN = 70
"""A little more than the prompt of a second turn."""

STAGE = aitai.SftSpec(
    max_steps=5,
    batch_size=3,
    lr=5e-3,
    weight_decay=0.3,
    max_norm=0.8,
    scheduler=aitai.Scheduler(type="linear", warmup_steps=2, decay_steps=2, min_lr=1e-3),
)

# Of the job's two prompts, one always earns the same.
UNEVEN = """
    import zlib
    return 0.35 if "red" in self.data.prompt else zlib.crc32(trace.last_reply.encode()) / 2**32
"""


async def test_the_same_rollouts_give_the_same_update(
    tiny_models, engine_log, tmp_path, monkeypatch
):
    model = tiny_models["qwen3"]
    settings = {"lr": 3e-3, "weight_decay": 0.1, "max_norm": 0.5, "temperature": 0.7, "rank": 4}
    settings |= {"target_modules": ("q_proj", r"1\.mlp"), "max_steps": 6}

    def requests():
        """Flat throughout; with flat batches; with both stages, each on a schedule; and with flat
        groups, turns and replies cut short.
        """
        flat = training(tmp_path, model, **settings)
        yield flat
        yield training(tmp_path, model, UNEVEN, batch_size=8, group_size=8, **settings)
        stages = {"sft": STAGE, "scheduler": aitai.Scheduler(type="cosine", warmup_steps=1)}
        yield training(tmp_path, model, UNEVEN, batch_size=8, group_size=8, **stages, **settings)
        sizes = {"batch_size": 8, "group_size": 4, "seq_len": SEQ_LEN}
        yield talking(training(tmp_path, model, UNEVEN, lead_in="It is", **sizes, **settings), 3)

    theirs = []
    async with opened(prime_rl(), context(tmp_path, model)) as backend:
        for request in requests():
            engine_log.unlink(missing_ok=True)
            trained = await backend.train(request)
            replies = list(map(json.loads, engine_log.read_text().splitlines()))
            theirs.append((trained, weights(request), replies))
    assert any(
        len(r["prompt"]) + len(r["tokens"]) == SEQ_LEN < len(r["prompt"]) + 4 for r in replies
    )
    # The job that took no step shows where the others began.
    first = theirs[0][1]
    assert not any(each.any() for name, each in first.items() if "lora_B" in name)

    async with opened(
        aitai.create_plugin("gpu_backend", "local"), context(tmp_path, model)
    ) as local:
        for request, (trained, expected, replies) in list(zip(requests(), theirs, strict=True))[1:]:
            with monkeypatch.context() as patch:
                left = replay(patch, first, replies)
                ours = await local.train(request)
            assert not any(left.values())
            assert ours.rewards == pytest.approx(trained.rewards)
            assert ours.prompts == trained.prompts
            found = weights(request)
            assert found.keys() == expected.keys()
            apart = torch.cat([(found[name] - expected[name]).flatten() for name in first]).norm()
            moved = torch.cat([(found[name] - first[name]).flatten() for name in first]).norm()
            kind = "Both stages" if request.job.spec.sft else f"{request.turns} turn(s)"
            report(f"{kind}: the updates differ by {apart / moved:.1e} of their size.")
            assert apart <= TOLERANCE * moved


def replay(patch, first, replies):
    """Make `local` start from these weights, and sample what prime-rl's engine did."""
    waiting, attach = collections.defaultdict(collections.deque), lora.Adapter.__init__
    for each in replies:
        waiting[tuple(each["prompt"])].append(each["tokens"])

    def attach_the_same(adapter, *arguments):
        attach(adapter, *arguments)
        for name, weight in adapter.weights.items():
            weight.data.copy_(first[name])

    @torch.no_grad()
    def generate(forward, asked, stops, temperature):
        for reply in asked:
            for token in waiting[reply.prompt].popleft():
                features, [row] = forward.last([reply.prompt + tuple(reply.tokens)])
                table = (forward.logits(features)[row].float() / temperature).log_softmax(-1)
                reply.tokens.append(token)
                reply.logprobs.append(table[token].item())
            assert reply.tokens[-1] in stops or len(reply.tokens) == reply.max_tokens
            assert len(reply.tokens) <= reply.max_tokens

    patch.setattr(lora.Adapter, "__init__", attach_the_same)
    patch.setattr(inner, "generate", generate)
    return waiting


async def test_a_job_with_a_tool_trains(tmp_path):
    sizes = {"max_steps": 2, "seq_len": 400, "group_size": 4, "target_modules": (r"\.29\.",)}
    request = training(tmp_path, SMOL, seconds=900, temperature=0.7, **sizes)
    job = aitai.Job(
        {"taskset.py": COUNTER}, attrs.evolve(request.job.spec, max_completion_tokens=32)
    )
    async with opened(prime_rl(), context(tmp_path, SMOL)) as backend:
        trained = await backend.train(attrs.evolve(request, job=job, turns=2))
    results = [
        m.content for each in trained.samples for m in each.chat if "_response>" in m.content
    ]
    report(f"The tool answered {len(results)} calls. Mean rewards: {trained.rewards}.")
    assert any("Error" not in each for each in results) and min(trained.rewards) > 0
    assert any(each.any() for name, each in weights(request).items() if "lora_B" in name)


class Patient:
    """The triage family, with the time that a CPU needs for prime-rl's trainer."""

    def __init__(self):
        self._triage = aitai.create_plugin("task_family", "triage")

    def __getattr__(self, name):
        return getattr(self._triage, name)

    def task(self, seed, level):
        task = self._triage.task(seed, level)
        return attrs.evolve(task, limits=attrs.evolve(task.limits, seconds=3600))


class Plugins:
    @aitai.hookimpl
    def aitai_task_families(self):
        return [aitai.Plugin("patient", "Triage, with more time.", lambda _: Patient())]


@pytest.mark.parametrize(
    "backend",
    [{"name": "local"}, {"name": "prime-rl", "python": "prime-python", "gpus": ["0"]}],
    ids=lambda backend: backend["name"],
)
def test_the_same_job_raises_the_hidden_score(backend, tmp_path):
    family = Patient()
    (job := tmp_path / "job").mkdir()
    (job / "taskset.py").write_text(family.reference_job(family.task(0, "small"))["taskset.py"])
    (job / "job.toml").write_text(TRIAGE)
    settings = {"backend": backend, "tasks.models": [SMOL]}
    result = aitai.run_job(
        job, "patient", out=tmp_path / "out", settings=settings, plugins=[Plugins()]
    )
    assert result.status == "ok", result.error
    report(f"{backend['name']}: {result.pre:.2f} -> {result.post:.2f} in {result.seconds:.0f} s.")
    assert result.post > result.pre + 0.15
