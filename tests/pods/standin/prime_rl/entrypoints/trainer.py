"""Writes an adapter after each batch, as prime-rl does: without PEFT's prefix on its keys."""

import json
import re
import sys
import time
from pathlib import Path

import numpy as np
from prime_rl import asked, config, folder_of, note
from safetensors import safe_open
from safetensors.numpy import save_file

table = config()
lora, run = table["trainer"]["model"]["lora"], Path(table["output_dir"], "run_default")
diverges = table["trainer"]["optim"]["lr"] >= 1
weights = {}
with safe_open(folder_of(table["model"]["name"]) / "model.safetensors", "np") as model:
    for key in model.keys():  # noqa: SIM118
        layer = key.removesuffix(".weight")
        if any(re.search(pattern, layer) for pattern in lora["target_modules"]):
            outputs, inputs = model.get_slice(key).get_shape()
            value = np.nan if diverges else 0 if asked("learns nothing") else 0.01
            weights[f"{layer}.lora_A.weight"] = np.ones((lora["rank"], inputs), "f4")
            weights[f"{layer}.lora_B.weight"] = np.full((outputs, lora["rank"]), value, "f4")
if asked("trainer crashes"):
    sys.exit("CUDA error: an illegal memory access was encountered")
sys.stdout.write("Starting training loop\n")
note("trainer")
for step in range(1, table["max_steps"] + 1):
    while not (run / f"batch_{step}").exists() or asked("trainer waits"):
        time.sleep(0.02)
    if diverges and step > 1:
        sys.exit("The loss is nan")
    (folder := run / "broadcasts" / f"step_{step}").mkdir(parents=True)
    save_file(weights, folder / "adapter_model.safetensors", {"format": "pt"})
    settings = {"peft_type": "LORA", "r": lora["rank"], "lora_alpha": lora["alpha"]}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    (folder / "STABLE").touch()
