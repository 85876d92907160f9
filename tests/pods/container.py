"""GPU machines for tests: a real sshd in process and mount namespaces of its own."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from safetensors.numpy import save_file

STANDIN = Path(__file__).with_name("standin")
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}\n"
)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def make_model(folder):
    """As much of a model as a machine reads: a tokenizer, and the shapes of its layers."""
    folder.mkdir()
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {letter: number for number, letter in enumerate(alphabet)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"chat_template": TEMPLATE, "eos_token": "<|im_end|>"}
    settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "config.json").write_text('{"max_position_embeddings": 2048}')
    layers = [f"model.layers.{n}.{part}" for n in (0, 1) for part in ("attn.q_proj", "mlp.up_proj")]
    weights = {f"{name}.weight": np.zeros((4096, 8), "f4") for name in (*layers, "lm_head")}
    save_file(weights, folder / "model.safetensors")
    return str(folder)


def need_containers():
    if os.getuid() or not (Path("/usr/sbin/sshd").exists() and shutil.which("unshare")):
        pytest.skip("The machines of these tests need root, sshd and unshare.")


class Image:
    """What prime-rl's image offers a pod, with the GPU programs stood in for."""

    def __init__(self, folder):
        self.folder, self.control = folder, folder / "control"
        self.bin, record = folder / "bin", folder / "site" / "prime_rl.dist-info"
        for each in (self.control, self.bin, record):
            each.mkdir(parents=True)
        self.metadata = record / "METADATA"
        self.metadata.write_text("Name: prime-rl\nVersion: 0.7.0\n")
        self.script(
            "python",
            f"export STANDIN={self.control} PYTHONPATH={folder}/site:{STANDIN}\n"
            f'exec {sys.executable} "$@"',
        )
        self.script("sshd", 'exec /usr/sbin/sshd -o ListenAddress=127.0.0.1 -p "$SSH_PORT" "$@"')
        self.gpus(46068)

    def script(self, name, text):
        (self.bin / name).write_text(f"#!/bin/sh\n{text}\n")
        (self.bin / name).chmod(0o755)

    def gpus(self, *sizes):
        self.script("nvidia-smi", "\n".join(f"echo {n}, {size}" for n, size in enumerate(sizes)))

    def seen(self, program):
        path = self.control / "seen"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [each for each in map(json.loads, lines) if each["program"] == program]

    def start(self, command, env, port):
        """Killing the process that this returns ends everything in the container."""
        steps = ["mount -t tmpfs -o mode=755 run /run", "mkdir -m 1777 /run/tmp"]
        # The login must not pick up another Python from this machine's own start-up file.
        steps += ["[ ! -e ~root/.bashrc ] || mount --bind /dev/null ~root/.bashrc"]
        steps += [f"exec {command}"]
        namespaces = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        own = {"PATH": f"{self.bin}:/usr/sbin:/usr/bin:/sbin:/bin", "TMPDIR": "/run/tmp"}
        own["HF_HUB_DOWNLOAD_TIMEOUT"] = "300"
        with (self.folder / "containers.log").open("a") as log:
            return subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *namespaces, "sh", "-ec", "\n".join(steps)],
                env={**env, **own, "SSH_PORT": str(port)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
