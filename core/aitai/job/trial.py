"""One job on its own, outside any run: what `aitai job` does."""

import contextlib
import json
import secrets
import tempfile
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

import attrs
import structlog

from aitai.assignment import Assignment
from aitai.backend import Job
from aitai.config import Config
from aitai.context import Context
from aitai.errors import AitaiError, ConfigError, JobError, Problem
from aitai.events import JobResult
from aitai.job.files import read_folder, require_empty
from aitai.job.runner import JobRunner, Outcome
from aitai.job.validate import validate
from aitai.money import Paid
from aitai.registry import Registry
from aitai.run.start import opened
from aitai.sandbox.choose import choose
from aitai.sandbox.executor import SandboxExecutor
from aitai.seeds import hidden_seed

log = structlog.get_logger()


class Trial:
    """`seed` picks the task and the training seed."""

    def __init__(self, config: Config, registry: Registry, family: str, seed: int) -> None:
        self._config, self._registry = config, registry
        self.assignment = Assignment(
            registry.family(family), family, seed, config.tasks, hidden_seed(seed)
        )
        self._sandbox: SandboxExecutor | None = None

    async def _confined(self) -> SandboxExecutor:
        if self._sandbox is None:
            chosen = self._config.sandbox
            _, self._sandbox = await choose(self._registry, chosen.name, chosen.options)
        return self._sandbox

    async def check(self, job: Path | Mapping[str, bytes]) -> Job | list[Problem]:
        try:
            files = read_folder(job) if isinstance(job, Path) else job
        except JobError as error:
            return [error.problem]
        for name, text in self.assignment.task.files.items():
            if name in files and files[name].split() != text.encode().split():
                log.warning("the task's own copy of this file is used in its place", file=name)
        return await validate(files, self.assignment.task, await self._confined())

    async def run(self, job: Path | Mapping[str, bytes], out: Path) -> JobResult:
        """Leaves `adapter/`, `result.json` and `hidden.jsonl` in `out`."""
        require_empty(out)
        checked = await self.check(job)
        if isinstance(checked, list):
            return JobResult(status="invalid", error="\n".join(map(str, checked)))
        async with self._runner(checked) as runner:
            outcome = await runner.run(checked, "0", self.assignment.seed, out / "adapter")
        self._write(outcome, out)
        return outcome.result

    async def repeat(self, job: Path, times: int) -> list[float]:
        """The job's hidden score with one training seed after another, on the same task."""
        checked, scores = await self.check(job), []
        if isinstance(checked, list):
            raise AitaiError("\n".join(["The job is not valid:", *map(str, checked)]))
        with tempfile.TemporaryDirectory(prefix="aitai-") as scratch:
            async with self._runner(checked) as runner:
                for seed in range(self.assignment.seed, self.assignment.seed + times):
                    result = (await runner.run(checked, "0", seed, Path(scratch, "adapter"))).result
                    if result.post is None:
                        raise AitaiError(f"With seed {seed}, {result.status}: {result.error}")
                    log.info("trained", seed=seed, pre=result.pre, post=result.post)
                    scores.append(result.post)
        return scores

    @contextlib.asynccontextmanager
    async def _runner(self, job: Job) -> AsyncIterator[JobRunner]:
        chosen, seed = self._config.backend, self.assignment.seed
        backend = self._registry.create("gpu_backend", chosen.name, chosen.options)
        if isinstance(backend, Paid):
            raise ConfigError(
                f"The backend {chosen.name} costs money, and only a run keeps a budget. "
                "Use `aitai run`, or another backend."
            )
        with tempfile.TemporaryDirectory(prefix="aitai-") as scratch:
            context = Context(
                run=secrets.token_hex(5),
                folder=Path(scratch),
                seed=seed,
                models=(job.spec.model,),
                sandbox=await self._confined(),
                ledger=Free(),
            )
            async with opened(backend, context):
                log.info("training", model=job.spec.model, steps=job.spec.max_steps)
                yield JobRunner(backend, self.assignment)

    def _write(self, outcome: Outcome, out: Path) -> None:
        task = self.assignment.task
        result = attrs.asdict(outcome.result)
        result |= {"lead_in": task.lead_in, "reply_tokens": task.reply_tokens}
        (out / "result.json").write_text(json.dumps(result, indent=1), "utf-8")
        if (before := outcome.before) and (after := outcome.after):
            rows = [
                attrs.asdict(item)
                | {"before": before.replies[i], "after": after.replies[i]}
                | {"pre": before.scores[i], "post": after.scores[i]}
                | ({"earlier": after.earlier[i]} if task.limits.turns > 1 else {})
                for i, item in enumerate(self.assignment.hidden)
            ]
            (out / "hidden.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in rows), "utf-8")


class Free:
    def charge(self, item: str, quantity: float, usd: float, episode: str | None = None) -> None:
        log.debug("charge", item=item, quantity=quantity, usd=usd)
