"""The product works with the folder of the C++ kernels deleted."""

import shutil
import subprocess
import sys
from pathlib import Path

import aitai_local

PROGRAM = """
import sys
import aitai, aitai_local
from aitai.testing import check_gpu_backend
from aitai_local.agent import policy
from aitai_local.model import models

assert aitai_local.__file__.startswith(sys.path[0])
assert type(models.borrow(sys.argv[1], "cpu").kernels).__name__ == "TorchKernels"
check_gpu_backend(lambda: aitai.create_plugin("gpu_backend", "local"), model=sys.argv[1])
"""


def test_a_model_that_the_kernels_would_run_trains_on_the_pytorch_layers(tiny_models, tmp_path):
    left_out = shutil.ignore_patterns("native", "*.safetensors")
    shutil.copytree(Path(aitai_local.__file__).parent, tmp_path / "aitai_local", ignore=left_out)
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, tmp_path / "program.py", tiny_models["16-bit"]]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
