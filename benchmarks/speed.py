"""The local backend beside TRL's GRPOTrainer, each in a fresh process. Run it on a quiet machine.

scripts/setup bench
python benchmarks/speed.py [short] [long] [overhead] [growth] [episodes] [--micro-batch N]
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import attrs
import workload

import aitai


def in_fresh_process(work: Callable[..., dict[str, Any]], *arguments: object) -> dict[str, Any]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, work, time.monotonic(), *arguments).result()


def _measured(work: Callable[..., Any], began: float, *arguments: object) -> dict[str, Any]:
    memory, result = workload.Memory(), work(*arguments)
    result = asyncio.run(result) if asyncio.iscoroutine(result) else result
    cold = result.pop("first_done", time.monotonic()) - began
    return {"cold": cold, "peak": memory.peak_gb} | result


@asynccontextmanager
async def local_backend() -> AsyncIterator[tuple[aitai.Orchestrator, Path]]:
    orchestrator = aitai.Orchestrator(workload.SETUP, [workload.task()], 1, with_agent=False)
    with tempfile.TemporaryDirectory() as scratch:
        async with orchestrator.open(Path(scratch)):
            yield orchestrator, Path(scratch)


async def ours(spec: aitai.JobSpec, seeds: int) -> dict[str, Any]:
    """The first job finds nothing cached. Those after it differ from it in their training seed."""
    given, results, ends = workload.task(), [], []
    async with local_backend() as (local, folder):
        for seed in range(seeds):
            episode, _ = await local.train(given, workload.job(given, spec), folder / "a", seed)
            assert episode.job.status == "ok", episode.job.error
            results.append(episode.job)
            ends.append(time.monotonic())
    return {
        "step": results[0].seconds / spec.max_steps,
        "first_done": ends[0],
        "warm": ends[1] - ends[0],
        "pre": results[0].pre,
        "post": [round(each.post, 2) for each in results],
    }


def theirs(spec: aitai.JobSpec, micro_batch: int) -> dict[str, Any]:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import with_trl

    return with_trl.run(spec, micro_batch)


def compare(shape: str, micro_batch: int) -> None:
    spec = workload.SHAPES[shape]
    a = in_fresh_process(ours, spec, 4 if shape == "short" else 2)
    b = in_fresh_process(theirs, spec, micro_batch)
    print(f"{shape}, {spec.max_steps} steps: aitai, TRL, ratio")
    labels = {"step": "s a step", "cold": "s a job, cold", "warm": "s a job, warm", "peak": "GB"}
    for key, label in labels.items():
        print(f"  {label:14} {a[key]:7.2f} {b[key]:7.2f} {b[key] / a[key]:5.1f}x")
    print(f"  hidden score   {a['pre']:.2f} -> {a['post']}, {b['pre']:.2f} -> {b['post']:.2f}")


async def overhead() -> dict[str, float]:
    """Jobs alone, and queued as in a run. Outside training and evaluation the cores idle."""
    given, busy = workload.task(), []
    job = workload.job(given, attrs.evolve(workload.SHORT, max_steps=2))
    async with local_backend() as (local, folder):
        from aitai_local import compute

        run = compute.run

        async def timed(work: Callable[[], Any]) -> Any:
            start = time.monotonic()
            result = await run(work)
            busy.append(time.monotonic() - start)
            return result

        async def idle(jobs: int) -> float:
            busy.clear()
            start = time.monotonic()
            await asyncio.gather(
                *(local.train(given, job, folder / str(n), n) for n in range(jobs))
            )
            return (time.monotonic() - start - sum(busy)) / jobs

        compute.run = timed
        await idle(1)
        return {"alone": await idle(1), "queued": await idle(4)}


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


def default_run() -> dict[str, int]:
    with tempfile.TemporaryDirectory() as scratch:
        status = aitai.train_agent(out=scratch)
        folders = list(Path(scratch).glob("episodes/*/job"))
        jobs = {tuple(each.read_bytes() for each in sorted(job.iterdir())) for job in folders}
    return {"episodes": len(folders), "distinct": len(jobs), "updates": status.updates}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=[*workload.SHAPES, "overhead", "growth", "episodes"]
    )
    parser.add_argument("--micro-batch", type=int, default=0, help="TRL's; by default one batch")
    options = parser.parse_args()
    for part in options.parts:
        if part in workload.SHAPES:
            compare(part, options.micro_batch)
        elif part == "overhead":
            idle = in_fresh_process(overhead)
            print(
                f"idle a job: {idle['alone']:.2f} s alone, {idle['queued']:.2f} s in a group of 4"
            )
        elif part == "growth":
            growth()
        elif part == "episodes":
            run = in_fresh_process(default_run)
            print(
                f"the default run: {run['cold']:.0f} s, {run['peak']:.1f} GB, "
                f"{run['updates']} updates, {run['distinct']} distinct jobs, "
                f"{run['episodes'] / run['cold'] * 3600:.0f} episodes an hour"
            )
        else:
            parser.error(f"There is no part {part}.")
