import asyncio
import base64
import http.server
import json
import os
import subprocess
import sys
import threading

import peft
import pytest
import safetensors.torch
import transformers

from aitai import AitaiError, create_plugin
from local import naive
from support.cli import sets
from support.plugins import QUICK
from table.work import call


@pytest.fixture
def hub():
    """The calls of the Hub's API that an upload of small files makes."""
    seen = {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"id": "me/agent", "private": "open" not in seen}).encode())

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            reply = {
                "url": f"{url}/me/agent",
                "commitUrl": f"{url}/me/agent/commit/0",
                "commitOid": "0",
            }
            if self.path.endswith("/create"):
                seen["repository"] = json.loads(body)
            elif "/preupload/" in self.path:
                regular = {"uploadMode": "regular", "shouldIgnore": False}
                reply = {"files": [each | regular for each in json.loads(body)["files"]]}
            elif "/commit/" in self.path:
                values = [json.loads(line)["value"] for line in body.splitlines()][1:]
                seen["files"] = {each["path"]: base64.b64decode(each["content"]) for each in values}
            self.send_response(200 if self.headers["Authorization"] == "Bearer hf_right" else 401)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {"HF_ENDPOINT": url, "HF_TOKEN": "hf_right", "HF_HUB_DISABLE_XET": "1"}, seen
        server.shutdown()


def test_an_export_is_picked_on_training_tasks_loads_with_peft_and_uploads(
    aitai, tmp_path, tiny_model, hub
):
    local = {"policy.name": "local", "policy.model": tiny_model, "policy.lr": 0.02, "group_size": 7}
    aitai("run", "--out", "run", *sets(QUICK | local | {"tasks.models": [tiny_model]}))
    environment, uploaded = hub
    result = aitai("export", "run", "--tasks", 1, "--push", "me/agent", "--json", env=environment)
    chosen, folder = json.loads(result.stdout), tmp_path / "run/export"
    assert chosen["rewards"].keys() == {"1", "2"} and "echo-2" not in result.stderr
    assert chosen["rewards"][str(chosen["step"])] == max(chosen["rewards"].values())

    text = (1, 7, 9), (4, 8, 15, 16, 23, 42)
    checkpoint = naive.load(tiny_model, tmp_path / f"run/checkpoints/000{chosen['step']}")
    exported = naive.logprobs(network := naive.load(tiny_model, folder), *text)
    assert naive.logprobs(checkpoint, *text).allclose(exported, atol=1e-4)
    with network.disable_adapter():
        assert not naive.logprobs(network, *text).allclose(exported, atol=0.01)

    call("export", tmp_path / "run", "--step", chosen["step"], "--merged", "--out", tmp_path / "m")
    merged = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "m")
    assert naive.logprobs(merged, *text).allclose(exported, atol=1e-4)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "m").chat_template
    assert not list(tmp_path.glob("m/adapter*"))

    assert uploaded["files"] == {path.name: path.read_bytes() for path in folder.iterdir()}
    assert (
        "private" in str(uploaded["repository"])
        and b"guided mode" in uploaded["files"]["README.md"]
    )
    assert b"base_model" not in uploaded["files"]["README.md"]
    assert b"`aitai eval FOLDER` scores it" in uploaded["files"]["README.md"]
    assert "not an empty folder" in aitai("export", "run", code=2).stderr
    refused = aitai(
        "export",
        "run",
        "--step",
        0,
        "--out",
        "base",
        "--push",
        "me/agent",
        code=1,
        env=environment | {"HF_TOKEN": "hf_wrong"},
    )
    assert "hf upload me/agent base" in refused.stderr and (tmp_path / "base/README.md").exists()


def test_a_folder_that_no_plugin_takes_is_refused_and_nothing_is_written(tmp_path):
    assert "no installed plugin takes it" in call("export", tmp_path, code=2).stderr
    assert not list(tmp_path.iterdir())


def test_an_upload_goes_to_a_public_repository_only_with_public(hub, tmp_path):
    environment, seen = hub
    seen["open"] = True
    (tmp_path / "weights.txt").write_text("mine")
    program = "from aitai.run.export import push; push('.', 'me/agent', public={})"

    def push(public):
        command = [sys.executable, "-c", program.format(public)]
        options = {"cwd": tmp_path, "env": os.environ | environment, "text": True}
        return subprocess.run(command, capture_output=True, **options)

    assert "exists and is public, so nothing was uploaded" in push(False).stderr
    assert "files" not in seen
    assert push(True).returncode == 0 and seen["files"] == {"weights.txt": b"mine"}


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda name, weight: {name.replace("layers", "blocks"): weight}, "would not use 1 of"),
        (lambda name, weight: {name: weight[1:].clone()}, "would not use 1 of"),
        (lambda name, weight: {}, "lacks 1 of"),
    ],
)
def test_an_adapter_that_peft_would_load_only_in_part_is_not_exported(
    tiny_model, tmp_path, spoil, cause
):
    base = transformers.AutoModelForCausalLM.from_pretrained(tiny_model)
    peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM")).save_pretrained(tmp_path)
    tensors = safetensors.torch.load_file(path := tmp_path / "adapter_model.safetensors")
    spoiled = spoil(*tensors.popitem())
    path.write_bytes(safetensors.torch.save({k: v.clone() for k, v in (tensors | spoiled).items()}))
    (out := tmp_path / "out").mkdir()
    with pytest.raises(AitaiError, match=cause):
        asyncio.run(create_plugin("policy_trainer", "local").export(tmp_path, out))
