"""From a draft to its hidden score, and to what is kept of the episode."""

import math
import shutil
from pathlib import Path

import attrs

from aitai.config.run import EpisodeConfig
from aitai.episode.play import Draft
from aitai.episode.research import compute_budget, experiment_folder
from aitai.errors import AitaiError
from aitai.job.runner import JobOutcome, JobRunner
from aitai.tasks.guard import on_family_thread
from aitai.tasks.instance import TaskInstance
from aitai.types.events import Episode, JobResult
from aitai.types.method import RewardFunction, RewardRequest


async def score(runner: JobRunner, draft: Draft, folder: Path) -> JobOutcome:
    """`folder` is the episode's, and names it. The model is left there, as `adapter/`."""
    if draft.submitted:
        # The experiment's own adapter is scored. It is not trained again.
        chosen, adapter = draft.experiments[draft.submitted - 1], folder / "adapter"
        if chosen.result.status != "ok" or chosen.trained is None:
            return JobOutcome(chosen.result, trained=chosen.trained)
        source = experiment_folder(folder, draft.submitted) / "adapter"
        shutil.copytree(source, adapter, dirs_exist_ok=True)
        return await runner.test(chosen.trained, chosen.spec, folder.name, adapter)
    if job := draft.job:
        # A group shares a training seed, so that its rewards differ by job and not by luck.
        return await runner.run(job, folder.name, runner.instance.seed, folder / "adapter")
    assert draft.failure
    return JobOutcome(draft.failure)


async def record(
    name: str,
    instance: TaskInstance,
    draft: Draft,
    result: JobResult,
    config: EpisodeConfig,
    reward: RewardFunction,
    step: int = 0,
    held_out: bool = True,
) -> Episode:
    """The episode as it is kept, with its reward unless the infrastructure lost it."""
    logprobs = [each for turn in draft.turns for each in turn.logprobs]
    episode = Episode(
        id=name,
        step=step,
        family=instance.name,
        task_seed=instance.seed,
        held_out=held_out,
        submissions=draft.submissions,
        turns=len(draft.turns),
        tokens=sum(turn.length for turn in draft.turns),
        job=result,
        reward=None,
        series=tuple(each.result for each in draft.experiments),
        submitted=draft.submitted,
        kind=instance.task.kind,
        kind_version=instance.kind_version,
        family_version=instance.version,
        entropy=-sum(logprobs) if logprobs else None,
        reward_range=getattr(reward, "range", None),
    )
    if result.status == "infra_failed":
        return episode
    spent = sum(each.cost for each in draft.experiments) / compute_budget(instance.task, config)
    request = RewardRequest(
        episode=episode,
        task=instance.task,
        family=instance.family,
        hidden=instance.hidden,
        compute=min(1.0, spent),
    )
    earned = await on_family_thread(lambda: reward.reward(request))
    if not math.isfinite(earned.total):
        raise AitaiError(f"The reward plugin gave {earned.total} for {name}. It must be finite.")
    return attrs.evolve(episode, reward=earned)
