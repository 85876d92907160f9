"""The `ssh` backend and the prime-rl runner, on one real SSH server."""

import asyncio
import contextlib
import json
import os
import socket
from pathlib import Path

import asyncssh
import attrs
import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file, save_file

from aitai import AitaiError, ConfigError, InfraError, JobError, create_plugin
from aitai.testing.backend import CONVERSATION
from pods.container import Image, free_port
from pods.work import asking, context, opened, training, until

pytestmark = pytest.mark.anyio


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.asynccontextmanager
async def host(image, gpus="", known=True, **options):
    """A backend whose one host is reached through the user's own ~/.ssh."""
    port, keys = free_port(), image.folder / ".ssh"
    keys.mkdir()
    host_key, login_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
    host_key.write_private_key(keys / "host")
    (keys / "host").chmod(0o600)
    login_key.write_private_key(keys / "id_ed25519")
    login_key.write_public_key(keys / "authorized")
    line = f"[127.0.0.1]:{port} {host_key.export_public_key().decode()}"
    (keys / "known_hosts").write_text(line if known else "")
    (keys / "config").write_text(f"Host box\n HostName 127.0.0.1\n Port {port}\n")
    (keys / "sshd").write_text(
        f"HostKey {keys}/host\nAuthorizedKeysFile {keys}/authorized\nStrictModes no\nPidFile none\n"
        f"SetEnv PATH={image.bin}:/usr/bin:/bin TMPDIR=/run/tmp\n"
    )
    server = image.start(f"sh -c 'mkdir -m 755 /run/sshd; sshd -D -e -f {keys}/sshd'", {}, port)
    try:
        await until(lambda: listening(port))
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("HOME", str(image.folder))
            patch.delenv("SSH_AUTH_SOCK", raising=False)
            table = {"hosts": [f"root@box{gpus}"], **options}
            yield create_plugin("gpu_backend", "ssh", **table), server
    finally:
        server.kill()
        server.wait()


