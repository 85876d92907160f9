"""Complete configs for the programs of prime-rl."""

import re
from pathlib import Path
from typing import Any

from .protocol import Spec

MICRO_BATCH_TOKENS = 2048
METRICS = "metrics.jsonl"


def trainer(spec: Spec, model: Path, output: Path) -> dict[str, Any]:
    """A `TrainerConfig`."""
    return {
        "max_steps": spec.max_steps,
        "output_dir": str(output),
        "file_monitor": {"filename": METRICS},
        # It needs no ports, so that several workers can share a host.
        "rollout_transport": {"type": "filesystem"},
        # `trainer.py` gives the optimizer its settings, and clips the gradient, at each step.
        "optim": {"type": "adamw", "max_norm": "None"},
        # Plain importance sampling: no KL term, and masks that no change of probability can pass.
        "loss": {"type": "default", "kl_tau": 0.0, "dppo_mask_low": 1.0, "dppo_mask_high": 1.0},
        "model": {
            "name": str(model),
            # To the trainer this is the size of a micro-batch, and the length that it cuts at.
            "seq_len": max(spec.seq_len, MICRO_BATCH_TOKENS),
            # Compiling would come out of each job's time limit.
            "compile": "None",
            # A small model's activations, and an adapter's optimizer, fit on the GPU.
            "ac_offloading": "None",
            "optim_cpu_offload": False,
            "lora": {
                "rank": spec.rank,
                "alpha": spec.alpha,
                "target_modules": [f"^{re.escape(layer)}$" for layer in spec.target_modules],
            },
        },
    }


def run(spec: Spec, model: Path) -> dict[str, Any]:
    """The part of an `OrchestratorConfig` by which the trainer knows a source of batches."""
    return {
        "model": {"name": str(model), "lora": {"rank": spec.rank, "alpha": spec.alpha}},
        "renderer": {"name": "default"},
    }


def inference(
    model: Path, *, port: int, length: int, rank: int, shared_gpu: bool
) -> dict[str, Any]:
    """An `InferenceConfig`."""
    return {
        "server": {"host": "127.0.0.1", "port": port},
        "router": "None",
        # CUDA graphs take minutes to build, and the server restarts when the model changes.
        "model": {"name": str(model), "max_model_len": length, "enforce_eager": True},
        "gpu_memory_utilization": 0.4 if shared_gpu else 0.85,
        "enable_lora": True,
        "max_lora_rank": rank,
        "max_loras": 2,
        "max_cpu_loras": 4,
    }
