"""Trains each family's reference job at the small level, and prints the table of docs/families.md.

python benchmarks/families.py [--seeds 3] [FAMILY ...]
"""

import argparse
import asyncio
import tempfile
import time
from pathlib import Path

from aitai import logs
from aitai.config import Config
from aitai.family_check import trivial_score
from aitai.job.files import encoded
from aitai.job.trial import Trial
from aitai.registry import installed


def measure(name: str, seed: int) -> str:
    trial = Trial(Config(), installed(), name, seed)
    given, start = trial.assignment, time.monotonic()
    with tempfile.TemporaryDirectory() as out:
        result = asyncio.run(trial.run(encoded(given.family.reference_job(given.task)), Path(out)))
    assert result.status == "ok", result.error
    scores = [
        result.pre,
        trivial_score(given.family, given.hidden, given.task.limits.turns),
        result.post,
    ]
    cells = [
        f"`{name}`",
        seed,
        *(f"{each:.2f}" for each in scores),
        round(time.monotonic() - start),
    ]
    return f"| {' | '.join(map(str, cells))} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(installed().entries["task_family"]))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    logs.configure()
    print("| family | seed | base | trivial guess | reference job | seconds |\n" + "|---" * 6 + "|")
    for family in options.families:
        for number in range(options.seeds):
            print(measure(family, number), flush=True)
