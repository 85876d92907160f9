"""Runs `aitai family check` on reasoning-gym's generators, and lists those that pass.

python benchmarks/gym.py [NAME ...]
"""

import json
import sys

from click.testing import CliRunner
from reasoning_gym import factory

from aitai.cli.family import check


def fault(name: str) -> str | None:
    result = CliRunner().invoke(check, [f"gym:{name}", "--json"])
    if not result.stdout:
        return str(result.exception)
    failed = [each for each in json.loads(result.stdout)["checks"] if not each["passed"]]
    return f"{failed[0]['name']}: {failed[0]['fault']}" if failed else None


if __name__ == "__main__":
    faults = {}
    for generator in sys.argv[1:] or sorted(factory.DATASETS):
        faults[generator] = fault(generator)
        print(generator, (faults[generator] or "passes")[:200], flush=True)
    passed = [f"`{name}`" for name, found in faults.items() if not found]
    print(f"\n{len(passed)} of {len(faults)} pass: {', '.join(passed)}")
