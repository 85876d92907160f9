"""The suite, on made-up files in the layout of its sources."""

import csv
import functools
import http.server
import json
import threading

import pytest

import aitai
from aitai.run.evaluation import Evaluation
from aitai_table import suite
from aitai_table.suite import sources
from aitai_table.suite.tasks import TASKS

LABELS = TASKS["accounts"].description.rstrip(".").split(": ")[1].split(", ")


@pytest.fixture
def copies(tmp_path, monkeypatch):
    """A folder with a part of two repositories."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv(sources.LOCAL_COPY, str(folder := tmp_path / "data"))
    test = [[f"please do {label} for me now {n}", label] for label in LABELS for n in range(30)]
    train = [[f"{n} {label}", label] for label in [*LABELS, "other"] for n in range(3)]
    train += [*test[::2], *([f"{text}!", label] for text, label in test)]
    sums = [{"input": f"{n} 1", "output": str(n + 1)} for n in range(40)]
    files = {
        "oos-eval/data/data_full.json": {"train": train, "test": test},
        "instruction-induction/data/raw/induce/sum.json": {"examples": dict(enumerate(sums[5:]))},
        "instruction-induction/data/raw/execute/sum.json": {"examples": dict(enumerate(sums[:5]))},
    }
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(data))
    return folder


def rows(name, part):
    with suite.task_file(name).with_name(f"{part}.csv").open(newline="") as file:
        return dict(list(csv.reader(file))[1:])


def test_a_task_shows_one_example_of_each_label_and_nothing_like_its_test(copies):
    examples, test, full = (rows("accounts", part) for part in ("examples", "test", "full"))
    assert sorted(examples.values()) == sorted(LABELS) and len(test) == 100
    assert not any("please" in text for text in examples)
    assert set(full.values()) == set(LABELS) and not full.keys() & test.keys()
    task = aitai.load_setup().task("suite:accounts", 0)
    assert {item.prompt for item in task.hidden} == test.keys()
    assert "please" not in str(task.task)


def test_a_group_stands_for_its_tasks_and_no_task_is_on_both_sides(copies, monkeypatch):
    whole, train, held_out = map(set, suite.GROUPS.values())
    assert train | held_out == whole and not train & held_out and len(held_out) == len(whole) // 3
    monkeypatch.setitem(suite.GROUPS, "suite", ["suite:accounts", "suite:sum"])
    setup = aitai.load_setup(agent="rival:fixed")
    assert Evaluation(setup, ["suite", "triage"], 1).families == (*suite.GROUPS["suite"], "triage")
    with pytest.raises(aitai.ConfigError, match="suite:sum is in both"):
        aitai.load_setup(None, {"tasks.train": ["suite"], "tasks.held_out": ["suite:sum"]})
    with pytest.raises(aitai.ConfigError, match="Name one: suite:accounts"):
        setup.task("suite", 0)


def test_a_download_asks_for_the_pinned_commit(copies, monkeypatch, tmp_path):
    (served := tmp_path / "served" / sources.INDUCTION.name).mkdir(parents=True)
    (served / sources.INDUCTION.commit).symlink_to(copies / "instruction-induction")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.delenv(sources.LOCAL_COPY)
        monkeypatch.setattr(sources, "HOST", f"http://127.0.0.1:{server.server_port}")
        assert rows("sum", "test") == {f"{n} 1": str(n + 1) for n in range(5)}
        with pytest.raises(aitai.AitaiError, match=r"(?s)404.*set AITAI_SUITE_DATA"):
            suite.task_file("antonym")
        server.shutdown()
    assert [each.name for each in suite.task_file("sum").parents[1].iterdir()] == ["sum"]
