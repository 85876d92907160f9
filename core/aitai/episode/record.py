"""What is kept of a finished episode."""

from aitai.assignment import Assignment
from aitai.config import Config
from aitai.episode.play import Draft
from aitai.events import Episode, JobResult
from aitai.reward import reward


def record(
    episode: str,
    given: Assignment,
    draft: Draft,
    result: JobResult,
    config: Config,
    step: int = 0,
    held_out: bool = True,
) -> Episode:
    return Episode(
        id=episode,
        step=step,
        family=given.name,
        task_seed=given.seed,
        held_out=held_out,
        submissions=draft.submissions,
        turns=len(draft.turns),
        tokens=sum(turn.length for turn in draft.turns),
        job=result,
        reward=reward(result, draft.submissions, given.task.limits.seconds, config.reward),
    )
