"""An early and a late job, as a diff."""

import difflib
from collections.abc import Sequence
from pathlib import Path

import attrs

from aitai import Episode, Run
from aitai.run.results import analysis

FILES = ("job.toml", "taskset.py")
LONGEST_FILE, MOST_LINES = 20_000, 300
MARKS = {"+": "added", "-": "removed", "@": "gap", " ": ""}


@attrs.frozen(kw_only=True)
class JobDiff:
    early: Episode
    late: Episode
    files: dict[str, Sequence[tuple[str, str]]]
    """Each line of the diff after its mark, for the files that differ."""

    @property
    def same_task(self) -> bool:
        return self.early.task_seed == self.late.task_seed


def job_diff(run: Run) -> JobDiff | None:
    """For a held-out task. No other is played twice, so without one it takes two of a family."""
    pairs = [p for p in analysis.held_out_pairs(run) if p[0].job.model and p[1].job.model]
    if not (pairs := pairs or _of_one_family(run)):
        return None
    early, late = analysis.typical(pairs)
    files: dict[str, Sequence[tuple[str, str]]] = {}
    for name in FILES:
        old, new = (_lines(run.folder / "episodes" / e.id / "job" / name) for e in (early, late))
        if lines := list(difflib.unified_diff(old, new, lineterm=""))[2:]:
            files[name] = [(MARKS[line[0]], line) for line in lines]
    return JobDiff(early=early, late=late, files=files)


def _of_one_family(run: Run) -> list[tuple[Episode, Episode]]:
    early = [each for each in analysis.early(run) if each.job.model]
    late = [each for each in reversed(analysis.late(run)) if each.job.model]
    families = dict.fromkeys(each.family for each in early)
    sides = [[[e for e in part if e.family == name] for part in (early, late)] for name in families]
    return [pair for old, new in sides for pair in zip(old, new, strict=False)]


def _lines(path: Path) -> list[str]:
    try:
        with path.open(encoding="utf-8", errors="replace") as file:
            text = file.read(LONGEST_FILE)
    except OSError:
        return ["[The file is gone.]"]
    lines = text.splitlines()
    is_cut = len(text) == LONGEST_FILE or len(lines) > MOST_LINES
    return lines[:MOST_LINES] + ["[The rest is in the run's folder.]"] * is_cut
