"""From a draft to its hidden score, and to what is kept of the episode."""

import shutil
from pathlib import Path

from aitai.assignment import Assignment
from aitai.backend import Job
from aitai.config import Config
from aitai.episode.play import Draft
from aitai.episode.research import compute_budget, experiment_folder
from aitai.events import Episode, JobResult
from aitai.job.files import encoded
from aitai.job.runner import JobRunner, Outcome
from aitai.reward import reward


async def judge(runner: JobRunner, draft: Draft, folder: Path) -> Outcome:
    """`folder` is the episode's, and names it. The model is left there, as `adapter/`."""
    if draft.submitted:
        # The experiment's own adapter is scored. It is not trained again.
        chosen, adapter = draft.experiments[draft.submitted - 1], folder / "adapter"
        if chosen.trained is None:
            return Outcome(chosen.result)
        source = experiment_folder(folder, draft.submitted) / "adapter"
        shutil.copytree(source, adapter, dirs_exist_ok=True)
        return await runner.test(chosen.trained, chosen.spec.model, folder.name, adapter)
    if draft.spec:
        # A group shares a training seed, so that its rewards differ by job and not by luck.
        job, seed = Job(encoded(draft.files), draft.spec), runner.assignment.seed
        return await runner.run(job, folder.name, seed, folder / "adapter")
    assert draft.failure
    return Outcome(draft.failure)


def record(
    episode: str,
    given: Assignment,
    draft: Draft,
    result: JobResult,
    config: Config,
    step: int = 0,
    held_out: bool = True,
) -> Episode:
    spent = sum(each.cost for each in draft.experiments)
    share = min(1.0, spent / compute_budget(given.task, config.episode))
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
        reward=reward(result, draft.submissions, given.task.limits.seconds, config.reward, share),
        series=tuple(each.result for each in draft.experiments),
        submitted=draft.submitted,
    )
