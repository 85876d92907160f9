import random

from run import crash


def test_a_run_killed_in_every_phase_ends_as_the_uninterrupted_one(tmp_path, tiny_model):
    crash.live(tmp_path / "whole", tiny_model)
    expected = crash.outcome(tmp_path / "whole")
    weights = {data for name, data in expected["files"].items() if name.startswith("checkpoints")}
    assert len(weights) == expected["updates"] + 1 >= 3

    phases = ["sampling", *crash.POINTS, "scoring", "checkpointing"]
    assert crash.crash_and_resume(tmp_path / "run", tiny_model, random.Random(0), phases) == phases
    assert crash.outcome(tmp_path / "run") == expected