def inside(server):
    """The command line of each process in the server's container."""
    lines = []
    for child in psutil.Process(server.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            lines.append(" ".join(child.cmdline()))
    return "\n".join(lines)


class TestOneGpu:
    @pytest.fixture(scope="class")
    async def machine(self, tmp_path_factory, model):
        image = Image(tmp_path_factory.mktemp("shared"))
        async with (
            host(image) as (backend, server),
            opened(backend, context(image.folder, model)),
        ):
            yield backend, image, server

    async def test_a_job_is_trained_as_written_and_evaluated(self, machine, model, tmp_path):
        backend, image, server = machine
        lead_in = 'It is "{{ 7 * 7 }}'
        settings = {"lr": 3e-4, "weight_decay": 0.5, "max_norm": 0.2, "temperature": 0.7}
        reward = "return len(self.data.prompt) + (trace.last_reply in self.data.prompt)"
        targets = {"rank": 64, "alpha": 3.0, "target_modules": (r"1\.attn", "up_proj", "lm_head")}
        request = training(tmp_path, model, reward, lead_in=lead_in, **settings, **targets)

        trained = await backend.train(request)

        assert trained.rewards == (2.0 * (7 + 1),) * 3
        assert sorted(trained.prompts) == ["Be brief.\nsay blü", "Be brief.\nsay red"]
        assert "onboard.worker" in inside(server)
        adapter = load_file(request.adapter / "adapter_model.safetensors")
        assert set(adapter) == {
            f"base_model.model.model.layers.{layer}.lora_{half}.weight"
            for layer in ("1.attn.q_proj", "0.mlp.up_proj", "1.mlp.up_proj")
            for half in "AB"
        }
        saved = json.loads((request.adapter / "adapter_config.json").read_text())
        assert (saved["r"], saved["lora_alpha"]) == (64, 3.0)
        config = image.seen("rl")[-1]["config"]
        sampling = config["orchestrator"]["train"]["sampling"]
        assert config["trainer"]["optim"] | sampling == settings | {"max_completion_tokens": 4}
        assert config["orchestrator"]["renderer"]["lead_in"] == lead_in

        replies = await backend.generate(asking(model, request.adapter, lead_in=lead_in))
        assert replies == ["green", "pink"]
        asked = image.seen("completions")[-1]
        assert asked["prompts"][0].endswith(f"assistant\n<think></think>{lead_in}")
        assert asked["temperature"] == 0
        assert await backend.generate(asking(model)) == ["unsure", "unsure"]
        # The server was started once, and leaves room on its GPU for the trainer.
        [inference] = image.seen("inference")
        assert inference["gpu"] == image.seen("trainer")[-1]["gpu"] == "0"
        assert inference["config"]["gpu_memory_utilization"] < 0.5

    async def test_a_job_of_several_turns_is_passed_through(self, machine, model, tmp_path):
        request = training(tmp_path, model, "return trace.num_turns", seq_len=256)
        files = dict(request.job.files)
        files["taskset.py"] += CONVERSATION.encode()
        job = attrs.evolve(request.job, files=files)
        trained = await machine[0].train(attrs.evolve(request, job=job, turns=3))
        assert trained.rewards == (2.0 * 3,) * 3
        assert [each.content for each in trained.samples[0].chat[-4:]] == ["Again."] * 4

    async def test_job_code_runs_in_the_sandbox_and_never_on_the_machine(
        self, machine, model, tmp_path
    ):
        backend, image, _ = machine
        reward = f"""
            import os
            try:
                open("{image.folder}/.ssh/host")
            except PermissionError:
                return os.getppid() == {os.getpid()}
        """
        trained = await backend.train(training(tmp_path, model, reward, max_steps=1))
        assert trained.rewards == (2.0,)

    @pytest.mark.parametrize(
        ("job", "message"),
        [
            ({"reward": "return 1 / 0"}, "taskset.py:9: ZeroDivisionError"),
            ({"reward": "return float('nan')"}, "finite number"),
            ({"reward": "import os; os._exit(0)"}, "ended with status 0"),
            ({"reward": "while True: pass", "seconds": 1}, "over 1 seconds|limit of 1 s"),
            ({"seq_len": 16}, "Raise seq_len"),
            ({"target_modules": ("nothing",)}, "matches no linear layer"),
            ({"lr": 1.0}, "diverged"),
        ],
    )
    async def test_a_fault_of_the_job_is_blamed_on_it(self, machine, model, tmp_path, job, message):
        backend, _, server = machine
        with pytest.raises(JobError, match=message):
            await backend.train(training(tmp_path, model, **job))
        assert not any(each in inside(server) for each in ("orchestrator", "trainer"))

    @pytest.mark.parametrize(
        ("fault", "message"),
        [("trainer crashes", "illegal memory access"), ("rollouts fail", "upstream 500")],
    )
    async def test_a_fault_of_prime_rl_is_not(self, machine, model, tmp_path, fault, message):
        backend, image, _ = machine
        (image.control / fault).touch()
        with pytest.raises(InfraError, match=message):
            await backend.train(training(tmp_path, model))
        (image.control / fault).unlink()
        assert await backend.generate(asking(model)) == ["unsure", "unsure"]

    async def test_an_adapter_from_elsewhere_is_used_only_if_it_fits(
        self, machine, model, tmp_path
    ):
        backend, _, _ = machine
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


async def test_two_gpus_serve_and_closing_mid_job_leaves_nothing(image, model, tmp_path):
    image.gpus(8000, 8000, 8000, 8000)
    async with host(image, "#2,3", allow_weak_isolation=True) as (backend, server):
        async with opened(backend, context(tmp_path, model)):
            (image.control / "trainer waits").touch()
            job = asyncio.create_task(backend.train(training(tmp_path, model)))
            await until(lambda: len(image.seen("trainer")) == 2)
            job.cancel()
        await until(lambda: "python" not in inside(server))
        temporary = Path(f"/proc/{server.pid}/root/run/tmp")
        assert list(temporary.iterdir()) == []
    assert (image.seen("inference")[0]["gpu"], image.seen("trainer")[0]["gpu"]) == ("2", "3")


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda image: image.metadata.write_text("Name: prime-rl\nVersion: 0.9"), {}, "0.8.0"),
        (lambda image: image.gpus(12000), {}, "Use two"),
        (lambda image: image.script("nvidia-smi", "exit 9"), {}, "No NVIDIA GPU"),
        (lambda image: None, {"gpus": "#5"}, "has the GPUs"),
        (lambda image: None, {"python": "/no/such; true"}, "There is no /no/such; true"),
        (lambda image: None, {"known": False}, "known_hosts"),
    ],
)
async def test_an_unfit_host_is_refused_before_the_run(
    image, model, tmp_path, spoil, options, message
):
    spoil(image)
    async with host(image, **options) as (backend, _):
        with pytest.raises(AitaiError, match=message):
            async with opened(backend, context(tmp_path, model)):
                pass
    assert not image.seen("inference")


@pytest.mark.parametrize("hosts", [[], ["a", "a"], ["-oProxyCommand=x"], ["box#0,1,2"]])
def test_bad_hosts_are_a_config_error(hosts):
    with pytest.raises(ConfigError, match=r"backend\.hosts must"):
        create_plugin("gpu_backend", "ssh", **{"hosts": hosts})
