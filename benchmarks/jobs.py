"""Trains given jobs on small tasks, once each: results are kept under a hash of task and job."""

import contextlib
import functools
import hashlib
import json
import statistics
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

import attrs
from results import RESULT, Row, once

import aitai
from aitai.tasks.blind import trivial_score
from aitai.testing.family import variants

FAMILIES = [
    "triage",
    "multi-hop",
    "extraction",
    "normalising",
    "arithmetic",
    "tool-choice",
    "lookup",
    "guessing",
]


@functools.cache
def task(family: str, seed: int, kind: str) -> aitai.TaskInstance:
    """Its hidden items are the same on every machine."""
    return aitai.load_setup(None, {"tasks.kinds": [kind]}).task(family, seed, secret="benchmark")


@attrs.frozen
class Trainer:
    orchestrator: aitai.Orchestrator
    out: Path

    async def train(
        self,
        given: aitai.TaskInstance,
        files: Mapping[str, str],
        seed: int = 0,
        changes: Sequence[str] = (),
    ) -> Row:
        """`changes` names the variants under which the trained model is scored too."""

        async def measure(folder: Path) -> Row:
            row = {"family": given.name, "task": given.seed, "kind": given.task.kind, "seed": seed}
            if isinstance(job := await self.orchestrator.validate(given, files), list):
                raise SystemExit(f"{row}: {job[0]}")
            result = (await self.orchestrator.train(given, job, folder, seed))[0].job
            if result.status != "ok":
                raise SystemExit(f"{row}: {result.error}")
            trivial = trivial_score(given.family, given.hidden, given.task.limits.turns)
            return row | {"pre": result.pre, "post": result.post, "trivial": trivial}

        async def vary(items: Sequence[aitai.Item], place: Path) -> Row:
            model, adapter = given.task.limits.models[0], folder / "adapter"
            answers = await self.orchestrator.answer(given, items, model, adapter)
            place.mkdir()
            return {"post": statistics.fmean(answers.scores)}

        work = [sorted({**files, **given.task.files}.items()), repr(given.hidden), seed]
        folder = self.out / hashlib.sha256(json.dumps(work).encode()).hexdigest()[:16]
        await once(folder, measure)
        row = json.loads((folder / RESULT).read_text())
        for name, items in variants(given.family, given.hidden).items():
            if name in changes:
                await once(folder / name, functools.partial(vary, items))
                row[name] = json.loads((folder / name / RESULT).read_text())["post"]
        return row


@contextlib.asynccontextmanager
async def trainer(out: Path) -> AsyncIterator[Trainer]:
    out.mkdir(parents=True, exist_ok=True)
    setup, example = aitai.load_setup(), task(FAMILIES[0], 0, "examples")
    orchestrator = aitai.Orchestrator(setup, [example], 1, with_agent=False)
    with tempfile.TemporaryDirectory() as scratch:
        async with orchestrator.open(Path(scratch)):
            yield Trainer(orchestrator, out)


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    cells = [[f"{c:.2f}" if isinstance(c, float) else str(c) for c in row] for row in rows]
    lines = [f"| {' | '.join(each)} |" for each in [header, *cells]]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])
