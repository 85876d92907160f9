"""Lets prime-rl run on a CPU. Python imports this as it starts.

The trainer's own code runs, with its tensors on the CPU in float32. Of the libraries that need a
GPU, two functions are given plain equivalents and the rest are never called. `engine.py` takes the
place of the vLLM server, unless $AITAI_VLLM_PYTHON can run the real one.
"""

import importlib.machinery
import os
import sys
import types
from pathlib import Path

GPU_ONLY = {
    *("deep_ep", "dion", "fla", "flash_attn", "grpc", "modelexpress", "ring_flash_attn"),
    *("tilelang", "torchao", "torchtitan", "triton", "vllm"),
}
EDITS = [
    ('"cuda", world.local_rank', '"cpu"'),
    ('"cuda"', '"cpu"'),
    (".cuda()", ""),
    ("torch.cuda.current_device()", '"cpu"'),
    ('_get_available_device_type() or "cpu"', '"cpu"'),
    ("backend=backend, timeout=timeout, device_id=device_id", '"gloo", timeout=timeout'),
    ("param_dtype=torch.bfloat16", "param_dtype=torch.float32"),
    ("self.gpu_peak_flops = 0", "self.gpu_peak_flops = 1"),
]
CUDA_ANSWERS = {
    "get_device_capability": (8, 6),
    "get_device_name": "A40",
    "max_memory_reserved": 0,
    "mem_get_info": (1, 1),
    "reset_peak_memory_stats": None,
    "set_device": None,
    "synchronize": None,
}


class Anything(type):
    def __getattr__(cls, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return Unused


class Unused(metaclass=Anything):
    """Serves as a base class, an annotation or a decorator, which is all that imports need."""

    def __new__(cls, *arguments, **_):
        is_decorating = len(arguments) == 1 and callable(arguments[0])
        return arguments[0] if is_decorating else super().__new__(cls)

    def __call__(self, function=None, *_, **__):
        return function


def packed_attention(queries, keys, values, starts, *_, **__):
    import torch

    def attend(start, end):
        parts = (each[start:end].transpose(0, 1)[None] for each in (queries, keys, values))
        heads = torch.nn.functional.scaled_dot_product_attention(
            *parts, is_causal=True, enable_gqa=True
        )
        return heads[0].transpose(0, 1)

    return torch.cat(list(map(attend, starts[:-1].tolist(), starts[1:].tolist())))


def clip_gradient(weights, max_norm, **_):
    import torch

    return torch.nn.utils.clip_grad_norm_(list(weights), max_norm).full_tensor()


class Placeholders:
    def create_module(self, spec):
        module = types.ModuleType(spec.name)
        module.__getattr__ = lambda name: Anything.__getattr__(Unused, name)
        module.flash_attn_varlen_func, module.clip_grad_norm_ = packed_attention, clip_gradient
        return module

    def exec_module(self, module):
        pass


class OnCpu(importlib.machinery.SourceFileLoader):
    def get_code(self, name):
        source = self.get_source(name)
        for old, new in EDITS:
            source = source.replace(old, new)
        return compile(source, self.path, "exec")

    def exec_module(self, module):
        super().exec_module(module)
        if module.__name__ == "prime_rl.trainer.rl.train":
            import torch
            import transformers

            for name, answer in CUDA_ANSWERS.items():
                setattr(torch.cuda, name, lambda *_, answer=answer: answer)
            model = transformers.PreTrainedModel
            model._check_and_adjust_attn_implementation = lambda _, chosen, *a, **k: chosen


def importer():
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals["__name__"].startswith(("importlib", "_frozen")):
        frame = frame.f_back
    return frame.f_globals["__name__"]


def become_the_real_server(python):
    path = os.environ["PYTHONPATH"].split(":")
    path.remove(str(Path(__file__).parent))
    settings = {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
    settings |= {"PYTHONPATH": ":".join(path), "VLLM_HOST_IP": "127.0.0.1"}
    # On a CPU, vLLM fails on a prompt that has a seed and is split, and its LoRA is slow.
    options = ["--vllm-extra", '{"max_num_batched_tokens": 16384, "max_lora_rank": 16}']
    os.execve(python, [python, *sys.orig_argv[1:], *options], os.environ | settings)


class Finder:
    def find_spec(self, name, path, target=None):
        # Other libraries must still find these absent, or they would try to use them.
        if name.partition(".")[0] in GPU_ONLY and importer().startswith("prime_rl."):
            return importlib.machinery.ModuleSpec(name, Placeholders(), is_package=True)
        if name == "prime_rl.entrypoints.inference":
            if python := os.environ.get("AITAI_VLLM_PYTHON"):
                become_the_real_server(python)
            engine = str(Path(__file__).with_name("engine.py"))
            loader = importlib.machinery.SourceFileLoader(name, engine)
            return importlib.machinery.ModuleSpec(name, loader, origin=engine)
        if name.startswith("prime_rl.trainer."):
            spec = importlib.machinery.PathFinder.find_spec(name, path)
            if spec and spec.origin:
                spec.loader = OnCpu(name, spec.origin)
            return spec
        return None


sys.meta_path.insert(0, Finder())
