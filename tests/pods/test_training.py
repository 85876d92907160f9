"""Jobs on the `prime-rl` backend. The GPU programs are stand-ins here, and real in tests/real."""

import asyncio
import contextlib
import json
import os

import attrs
import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file, save_file

from aitai import AitaiError, ConfigError, InfraError, JobError, Scheduler, SftSpec, create_plugin
from aitai_prime_rl.onboard.programs import Program
from pods.container import Image
from pods.work import asking, context, opened, talking, training, until
from support.waiting import wait_for

pytestmark = pytest.mark.anyio

PROMPT_TOKENS = 61
"""The length of the longer prompt of `training`."""


@contextlib.contextmanager
def installed(image, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{image.bin}:{os.environ['PATH']}")
        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        yield create_plugin("gpu_backend", "prime-rl", **options)


def is_alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


class TestOneGpu:
    @pytest.fixture(scope="class")
    async def machine(self, tmp_path_factory, model):
        image = Image(tmp_path_factory.mktemp("shared"))
        with installed(image) as backend:
            async with opened(backend, context(image.folder, model)):
                yield backend, image

    @pytest.fixture
    def backend(self, machine):
        return machine[0]

    @pytest.fixture
    def image(self, machine):
        for path in machine[1].control.iterdir():
            path.unlink()
        return machine[1]

    async def test_a_job_is_trained_as_written_and_evaluated(self, backend, image, model, tmp_path):
        lead_in = 'It is "{{ 7 * 7 }}'
        optimizer = {"lr": 3e-4, "weight_decay": 0.5, "max_norm": 0.2}
        targets = {"rank": 64, "alpha": 3.0, "target_modules": (r"1\.attn", "up_proj")}
        reward = "return (trace.last_reply == 'say') + 7"
        sizes = {"batch_size": 16, "group_size": 8, "temperature": 0.7}
        request = training(
            tmp_path, model, reward, lead_in=lead_in, **optimizer, **targets, **sizes
        )

        trained = await backend.train(request)

        assert len(trained.rewards) == 3 and all(14 < each < 16 for each in trained.rewards)
        assert trained.prompts == ("Be brief.\nsay blü", "Be brief.\nsay red")
        assert set(load_file(request.adapter / "adapter_model.safetensors")) == {
            f"base_model.model.model.layers.{layer}.lora_{half}.weight"
            for layer in ("1.attn.q_proj", "0.mlp.up_proj", "1.mlp.up_proj")
            for half in "AB"
        }
        saved = json.loads((request.adapter / "adapter_config.json").read_text())
        assert (saved["r"], saved["lora_alpha"]) == (64, 3.0)
        [trainer] = image.seen("trainer")
        assert trainer["seed"] == request.seed
        assert all(optimizer.items() < each["settings"].items() for each in image.seen("batch"))
        assert trainer["config"]["model"]["ac_offloading"] == "None"
        assert trainer["config"]["model"]["optim_cpu_offload"] is False
        assert trainer["offline"] and not is_alive(trainer["pid"])
        # Each step samples from the adapter that the step before it made.
        asked = image.seen("generate")
        assert [each["model"] == model for each in asked] == [True] * 16 + [False] * 32
        assert len({each["cache_salt"] for each in asked}) == 3
        assert {each["sampling_params"]["temperature"] for each in asked} == {0.7}
        for sample in image.seen("batch")[0]["samples"]:
            assert sample["mask"] == [each != 0 for each in sample["advantages"]]
            assert sample["mask"] == [each == -0.5 for each in sample["logprobs"]]

        replies = await backend.generate(asking(model, request.adapter, lead_in=lead_in))
        assert replies == ["green", "pink"]
        assert image.seen("generate")[-1]["prompt"].endswith(f"assistant\n<think></think>{lead_in}")
        assert await backend.generate(asking(model)) == ["unsure", "unsure"]
        assert not image.seen("inference"), "The server must stay up between jobs."

    async def test_the_self_test_gives_the_speed_with_each_model(self, backend, model):
        [(name, speed)] = backend.speeds().items()
        assert name == model and speed.sampled > 0 and speed.trained > 0

    async def test_each_stage_has_its_own_loss_and_schedule(self, backend, image, model, tmp_path):
        reward = "return 0.35 if 'red' in self.data.prompt else trace.last_reply == 'say'"
        rising = Scheduler(type="linear", warmup_steps=4, decay_steps=0)
        stage = SftSpec(max_steps=2, batch_size=3, lr=0.5, max_norm=7)
        sizes = {"max_steps": 4, "batch_size": 8, "group_size": 8}
        request = training(tmp_path, model, reward, lr=0.4, scheduler=rising, sft=stage, **sizes)
        trained = await backend.train(request)

        batches = image.seen("batch")
        assert [len(each["samples"]) for each in batches] == [3, 3, 8, 8]
        for sample in batches[0]["samples"]:
            assert sample["ce_weights"] == sample["mask"] and not any(sample["rl_weights"])
        steps = [each["settings"] for each in batches]
        assert [each["max_norm"] for each in steps] == [7, 7, 1, 1]
        assert [each["starts_stage"] for each in steps] == [False, False, True, False]
        # The two steps whose rewards were all equal still count in the schedule.
        used = [0.1 * step for step, mean in enumerate(trained.rewards) if mean != 0.7]
        assert [each["lr"] for each in steps] == pytest.approx([0.5, 0.5, *used])
        assert model not in {each["model"] for each in image.seen("generate")}
        assert "dark red" in trained.prompts

    async def test_groups_of_equal_rewards_are_not_trained_on(
        self, backend, image, model, tmp_path
    ):
        reward = "return 0.35 if 'red' in self.data.prompt else trace.last_reply == 'say'"
        await backend.train(
            training(tmp_path, model, reward, max_steps=4, batch_size=8, group_size=8)
        )
        assert [len(each["samples"]) for each in image.seen("batch")] == [8, 8]

    async def test_a_reply_ends_at_seq_len_and_so_does_a_conversation(
        self, backend, image, model, tmp_path
    ):
        request = training(tmp_path, model, "return trace.num_turns", seq_len=PROMPT_TOKENS + 2)
        trained = await backend.train(talking(request, turns=3))
        assert trained.rewards == (2.0 * 1,) * 3
        asked = [
            (len(e["token_ids"]), e["sampling_params"]["max_tokens"])
            for e in image.seen("generate")
        ]
        assert set(asked) == {(PROMPT_TOKENS, 2), (PROMPT_TOKENS - 1, 3)}
        # No step was taken, and so the adapter changes nothing.
        adapter = load_file(request.adapter / "adapter_model.safetensors")
        assert not any(values.any() for name, values in adapter.items() if "lora_B" in name)

    async def test_a_job_of_several_turns_is_played_in_the_sandbox_and_start_up_is_free(
        self, backend, image, model, tmp_path
    ):
        reward = f"""
            try:
                open("{image.metadata}")
            except PermissionError:
                return trace.num_turns
        """
        (image.control / "trainer starts slowly").touch()
        request = training(tmp_path, model, reward, seq_len=256, max_steps=1)
        began = asyncio.get_running_loop().time()
        trained = await backend.train(talking(request, turns=3))
        assert trained.rewards == (2.0 * 3,)
        assert [each.content for each in trained.samples[0].chat[-4:]] == ["Again.", "Agai"] * 2
        assert trained.seconds < asyncio.get_running_loop().time() - began - 2.5

    @pytest.mark.parametrize(
        ("job", "fault", "message"),
        [
            ({"reward": "return 1 / 0"}, {}, "taskset.py:13: ZeroDivisionError"),
            ({"seconds": 1}, {"trainer waits": ""}, "1 seconds"),
            ({"seq_len": 16}, {}, "Raise seq_len"),
            ({"target_modules": ("q_proj", "c_attn")}, {}, "'c_attn' matches no linear layer"),
            ({"lr": 1.0}, {}, "diverged"),
            ({}, {"trainer crashes": "torch.OutOfMemoryError: CUDA out of memory."}, "of memory"),
        ],
    )
    async def test_a_fault_of_the_job_is_blamed_on_it(
        self, backend, image, model, tmp_path, job, fault, message
    ):
        for name, text in fault.items():
            (image.control / name).write_text(text)
        job = {"reward": "return trace.last_reply == 'say'", "batch_size": 16} | job
        with pytest.raises(JobError, match=message):
            await backend.train(training(tmp_path, model, **job))
        assert not any(is_alive(each["pid"]) for each in image.seen("trainer"))

    @pytest.mark.parametrize("fault", ["trainer crashes", "sampler fails"])
    async def test_a_fault_of_prime_rl_is_not(self, backend, image, model, tmp_path, fault):
        (image.control / fault).write_text("CUDA error: an illegal memory access")
        with pytest.raises(InfraError, match="illegal memory access"):
            await backend.train(training(tmp_path, model))
        (image.control / fault).unlink()
        assert await backend.generate(asking(model)) == ["unsure", "unsure"]

    @pytest.mark.parametrize(
        ("lr", "blamed", "message"),
        [(1e-2, JobError, "diverged"), (1e-4, InfraError, "may be ignoring the adapter")],
    )
    async def test_a_lasting_mismatch_is_the_machines_fault_unless_the_job_is_wild(
        self, backend, image, model, tmp_path, lr, blamed, message
    ):
        (image.control / "ignores the adapter").touch()
        reward, sizes = "return trace.last_reply == 'say'", {"batch_size": 16, "group_size": 8}
        with pytest.raises(blamed, match=message) as caught:
            await backend.train(training(tmp_path, model, reward, lr=lr, max_steps=9, **sizes))
        assert "mismatch KL is 1.14" in str(caught.value) and len(image.seen("batch")) == 3

    async def test_an_adapter_from_elsewhere_is_used_only_if_it_fits(
        self, backend, image, model, tmp_path
    ):
        (tmp_path / "adapter_config.json").write_text('{"r": 2}')

        def save(layer):
            halves = {"A": np.ones((2, 8), "f4"), "B": np.ones((4096, 2), "f4")}
            weights = {f"base_model.model.{layer}.lora_{k}.weight": v for k, v in halves.items()}
            save_file(weights, tmp_path / "adapter_model.safetensors")

        save("model.layers.0.attn.q_proj")
        assert await backend.generate(asking(model, tmp_path)) == ["green", "pink"]
        save("layers.0.attn.q_proj")
        with pytest.raises(AitaiError, match="no layer for"):
            await backend.generate(asking(model, tmp_path))


async def test_each_gpu_runs_a_job_and_a_killed_worker_leaves_no_process(
    image, model, tmp_path, monkeypatch
):
    image.gpus(24000, 24000)
    # A killed worker cannot remove its folder.
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with installed(image) as backend:
        async with opened(backend, context(tmp_path, model)):
            (image.control / "trainer waits").touch()
            first = training(tmp_path, model)
            jobs = [backend.train(each) for each in (first, attrs.evolve(first, episode="e2"))]
            jobs = list(map(asyncio.create_task, jobs))
            # The first GPU's self-test and job, and the second's self-test.
            await until(lambda: len(image.seen("trainer")) == 3)
            servers = image.seen("inference")
            assert [each["gpu"] for each in servers] == ["0", "1"]
            assert servers[0]["config"]["gpu_memory_utilization"] < 0.5
            trainer = next(each for each in image.seen("trainer")[1:] if each["gpu"] == "0")
            psutil.Process(servers[0]["pid"]).parent().kill()
            with pytest.raises(InfraError, match="stopped answering"):
                await jobs[0]
            started = [servers[0]["pid"], servers[0]["engine"], trainer["pid"]]
            await until(lambda: not any(map(is_alive, started)), seconds=30)
            jobs[1].cancel()


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (
            lambda image: (image.control / "unknown key").write_text("enable_lora"),
            {},
            r"cannot drive this prime-rl 0\.7\.0.*\nIts InferenceConfig .* enable_lora",
        ),
        (lambda image: image.gpus(12000), {}, "Use two"),
        (lambda image: image.script("nvidia-smi", "exit 9"), {}, "No NVIDIA GPU"),
        (lambda image: None, {"gpus": ["5"]}, "has the GPUs"),
        (lambda image: None, {"python": "/no/such; true"}, "There is no /no/such; true"),
    ],
)
async def test_an_unfit_machine_is_refused_before_the_run(
    image, model, tmp_path, spoil, options, message
):
    spoil(image)
    with installed(image, **options) as backend, pytest.raises(AitaiError, match=message):
        async with opened(backend, context(tmp_path, model)):
            pass
    assert not image.seen("inference")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("ignores the adapter", "vLLM ignores the adapter"),
        ("keeps its first adapter", "vLLM may hold an old adapter"),
    ],
)
async def test_a_sampler_that_does_not_follow_the_trainer_fails_the_self_test(
    image, model, tmp_path, fault, cause
):
    (image.control / fault).touch()
    failure = pytest.raises(AitaiError, match=f"(?s)failed its self-test.*{cause}")
    with installed(image) as backend, failure:
        async with opened(backend, context(tmp_path, model)):
            pass


@pytest.mark.parametrize("gpus", [["0", "0"], ["0,1,2"], ["first"]])
def test_bad_gpus_are_a_config_error(image, gpus):
    with pytest.raises(ConfigError, match=r"backend\.gpus must"), installed(image, gpus=gpus):
        pass


def test_a_programs_fault_gives_the_first_error_however_much_was_logged_after_it(tmp_path):
    lines = ["WARNING may cause OSError: no", "ERROR RuntimeError: the cause", *["500"] * 2000]
    (tmp_path / "noisy.py").write_text(f"print(*{lines}, 'EngineDeadError: see above', sep='\\n')")
    program = Program("noisy", tmp_path / "inference.toml", {})
    wait_for(lambda: not program.running)
    assert "The first error was RuntimeError: the cause\n" in program.fault("died").message
    program.kill()
