"""How much longer the PyTorch layers take than the C++ kernels. Run it on a quiet machine.

python benchmarks/pytorch_path.py [job] [run] [--set KEY=VALUE]...

`job` is speed.py's job `short`, with its test. `run` is the default run, in which other rounding
gives other jobs. Each path has its quickest precision.
"""

import argparse
import asyncio
import tempfile
from pathlib import Path
from typing import Any

import speed
import workload

import run


def measure(part: str, kernels: bool, settings: dict[str, Any]) -> dict[str, Any]:
    from aitai_local.native import library

    if not kernels:
        library.instructions = lambda: None
    if part == "job":
        return asyncio.run(speed.ours(workload.SHORT, 2, float32=False))
    with tempfile.TemporaryDirectory() as scratch:
        return run.play(None, settings, Path(scratch, "run"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["job", "run"])
    parser.add_argument("--set", type=run.setting, action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    print(f"{workload.processor()}: kernels, PyTorch, ratio")
    for part in options.parts:
        both = [workload.in_fresh_process(measure, part, k, dict(options.set)) for k in (1, 0)]
        rows = {"GB": [each["peak"] for each in both]}
        if part == "job":
            rows["s, the first job"] = [each["first"] for each in both]
            rows["s, a later job"] = [each["warm"] for each in both]
        else:
            rows["s in all"] = [each["seconds"] for each in both]
            rows["s an episode"] = [each["seconds"] / each["episodes"] for each in both]
        for label, (a, b) in rows.items():
            print(f"  {part} {label:18} {a:7.2f} {b:7.2f} {b / a:5.2f}x")
