"""Writes an adapter after each batch, as prime-rl does: without PEFT's prefix on its keys."""

import json
import os
import re
import sys
import time
from pathlib import Path

import numpy as np
from prime_rl import asked, config, logprob, note
from safetensors import safe_open
from safetensors.numpy import save_file


def adapter(model, value):
    lora = model["lora"]
    with safe_open(Path(model["name"], "model.safetensors"), "np") as weights:
        for key in weights.keys():  # noqa: SIM118
            layer = key.removesuffix(".weight")
            if any(re.search(pattern, layer) for pattern in lora["target_modules"]):
                outputs, inputs = weights.get_slice(key).get_shape()
                yield f"{layer}.lora_A.weight", np.ones((lora["rank"], inputs), "f4")
                yield f"{layer}.lora_B.weight", np.full((outputs, lora["rank"]), value, "f4")


def mismatch(samples, value):
    tokens = (pair for each in samples for pair in zip(each["logprobs"], each["mask"], strict=True))
    ratios = np.array([logprob(value) - theirs for theirs, sampled in tokens if sampled])
    return float(np.mean(np.exp(ratios) - ratios - 1))


def main():
    table, value = config(), 0
    lora, run = table["model"]["lora"], Path(table["output_dir"], "run_default")
    time.sleep(2.5 if asked("trainer starts slowly") else 0)
    note("trainer", config=table, seed=sys.argv[-1])
    metrics = (run.parent / table["file_monitor"]["filename"]).open("a", buffering=1)
    sys.stdout.write("Starting training loop\n")
    for step in range(1, table["max_steps"] + 1):
        while not (run / f"batch_{step}").exists() or asked("trainer waits"):
            time.sleep(0.02)
        if asked("trainer crashes"):
            sys.exit(asked("trainer crashes").read_text())
        samples = json.loads((run / f"batch_{step}").read_text())
        settings = json.loads(Path(os.environ["AITAI_STEP"]).read_text())
        note("batch", samples=samples, settings=settings)
        learns = any(any(each.get("ce_weights") or each["advantages"]) for each in samples)
        rows = [{"mismatch_kl/all/mean": mismatch(samples, value)}, {"time/step": 1}]
        moved = min(0.01, 100 * settings["lr"]) * (learns and not asked("learns nothing"))
        value += np.nan if settings["lr"] >= 1 else moved
        (folder := run / "broadcasts" / f"step_{step}").mkdir(parents=True)
        save_file(dict(adapter(table["model"], value)), folder / "adapter_model.safetensors")
        settings = {"peft_type": "LORA", "r": lora["rank"], "lora_alpha": lora["alpha"]}
        (folder / "adapter_config.json").write_text(json.dumps(settings))
        (folder / "STABLE").touch()
        metrics.writelines(json.dumps({"step": step, **row}) + "\n" for row in rows)
