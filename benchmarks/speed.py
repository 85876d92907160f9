"""The local backend beside TRL's GRPOTrainer, each in a fresh process. Run it on a quiet machine.

scripts/setup bench
python benchmarks/speed.py [small] [short] [long] [growth] [--micro-batch N...] [--trl-steps N]

TRL is run with each micro-batch size, and the quickest of all its steps counts. aitai's step is the
mean of its first job, with its sandbox's start. With --float32 both compute in that. Without, each
has its quickest precision: bfloat16 if the CPU has it, or with only AVX2, int16 for aitai.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import attrs
import workload
from workload import in_fresh_process

import aitai


@asynccontextmanager
async def local_backend(float32: bool = False) -> AsyncIterator[tuple[aitai.Orchestrator, Path]]:
    precision = {"backend.precision": "float32" if float32 else "auto"}
    setup = aitai.load_setup(None, workload.SETTINGS | precision)
    orchestrator = aitai.Orchestrator(setup, [workload.task()], 1, with_agent=False)
    with tempfile.TemporaryDirectory() as scratch:
        async with orchestrator.open(Path(scratch)):
            yield orchestrator, Path(scratch)


async def ours(spec: aitai.JobSpec, seeds: int, float32: bool) -> dict[str, Any]:
    """The first job finds nothing cached. Those after it differ from it in their training seed."""
    given, results, ends, times = workload.task(), [], [], []
    async with local_backend(float32) as (local, folder):
        backend = local.plugins["backend"]

        async def timed(request: aitai.TrainRequest, train: Any = backend.train) -> aitai.Trained:
            start, trained = time.monotonic(), await train(request)
            times.append(time.monotonic() - start)
            return trained

        backend.train = timed
        # Loading the model is no part of a step, for either trainer.
        await local.answer(given, given.hidden[:1], spec.model, None)
        began = time.monotonic()
        for seed in range(seeds):
            episode, _ = await local.train(given, workload.job(given, spec), folder / "a", seed)
            assert episode.job.status == "ok", episode.job.error
            results.append(episode.job)
            ends.append(time.monotonic())
    return {
        "step": times[0] / spec.max_steps,
        "first": ends[0] - began,
        "first_done": ends[0],
        "warm": ends[1] - ends[0],
        "pre": results[0].pre,
        "post": [round(each.post, 2) for each in results],
    }


def theirs(spec: aitai.JobSpec, micro_batch: int, float32: bool) -> dict[str, Any]:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import with_trl

    from aitai_local.native import library

    bfloat16 = not float32 and library.quickest() == "bfloat16"
    return with_trl.run(spec, micro_batch, bfloat16)


def compare(shape: str, micro_batches: list[int], trl_steps: int, float32: bool) -> None:
    spec = workload.SHAPES[shape]
    a = in_fresh_process(ours, spec, 2, float32)
    steps = min(trl_steps or spec.max_steps, spec.max_steps)
    sizes, cut = (
        {min(each, spec.batch_size) for each in micro_batches},
        attrs.evolve(spec, max_steps=steps),
    )
    tried = {size: in_fresh_process(theirs, cut, size, float32) for size in sorted(sizes)}
    b = min(tried.values(), key=lambda each: each["step"])
    print(
        f"{shape}, on {workload.processor()}: aitai ({spec.max_steps} steps), TRL ({steps}), ratio"
    )
    print("  TRL's step by micro-batch:", {n: round(each["step"], 1) for n, each in tried.items()})
    labels = {"step": "s a step", "cold": "s a job, cold", "warm": "s a job, warm", "peak": "GB"}
    if steps < spec.max_steps:
        del labels["cold"], labels["warm"]
    for key, label in labels.items():
        print(f"  {label:14} {a[key]:7.2f} {b[key]:7.2f} {b[key] / a[key]:5.1f}x")
    print(f"  hidden score   {a['pre']:.2f} -> {a['post']}, {b['pre']:.2f} -> {b['post']:.2f}")


async def grown(rows: int, steps: int) -> dict[str, float]:
    given = workload.task()
    data = [row for seed in range(rows) for row in workload.rows(workload.task(seed))]
    job = workload.job(given, attrs.evolve(workload.SHORT, max_steps=3 * steps, lr=1e-5))
    files = job.files | {"train.jsonl": "\n".join(map(json.dumps, data)).encode()}
    async with local_backend() as (local, folder):
        episode, _ = await local.train(given, aitai.Job(files, job.spec), folder / "a", 0)
    return {"seconds": episode.job.seconds}


def growth() -> None:
    base = in_fresh_process(grown, 1, 1)
    for label, sizes in {"rows": (10, 1), "steps": (1, 10)}.items():
        more = in_fresh_process(grown, *sizes)
        time_, memory = (more[key] / base[key] for key in ("seconds", "peak"))
        print(f"ten times the {label}: {time_:.1f}x the time, {memory:.2f}x the memory")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*workload.SHAPES, "growth"])
    parser.add_argument("--micro-batch", type=int, nargs="+", default=[8, 16, 32], help="TRL's")
    parser.add_argument("--trl-steps", type=int, default=0, help="stop TRL after this many")
    parser.add_argument("--float32", action="store_true")
    options = parser.parse_args()
    for part in options.parts:
        if part in workload.SHAPES:
            compare(part, options.micro_batch, options.trl_steps, options.float32)
        elif part == "growth":
            growth()
        else:
            parser.error(f"There is no part {part}.")
