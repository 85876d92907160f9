"""The base model replies "unsure". With an adapter it repeats the user's last word."""

import json
import re
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from prime_rl import config, folder_of, note
from tokenizers import Tokenizer

table, adapters = config(), set()
model = table["model"]["name"]
tokenizer = Tokenizer.from_file(str(folder_of(model) / "tokenizer.json"))


class Routes(BaseHTTPRequestHandler):
    def send(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        self.send({})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/load_lora_adapter":
            assert Path(body["lora_path"], "adapter_model.safetensors").exists()
            adapters.add(body["lora_name"])
            return self.send({"status": "ok"})
        assert self.path == "/v1/completions" and body["model"] in {model, *adapters}
        texts = tokenizer.decode_batch(body["prompt"], skip_special_tokens=False)
        note("completions", prompts=texts, temperature=body["temperature"])
        last_words = [re.findall(r"\w+", each.split("<|im_end|>")[-2])[-1] for each in texts]
        replies = last_words if body["model"] in adapters else ["unsure"] * len(texts)
        choices = [{"index": index, "text": text} for index, text in enumerate(replies)]
        return self.send({"choices": choices[::-1]})


note("inference", config=table)
HTTPServer((table["server"]["host"], table["server"]["port"]), Routes).serve_forever()
