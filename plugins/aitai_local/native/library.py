"""Compiles the C++ files of this folder for this CPU, once, and loads them."""

import contextlib
import ctypes
import functools
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from ctypes import c_float, c_long, c_void_p
from pathlib import Path

import platformdirs
import structlog
import torch

from aitai_local.model import linear
from aitai_local.model.tree.layers import Arithmetic

log = structlog.get_logger()

SOURCE = Path(__file__).with_name("layers.cpp")
FLAGS = "-std=c++17 -O3 -ffp-contract=fast -fno-strict-aliasing -fno-math-errno -fopenmp"
LINKING = "-shared -fPIC -fvisibility=hidden"
"""A process may load a build for each arithmetic, and they must share no symbol."""
INSTRUCTIONS = {
    "AVX2": "-mavx2 -mfma",
    "AVX512": "-mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma",
}

ARITHMETIC_FLAGS = {"float32": "", "bfloat16": "-mavx512bf16", "int16": "-DINT16"}
DIGEST_BYTES = hashlib.sha256().digest_size


class NotCompiled(Exception):
    """The compiler is missing, or failed."""


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Direction(ctypes.Structure):
    _fields_ = (
        *_fields(c_long, "inputs outputs"),
        *_fields(c_void_p, "weight units lora_down lora_up"),
    )


class Linear(ctypes.Structure):
    _fields_ = (
        *_fields(Direction, "forward backward"),
        *_fields(c_void_p, "bias a b"),
        *_fields(c_long, "rank gradient"),
        ("scale", c_float),
    )


class Layer(ctypes.Structure):
    _fields_ = (
        ("linears", Linear * 7),
        *_fields(c_void_p, "attention_norm mlp_norm q_norm k_norm"),
    )


class PassArguments(ctypes.Structure):
    _fields_ = (
        *_fields(c_long, "heads groups width nodes"),
        *_fields(c_void_p, "parents node_of depth_of"),
        ("layers", ctypes.POINTER(Layer)),
        *_fields(c_long, "hidden inner padded_rank first end rows strip threads"),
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


def quickest() -> Arithmetic:
    """Of those that the kernels have for this CPU."""
    if not instructions():
        return "float32"
    if instructions() == INSTRUCTIONS["AVX2"]:
        return "int16"
    return "bfloat16" if linear.has_bfloat16() else "float32"


def load(arithmetic: Arithmetic) -> ctypes.CDLL | None:
    """None if PyTorch must do the work instead."""
    flags = instructions()
    return _load(f"{flags} {ARITHMETIC_FLAGS[arithmetic]}") if flags else None


@functools.cache
def _load(flags: str) -> ctypes.CDLL | None:
    try:
        library = _open(f"{FLAGS} {LINKING} {flags}".split())
    except NotCompiled as error:
        log.warning(
            "The CPU kernels could not be compiled, so training will be slower. "
            "Install g++ 10 or later, or name it in CXX.",
            cause=str(error)[:300],
        )
        return None
    except OSError as error:
        log.warning(
            "The CPU kernels could not be loaded, so training will be slower. "
            "Set XDG_CACHE_HOME and TMPDIR to folders in which you can write and run programs.",
            cause=str(error)[:300],
        )
        return None
    for name in "forward", "backward", "tape_bytes":
        getattr(library, name).argtypes = [ctypes.POINTER(PassArguments)]
    for name in "panel_width", "padded_rank", "tape_bytes":
        getattr(library, name).restype = c_long
    library.padded_rank.argtypes = [c_long]
    library.arrange_weights.argtypes = [ctypes.POINTER(Layer), c_long, c_long, c_long]
    library.keep_rows.argtypes = [ctypes.POINTER(PassArguments), c_void_p, c_long]
    library.product.argtypes = [ctypes.POINTER(Direction), c_void_p, c_long, c_long, c_void_p]
    return library


def _open(flags: list[str]) -> ctypes.CDLL:
    """A cached library ends in its own digest: loading a damaged one would kill the process."""
    sources = [each.read_bytes() for each in (SOURCE, *sorted(SOURCE.parent.glob("*.h")))]
    name = hashlib.sha256(repr((flags, sources)).encode()).hexdigest()[:24]
    path = platformdirs.user_cache_path("aitai") / "kernels" / f"{name}.so"
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        if (cached := path.read_bytes()) == _sealed(cached[:-DIGEST_BYTES]):
            return ctypes.CDLL(str(path))
    with tempfile.TemporaryDirectory(prefix="aitai-") as scratch:
        _compile(flags, made := Path(scratch, path.name))
        try:
            _keep(_sealed(made.read_bytes()), path)
            return ctypes.CDLL(str(path))
        except OSError as error:
            log.warning(
                "The CPU kernels cannot be kept in the cache, so every run compiles them. "
                "Set XDG_CACHE_HOME to a folder that you can write to.",
                cause=str(error),
            )
            return ctypes.CDLL(str(made))


def _sealed(library: bytes) -> bytes:
    return library + hashlib.sha256(library).digest()


def _compile(flags: list[str], out: Path) -> None:
    named = os.environ.get("CXX", "").strip() or "g++"
    try:
        # As for make, it may be a command with arguments, such as "ccache g++".
        compiler = [named] if shutil.which(named) else shlex.split(named)
        command = [*compiler, *flags, str(SOURCE), "-o", str(out)]
        subprocess.run(command, check=True, capture_output=True, text=True)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        raise NotCompiled(getattr(error, "stderr", None) or error) from error


def _keep(library: bytes, path: Path) -> None:
    """Another process may be doing the same, or have the old file loaded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        Path(scratch, path.name).write_bytes(library)
        Path(scratch, path.name).replace(path)
