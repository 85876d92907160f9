"""Compiles the C++ files of this folder for this CPU, once, and loads them."""

import ctypes
import functools
import hashlib
import os
import subprocess
import sys
import tempfile
from ctypes import c_float, c_long, c_void_p
from pathlib import Path
from typing import Literal

import platformdirs
import structlog
import torch

log = structlog.get_logger()

SOURCE = Path(__file__).with_name("layers.cpp")
FLAGS = "-std=c++17 -O3 -ffp-contract=fast -fno-strict-aliasing -fno-math-errno -fopenmp"
LINKING = "-shared -fPIC -fvisibility=hidden"
"""A process may load a build for each arithmetic, and they must share no symbol."""
INSTRUCTIONS = {
    "AVX2": "-mavx2 -mfma",
    "AVX512": "-mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma",
}

Arithmetic = Literal["float32", "bfloat16", "int16"]
"""What the inputs of the products with the base model's weights are rounded to."""
ARITHMETIC_FLAGS = {"float32": "", "bfloat16": "-mavx512bf16", "int16": "-DINT16"}


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Direction(ctypes.Structure):
    _fields_ = (
        *_fields(c_long, "inputs outputs"),
        *_fields(c_void_p, "weight units narrowing widening"),
    )


class Linear(ctypes.Structure):
    _fields_ = (
        *_fields(Direction, "forth back"),
        *_fields(c_void_p, "bias a b"),
        *_fields(c_long, "rank gradient"),
        ("scale", c_float),
    )


class Layer(ctypes.Structure):
    _fields_ = (
        ("linears", Linear * 7),
        *_fields(c_void_p, "attention_norm mlp_norm q_norm k_norm"),
    )


class Pass(ctypes.Structure):
    _fields_ = (
        *_fields(c_long, "heads groups width nodes"),
        *_fields(c_void_p, "parents node_of depth_of"),
        ("layers", ctypes.POINTER(Layer)),
        *_fields(c_long, "hidden inner narrow first end rows strip threads"),
        *_fields(c_void_p, "cos sin x kv"),
        *_fields(c_long, "kv_layer kv_half"),
        ("tape", c_void_p),
        *_fields(c_long, "tape_rows lowest"),
        *_fields(c_void_p, "of_kv of_own_kv gradients"),
        ("weights", c_long),
        ("epsilon", c_float),
    )


def instructions() -> str | None:
    """The compiler's flags for this CPU. None if the kernels were not written for it."""
    capability = torch.backends.cpu.get_cpu_capability()
    return INSTRUCTIONS.get(capability) if sys.platform == "linux" else None


def arithmetic(precision: str) -> Arithmetic:
    """With "auto", the quickest that the kernels have for this CPU."""
    if precision != "auto" or not instructions():
        return "float32"
    if instructions() == INSTRUCTIONS["AVX2"]:
        return "int16"
    return "bfloat16" if torch.cpu._is_avx512_bf16_supported() else "float32"


def load(arithmetic: Arithmetic) -> ctypes.CDLL | None:
    """None if PyTorch must do the work instead."""
    flags = instructions()
    return _load(f"{flags} {ARITHMETIC_FLAGS[arithmetic]}") if flags else None


@functools.cache
def _load(flags: str) -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL(str(_compile(f"{FLAGS} {LINKING} {flags}".split())))
    except (OSError, subprocess.CalledProcessError) as error:
        log.warning(
            "The CPU kernels could not be compiled, so training will be much slower. "
            "Install g++ 10 or later, or name it in CXX.",
            cause=(getattr(error, "stderr", None) or str(error))[:300],
        )
        return None
    for name in "forward", "backward", "tape_bytes":
        getattr(library, name).argtypes = [ctypes.POINTER(Pass)]
    for name in "panel_width", "padded_rank", "tape_bytes":
        getattr(library, name).restype = c_long
    library.padded_rank.argtypes = [c_long]
    library.arrange_weights.argtypes = [ctypes.POINTER(Layer), c_long, c_long, c_long]
    library.keep_rows.argtypes = [ctypes.POINTER(Pass), c_void_p, c_long]
    library.product.argtypes = [ctypes.POINTER(Direction), c_void_p, c_long, c_long, c_void_p]
    return library


def _compile(flags: list[str]) -> Path:
    sources = [each.read_bytes() for each in (SOURCE, *sorted(SOURCE.parent.glob("*.h")))]
    name = hashlib.sha256(repr((flags, sources)).encode()).hexdigest()[:24]
    path = platformdirs.user_cache_path("aitai") / "kernels" / f"{name}.so"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        # Another process may be doing the same, and must never load half a file.
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            made = Path(scratch, path.name)
            command = [os.environ.get("CXX", "g++"), *flags, str(SOURCE), "-o", str(made)]
            subprocess.run(command, check=True, capture_output=True, text=True)
            made.replace(path)
    return path
