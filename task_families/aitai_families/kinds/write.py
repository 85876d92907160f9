"""Write the data: the agent gets a specification and a few examples, and no training file."""

import attrs

from aitai import Family, Item, Level, Task
from aitai_families.kinds import common

MOST_EXAMPLES = 8


def write(family: Family, seed: int, level: Level, task: Task) -> common.Posed | None:
    if not hasattr(family, "specification"):
        return None
    rng, rows = common.chance("write", seed, task), common.read_rows(task)
    parts = [
        task.brief,
        family.specification(seed, level),
        "There is no training file: your job must generate its data, or bring files that you "
        "write. No example is in the test.",
    ]
    if examples := rows[: rng.randint(MOST_EXAMPLES // 2, MOST_EXAMPLES)]:
        parts.append(f"Examples:\n{common.json_lines(examples).strip()}")
    shown = tuple(Item(each["prompt"], each["answer"]) for each in examples)
    files = common.other_files(task)
    task = attrs.evolve(task, brief="\n\n".join(parts), files=files, examples=shown)
    reference = common.reference_job(family, task)
    if common.DATA in reference.get("taskset.py", ""):
        # This job generates nothing, so it brings the examples that the task leaves out.
        reference = {common.DATA: common.json_lines(rows), **reference}
    return common.with_own_limits(task, reference, rng), reference
