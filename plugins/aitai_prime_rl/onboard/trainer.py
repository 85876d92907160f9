"""Runs prime-rl's trainer, with two things that its config has no keys for.

The adapter's first weights are seeded. And each step takes its optimizer's settings from a file,
since a job's two stages have their own, and its schedule counts the steps that are skipped too.
"""

import json
import os
from pathlib import Path

import torch
from prime_rl.entrypoints.trainer import main
from torch.optim.optimizer import register_optimizer_step_pre_hook


def before_step(optimizer: "torch.optim.Optimizer", *_: object) -> None:
    step = json.loads(Path(os.environ["AITAI_STEP"]).read_bytes())
    if step["starts_stage"]:
        optimizer.state.clear()
    [group] = optimizer.param_groups
    group.update(lr=step["lr"], weight_decay=step["weight_decay"])
    torch.nn.utils.clip_grad_norm_(group["params"], step["max_norm"])


if __name__ == "__main__":
    torch.manual_seed(int(os.environ["AITAI_SEED"]))
    register_optimizer_step_pre_hook(before_step)
    main()
