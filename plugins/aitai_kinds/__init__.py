"""Other ways to set a family's task: write the data, messy data, and repair a job."""

from aitai import TaskKind, hookimpl
from aitai_kinds.messy import messy
from aitai_kinds.repair import repair
from aitai_kinds.write import write


@hookimpl
def aitai_task_kinds() -> dict[str, TaskKind]:
    return {"write": write, "messy": messy, "repair": repair}
