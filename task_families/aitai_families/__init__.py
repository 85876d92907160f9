"""The bundled task families."""

from aitai import Family, Plugin, hookimpl
from aitai_families.multi_hop import MultiHop
from aitai_families.triage import Triage


@hookimpl
def aitai_task_families() -> list[Plugin[Family]]:
    return [
        Plugin("triage", "Route tickets under a policy learned from rewards.", lambda _: Triage()),
        Plugin("multi-hop", "Chain facts about invented people.", lambda _: MultiHop()),
    ]
