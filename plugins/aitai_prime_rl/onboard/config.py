"""Complete configs for prime-rl 0.8.0."""

import re
from pathlib import Path
from typing import Any

from .protocol import Spec

BRIDGE = "aitai_bridge"
SOURCE = "job"


def training(
    spec: Spec,
    *,
    template_arguments: dict[str, Any],
    adapter_name: str,
    output: Path,
    inference_port: int,
    environment_port: int,
) -> dict[str, Any]:
    """An `RLConfig`. It has no `[inference]`, because that server outlives the job."""
    return {
        "max_steps": spec.max_steps,
        "seq_len": spec.seq_len,
        "output_dir": str(output),
        "model": {"name": spec.model},
        # It needs no ports, so that several workers can share a host.
        "rollout_transport": {"type": "filesystem"},
        "trainer": {
            "optim": {"lr": spec.lr, "weight_decay": spec.weight_decay, "max_norm": spec.max_norm},
            # Adam would blow this term's noise up to full steps when no reward differs.
            "loss": {"type": "default", "kl_tau": 0.0},
            "model": {
                # Compiling would come out of each job's time limit.
                "compile": "None",
                "lora": {
                    "rank": spec.rank,
                    "alpha": spec.alpha,
                    "target_modules": [f"^{re.escape(layer)}$" for layer in spec.target_modules],
                },
            },
        },
        "orchestrator": {
            "batch_size": spec.batch_size,
            "group_size": spec.group_size,
            # By default ten batches of flat groups in a row abort the run, so that a job would
            # crash by having learnt its task.
            "post_batch_filters": [],
            "env_server_base_port": environment_port,
            "file_monitor": {"filename": "metrics.jsonl"},
            "renderer": {"name": "default", **template_arguments},
            "model": {
                "lora": {"name": adapter_name},
                "client": {"base_url": [f"http://127.0.0.1:{inference_port}/v1"]},
            },
            "train": {
                "sampling": {
                    "temperature": spec.temperature,
                    "max_completion_tokens": spec.max_completion_tokens,
                },
                "source": [
                    {
                        "name": SOURCE,
                        "env": {
                            "taskset": {"id": BRIDGE},
                            "agent": {"harness": {"id": BRIDGE}, "runtime": {"type": "subprocess"}},
                        },
                    }
                ],
            },
        },
    }


def inference(
    model: str, *, port: int, length: int, rank: int, seed: int, shared_gpu: bool
) -> dict[str, Any]:
    """An `InferenceConfig`."""
    return {
        "server": {"host": "127.0.0.1", "port": port},
        "router": "None",
        "seed": seed % 2**31,
        # CUDA graphs take minutes to build, and the server restarts when the model changes.
        "model": {"name": model, "max_model_len": length, "enforce_eager": True},
        "gpu_memory_utilization": 0.4 if shared_gpu else 0.85,
        "enable_lora": True,
        "max_lora_rank": rank,
        "max_loras": 2,
        "max_cpu_loras": 4,
    }
