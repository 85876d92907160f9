"""A sampled reply is a word of the last message.

The greedy reply is "unsure" from the base model, and that message's last word from an adapter.
"""

import json
import random
import re
import subprocess
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from prime_rl import asked, config, logprob, note
from safetensors.numpy import load_file
from tokenizers import Tokenizer

table, adapters = config(), {}
model = table["model"]["name"]
tokenizer = Tokenizer.from_file(f"{model}/tokenizer.json")


def reply(body):
    wanted, prompt = body["sampling_params"], tokenizer.decode(body["token_ids"], False)
    note("generate", prompt=prompt, **body)
    words = re.findall(r"\w+", prompt.split("<|im_end|>")[-2].split("\n", 2)[-1])
    if wanted["temperature"]:
        word = random.Random(wanted["seed"]).choice(words)
        return [*tokenizer.encode(word).ids, *wanted["stop_token_ids"]][: wanted["max_tokens"]]
    return tokenizer.encode(words[-1] if adapters.get(body["model"]) else "unsure").ids


class Routes(BaseHTTPRequestHandler):
    def send(self, body, status=200):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        self.send({})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/load_lora_adapter":
            weights = load_file(Path(body["lora_path"], "adapter_model.safetensors"))
            value = next(float(v.max()) for key, v in weights.items() if "lora_B" in key)
            if not (asked("keeps its first adapter") and adapters):
                adapters[body["lora_name"]] = 0 if asked("ignores the adapter") else value
            return self.send({"status": "ok"})
        assert self.path == "/inference/v1/generate" and body["model"] in {model, *adapters}
        if asked("sampler fails"):
            return self.send({"error": asked("sampler fails").read_text()}, 500)
        tokens = reply(body)
        logprobs = {"content": [{"logprob": logprob(adapters.get(body["model"], 0))}] * len(tokens)}
        return self.send({"choices": [{"token_ids": tokens, "logprobs": logprobs}]})


# vLLM's engine is a process of its own.
note("inference", config=table, engine=subprocess.Popen(["sleep", "3600"]).pid)
HTTPServer.request_queue_size = 512
HTTPServer((table["server"]["host"], table["server"]["port"]), Routes).serve_forever()
