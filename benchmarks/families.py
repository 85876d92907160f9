"""Trains each family's reference job at the small level, and prints the table of docs/families.md.

python benchmarks/families.py [--seeds 3] [FAMILY ...]
"""

import argparse
import tempfile
import time
from pathlib import Path

import aitai
from aitai_authoring import trivial_score


def measure(name: str, seed: int) -> str:
    given, start = aitai.load_setup(None, {"seed": seed}).task(name, seed), time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        for file, text in given.family.reference_job(given.task).items():
            Path(scratch, file).write_text(text, "utf-8")
        result = aitai.run_job(scratch, name, out=Path(scratch, "out"), seed=seed)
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
    parser.add_argument("families", nargs="*", default=list(aitai.list_plugins("task_family")))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    print("| family | seed | base | trivial guess | reference job | seconds |\n" + "|---" * 6 + "|")
    for family in options.families:
        for number in range(options.seeds):
            print(measure(family, number), flush=True)
