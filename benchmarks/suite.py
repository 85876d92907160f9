"""The suite's leaderboard. What is in OUT is not run again.

python benchmarks/suite.py OUT [AGENT]... [--played NAME]...

`aitai train` on each task's full data is the ceiling. `aitai teach` gives the built-in training
and the untrained model, with the better of its two prompts. Each AGENT plays by `aitai eval`. For
an entry that was --played, OUT/NAME/TASK is the --out of `aitai mcp --family suite:TASK`.
Each task's scores go to OUT/suite.csv.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import aitai
from aitai.run.results import intervals
from aitai_table import suite
from aitai_table.scores import PROMPTED, UNTRAINED
from aitai_table.suite.tasks import TASKS

FULL_STEPS = 200
LARGER = "HuggingFaceTB/SmolLM2-360M-Instruct"
"""An agent may choose it, so the built-in training gets it too."""
LEAST_GAP = 0.1
"""A task with less cannot tell trainers apart."""


def result(folder: Path, *arguments: object) -> Any:
    if not (file := folder.with_suffix(".json")).exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.parent.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "aitai", *arguments, "--out", folder, "--json"]
        file.write_bytes(subprocess.check_output(list(map(str, command))))
    return json.loads(file.read_bytes())


def trained(out: Path, name: str) -> dict[str, float]:
    file = suite.task_file(name)
    table = [file.with_name("full.csv"), "--test", file.with_name("test.csv")]
    table += ["--input", "input", "--target", "target", "--steps", FULL_STEPS]
    table += ["--answers", "labels" if "one of:" in TASKS[name].description else "text"]
    taught = result(out / "built-in" / name, "teach", file)
    larger = result(out / "built-in-360M" / name, "teach", file, "--model", LARGER)
    untrained = [e["score"] for e in taught["baselines"] if e["name"] in (UNTRAINED, PROMPTED)]
    return {
        "untrained": max(untrained),
        "full": result(out / "full" / name, "train", *table)["test"]["score"],
        "built-in": taught["test"]["score"],
        "built-in-360M": larger["test"]["score"],
    }


def played(folders: Iterable[Path]) -> dict[str, float | None]:
    episodes = (each for folder in folders for each in aitai.read_run(folder).episodes)
    return {each.family.removeprefix(suite.PREFIX): each.job.post for each in episodes}


def leaderboard(rows: list[dict[str, float]]) -> None:
    def shown(values: list[float]) -> str:
        found = intervals.bootstrap(values)
        return f"{statistics.fmean(values):.2f} ({found.low:.2f} to {found.high:.2f})"

    def shares(entry: str) -> list[float]:
        return [(r[entry] - r["untrained"]) / (r["full"] - r["untrained"]) for r in rows]

    for entry in list(rows[0])[2:]:
        whole = sum(each >= 1 for each in shares(entry))
        print(f"{entry}: {shown(shares(entry))} of the gap, all of it on {whole} of {len(rows)}.")
        for other in "built-in", "built-in-360M":
            lead = [a - b for a, b in zip(shares(entry), shares(other), strict=True)]
            print(f"  Its lead on {other}: {shown(lead)}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("agents", nargs="*")
    parser.add_argument("--played", action="append", default=[])
    options = parser.parse_args()
    out, entries = options.out, {}
    rows = {name: trained(out, name) for name in TASKS}
    for agent in options.agents:
        folder = out / agent.replace(":", "-")
        result(folder, "eval", agent, "--family", "suite", "--tasks", 1)
        entries[agent] = played([folder])
    entries |= {each: played(out / each / name for name in rows) for each in options.played}
    for name, row in rows.items():
        # An agent whose job fails leaves the user with the untrained model.
        row |= {k: row["untrained"] if v[name] is None else v[name] for k, v in entries.items()}
    table = [["task", *row], *([k, *(f"{x:.2f}" for x in v.values())] for k, v in rows.items())]
    (out / "suite.csv").write_text("".join(",".join(each) + "\n" for each in table))
    if narrow := [k for k, v in rows.items() if round(v["full"] - v["untrained"], 2) < LEAST_GAP]:
        sys.exit(f"Training gains too little on {', '.join(narrow)}. Take them out of the suite.")
    leaderboard(list(rows.values()))
