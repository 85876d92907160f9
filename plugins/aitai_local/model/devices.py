"""Chooses the device. "auto" takes a GPU only if a trial on it agrees with the CPU."""

import copy
import functools
from typing import Any

import structlog
import torch
import transformers

from aitai import ConfigError
from aitai_local.model.tree.forward import TreeForward
from aitai_local.model.tree.torch_layers import TorchLayers

log = structlog.get_logger()

MOST_ERROR = 0.1
"""Relative. Rounding to bfloat16 gives about 0.01, and a wrong mask or kernel about 1."""
SEQUENCES = (1, 2, 3, 4, 5, 6, 7), (1, 2, 3, 8, 9), (10, 11, 12)


def resolve(device: str) -> str:
    if device == "cuda" and not torch.cuda.is_available():
        raise ConfigError(
            'PyTorch sees no CUDA device. Set device = "cpu", or install its CUDA build.'
        )
    return _automatic() if device == "auto" else device


def dtype(device: str) -> torch.dtype:
    """Cards before Ampere only emulate bfloat16, which is slower than float32."""
    is_native = device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if is_native else torch.float32


@functools.cache
def _automatic() -> str:
    if not torch.cuda.is_available():
        log.debug("using the CPU, since PyTorch sees no GPU")
        return "cpu"
    try:
        error = disagreement("cuda", kind := dtype("cuda"))
        fault = None if error < MOST_ERROR else f"its results are {error:.0%} off the CPU's"
    except Exception as failure:
        fault = f"{type(failure).__name__}: {failure}".split("\n")[0]
    if fault:
        log.warning("using the CPU, since the GPU failed a trial", cause=fault)
        return "cpu"
    log.info("using the GPU, which agreed with the CPU in a trial", precision=str(kind))
    return "cuda"


def disagreement(device: str, kind: torch.dtype) -> float:
    """How far a tiny model's outputs and gradients there are from the CPU's in float32."""
    sizes = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 16}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes))
    there = _trial(copy.deepcopy(network).to(device, kind))
    errors = [
        (a.float().cpu() - b).norm() / b.norm() for a, b in zip(there, _trial(network), strict=True)
    ]
    return torch.stack(errors).max().item()


def _trial(network: Any) -> list[torch.Tensor]:
    """Samples and trains as a job does."""
    network.eval().requires_grad_(False)
    weight = network.model.layers[-1].self_attn.k_proj.weight.requires_grad_()
    forward = TreeForward("trial", network.config, TorchLayers(network))
    forward.sample_tokens = 64
    last, _ = forward.last(SEQUENCES)
    with torch.enable_grad():
        features, _ = forward.at(SEQUENCES, [[len(each) - 1] for each in SEQUENCES])
        torch.autograd.backward(forward.logits(features).float().log_softmax(-1)[:, 0].sum())
    return [last, features.detach(), weight.grad]
