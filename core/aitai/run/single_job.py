"""One job from a folder, outside any episode: what the `aitai job` commands do."""

import tempfile
from pathlib import Path

import attrs
import structlog

from aitai.errors import AitaiError, ConfigError, JobError, Problem
from aitai.job.evidence import write_result
from aitai.job.files import read_folder
from aitai.run.orchestrator import Orchestrator
from aitai.run.setup import Setup
from aitai.types.backend import Job
from aitai.types.events import JobResult

log = structlog.get_logger()


class SingleJob:
    """The config's seed picks the task and the training seed. The job is trained `runs` times."""

    def __init__(self, setup: Setup, family: str, folder: Path, runs: int = 1) -> None:
        if not folder.is_dir():
            raise ConfigError(f"There is no folder {folder}. `aitai job new` writes a job.")
        self._folder, self._instance = folder, setup.task(family, setup.config.seed)
        self._seeds = range(setup.config.seed, setup.config.seed + runs)
        self._orchestrator = Orchestrator(setup, [self._instance], runs, with_agent=False)

    async def validate(self) -> Job | list[Problem]:
        try:
            files = read_folder(self._folder)
        except JobError as error:
            return [error.problem]
        for name, text in self._instance.task.files.items():
            if name in files and files[name].split() != text.encode().split():
                log.warning("the task's own copy of this file is used in its place", file=name)
        job = await self._orchestrator.validate(self._instance, files)
        if isinstance(job, Job):
            for warning in job.warnings:
                log.warning(warning)
            # The backend need not fetch the task's other models.
            workload = attrs.evolve(self._orchestrator.workload, models=(job.spec.model,))
            self._orchestrator.workload = workload
        return job

    async def run(self, out: Path) -> tuple[JobResult, float | None]:
        """The result, and the reward that an episode with this job would earn.

        It leaves `adapter/`, `job/`, `result.json`, the evidence and its store in `out`.
        """
        if isinstance(job := await self.validate(), list):
            return JobResult(status="invalid", error="\n".join(map(str, job))), 0.0
        async with self._orchestrator.open(out, keep=True):
            log.info("training", model=job.spec.model, steps=job.spec.max_steps)
            episode, outcome = await self._orchestrator.train(self._instance, job, out)
            write_result(out, outcome.result, self._instance)
        return outcome.result, episode.reward.total if episode.reward else None

    async def repeat(self) -> list[float]:
        """The job's hidden score with one training seed after another, on the same task."""
        if isinstance(job := await self.validate(), list):
            raise AitaiError("\n".join(["The job is not valid:", *map(str, job)]))
        scores = []
        with tempfile.TemporaryDirectory(prefix="aitai-") as scratch:
            async with self._orchestrator.open(Path(scratch)):
                for seed in self._seeds:
                    folder = Path(scratch, str(seed))
                    episode, _ = await self._orchestrator.train(self._instance, job, folder, seed)
                    if (result := episode.job).post is None:
                        raise AitaiError(f"With seed {seed}, {result.status}: {result.error}")
                    log.info("trained", seed=seed, pre=result.pre, post=result.post)
                    scores.append(result.post)
        return scores
