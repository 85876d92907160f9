"""The bundled task families, and the parts of them that other families may use."""

from aitai import Family, Plugin, TaskKind, hookimpl
from aitai_families.arithmetic import Arithmetic
from aitai_families.extraction import Extraction
from aitai_families.guessing import Guessing
from aitai_families.kinds.messy import messy
from aitai_families.kinds.repair import repair
from aitai_families.kinds.write import write
from aitai_families.lookup import Lookup
from aitai_families.multi_hop import MultiHop
from aitai_families.normalising import Normalising
from aitai_families.reference import plain_job
from aitai_families.rules import Rules
from aitai_families.shared import score, score_number, task_from
from aitai_families.tool_choice import ToolChoice
from aitai_families.triage import Triage

__all__ = ["plain_job", "score", "score_number", "task_from"]


@hookimpl
def aitai_task_families() -> list[Plugin[Family]]:
    return [
        Plugin("triage", "Route tickets under a policy learned from rewards.", lambda _: Triage()),
        Plugin("multi-hop", "Chain facts about invented people.", lambda _: MultiHop()),
        Plugin("extraction", "Pull one person's name out of a note.", lambda _: Extraction()),
        Plugin("normalising", "Rewrite dates and amounts.", lambda _: Normalising()),
        Plugin("arithmetic", "Work out a price under a shop's rule.", lambda _: Arithmetic()),
        Plugin("tool-choice", "Answer a request with a tool call.", lambda _: ToolChoice()),
        Plugin("lookup", "Look people up before answering.", lambda _: Lookup()),
        Plugin("guessing", "Find a secret number from hints.", lambda _: Guessing()),
        Plugin("rules", "Teach a one-line rule from its wording.", lambda _: Rules()),
        Plugin("rules-unseen", "Other rules, in other words.", lambda _: Rules(unseen=True)),
    ]


@hookimpl
def aitai_task_kinds() -> dict[str, TaskKind]:
    return {"write": write, "messy": messy, "repair": repair}


@hookimpl(trylast=True)
def aitai_defaults() -> dict[str, list[str]]:
    # Families take turns, so three groups in four write their own data.
    given_rows = ("tool-choice", "extraction", "normalising")
    return {
        "tasks.train": [name for each in given_rows for name in ("rules", "rules", "rules", each)],
        "tasks.held_out": ["rules-unseen", "triage"],
    }
