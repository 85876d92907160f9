import collections
import json

import aitai
from aitai_agent.recipes import data_code


def test_the_taught_code_undoes_each_fault_that_a_brief_names(tmp_path):
    setup, faults = aitai.load_setup(None, {"tasks.kinds": ["messy"]}), set()
    for seed in range(16):
        given = setup.task("triage", seed)
        for name, text in given.task.files.items():
            (tmp_path / name).write_text(text)
        exec(
            data_code({"make_fix": True}, given.task),
            names := {"__file__": tmp_path / "taskset.py"},
        )
        rows = map(json.loads, given.reference_job["train.jsonl"].splitlines())
        assert set(names["pairs"]) <= {(row["prompt"], row["answer"]) for row in rows}
        counts = collections.Counter(answer for _, answer in names["pairs"])
        assert 0 < max(counts.values()) < 0.8 * counts.total()
        faults |= {x for x in ("source", "not empty", "next", "Nine") if x in given.task.brief}
        if len(faults) == 4:
            break
    assert len(faults) == 4
