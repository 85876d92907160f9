"""What a run does with the speed that its backend measured."""

import pytest

import aitai

ONE_STEP = {"steps": 1, "group_size": 2, "tasks.held_out": [], "tasks.models": ["tiny"]}


@pytest.mark.parametrize(
    ("trained", "told", "status"), [(1e9, False, "ok"), (1234, True, "ok"), (0.01, True, "invalid")]
)
def test_the_agent_is_told_a_speed_that_matters_and_a_hopeless_job_is_refused(
    lab, trained, told, status
):
    lab.backend.speeds = lambda: {"tiny": aitai.Speed(sampled=41.3, trained=trained)}
    briefs = []
    lab.before(lab.policy, "sample", lambda request: briefs.append(request.messages[1].content))
    lab.run(ONE_STEP)
    assert ("tiny: about 41 tokens a second" in briefs[0]) == told
    assert ("1,200 tokens a second in training" in briefs[0]) == (trained == 1234)
    for episode in lab.episodes.values():
        assert episode.job.status == status
        assert status == "ok" or "the limit is 120. Use fewer steps" in episode.job.error
