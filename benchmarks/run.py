"""Episodes an hour in a whole run, and where the cores' time goes. Run it on a quiet machine.

python benchmarks/run.py [CONFIG] [--set KEY=VALUE]... [--cores N ...] [--out FOLDER]

With no config it is the default run. `--cores 2 1` plays it twice, to show how the rate grows.
"""

import argparse
import collections
import contextlib
import contextvars
import functools
import math
import os
import tempfile
import threading
import time
import timeit
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil
import workload

import aitai

PARTS = ["agent's sampling", "validation", "sandbox start", "scoring", "attaching an adapter"]
PARTS += ["inner sampling", "inner update", "evaluation", "agent's update"]

part: contextvars.ContextVar[str] = contextvars.ContextVar("part", default="other")


class Meter:
    """Charges processor time to the parts of a run, by wrapping aitai's own functions."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = collections.defaultdict(float)
        self.flops, self.began, self._before, self._sandboxes = 0, 0.0, 0.0, 0.0
        self._working: dict[int, str] = {}
        self._lock, self._read = threading.Lock(), time.process_time()

    def begin(self) -> None:
        """Start-up ends as the agent is first asked for a turn."""
        if not self.began:
            self.seconds.clear()
            self.began, self._before = time.monotonic(), time.process_time()

    @property
    def used(self) -> float:
        return time.process_time() - self._before + self._sandboxes

    def _switch(self, name: str | None) -> str | None:
        """Threads that work at the same time have equal shares of the cores."""
        with self._lock:
            before, self._read = self._read, time.process_time()
            for each in self._working.values():
                self.seconds[each] += (self._read - before) / len(self._working)
            earlier = self._working.pop(threading.get_ident(), None)
            if name:
                self._working[threading.get_ident()] = name
        return earlier

    @contextlib.contextmanager
    def working(self, name: str) -> Iterator[None]:
        earlier = self._switch(name)
        try:
            yield
        finally:
            self._switch(earlier)

    def install(self) -> None:
        from aitai.job import channel, validate
        from aitai_local.agent import policy
        from aitai_local.inner import backend, training
        from aitai_local.model import compute, lora, models

        def named(owner: object, method: str, name: str) -> None:
            async def wrapper(*given: Any) -> Any:
                token = part.set(name)
                if method == "sample":
                    self.begin()
                try:
                    return await original(*given)
                finally:
                    part.reset(token)

            original = getattr(owner, method)
            setattr(owner, method, wrapper)

        named(policy.LocalPolicy, "sample", "agent's sampling")
        named(policy.LocalPolicy, "update", "agent's update")
        named(backend.LocalBackend, "train", "inner update")
        named(training.LocalTrainer, "sample", "inner sampling")
        named(backend.LocalBackend, "generate", "evaluation")
        named(validate.Validator, "validate", "validation")
        for owner, method, name in [
            (lora.Adapter, "__init__", "attaching an adapter"),
            (models, "borrow", "attaching an adapter"),
        ]:
            setattr(owner, method, self.working(name)(getattr(owner, method)))
        run = compute.run
        compute.run = lambda work: run(self.working(part.get())(work))
        self._count_products()
        for method, name in ("wait_until_ready", "sandbox start"), ("ask", "scoring"):
            setattr(
                channel._Worker, method, self._in_sandbox(getattr(channel._Worker, method), name)
            )

    def _count_products(self) -> None:
        """Those with the base model's weights, in aitai's own kernels."""
        from aitai_local.native import library

        def in_layers(p: Any, *, backward: bool) -> int:
            weights = 0
            for stage in range(p.first, p.end):
                # They are k, v, q, o and the MLP's. The lowest layer's input needs no gradient.
                linears = p.layers[stage // 2].linears
                first = 3 if backward and stage // 2 == p.lowest else 2 * (stage % 2)
                used = linears[first : 7 if stage % 2 else 2]
                weights += sum(each.forward.inputs * each.forward.outputs for each in used)
            return p.rows * weights

        def counted(function: Callable[..., None], count: Callable[..., int], *given: Any) -> None:
            function(*given)
            with self._lock:
                self.flops += 2 * count(*given)

        counts = {
            "forward": functools.partial(in_layers, backward=False),
            "backward": functools.partial(in_layers, backward=True),
            "product": lambda way, _, rows, *rest: rows * way.inputs * way.outputs,
        }
        for kernels in filter(None, map(library.load, {"float32", library.quickest()})):
            for name, count in counts.items():
                setattr(kernels, name, functools.partial(counted, getattr(kernels, name), count))

    def _in_sandbox(self, original: Callable[..., Any], name: str) -> Callable[..., Any]:
        """A container's processes are not this one's children, so their time counts as idle."""

        async def wrapper(worker: Any, *given: Any) -> Any:
            result = await original(worker, *given)
            with contextlib.suppress(psutil.Error):
                if not hasattr(worker, "family"):
                    top = psutil.Process(worker._process.pid)
                    worker.family, worker.used = [top, *top.children(recursive=True)], 0.0
                before, worker.used = (
                    worker.used,
                    sum(sum(p.cpu_times()[:2]) for p in worker.family),
                )
                charged = "validation" if part.get() == "validation" else name
                with self._lock:
                    self.seconds[charged] += worker.used - before
                    self._sandboxes += worker.used - before
            return result

        return wrapper


def large_products(rows: int, inputs: int, outputs: int) -> Iterator[Callable[[], object]]:
    """In PyTorch, and in aitai's kernels, which alone have int16."""
    import torch

    from aitai_local.native import library, weights

    arithmetic, layer = library.quickest(), torch.nn.Linear(inputs, outputs).bfloat16()
    for kind in [torch.float32, torch.bfloat16][: 1 + (arithmetic == "bfloat16")]:
        x, weight = torch.randn(rows, inputs, dtype=kind), layer.weight.data.to(kind)
        yield functools.partial(torch.nn.functional.linear, x, weight)
        if library.instructions():
            weight = torch.ops.mkldnn._reorder_linear_weight(weight, rows)
            yield functools.partial(
                torch.ops.mkldnn._linear_pointwise, x, weight, None, "none", [], ""
            )
    if kernels := library.load(arithmetic):
        base = weights.BaseWeights(kernels.panel_width())
        [packed] = base.packed([layer.requires_grad_(False)], arithmetic, backward=False)
        x, y, threads = x.float(), torch.empty(rows, outputs), torch.get_num_threads()
        way = packed.describe(library.Direction())
        yield lambda: kernels.product(way, x.data_ptr(), rows, threads, y.data_ptr())


def throughput() -> float:
    """The best rate of one large product."""
    shape = (1024, 1024, 2048)
    times = (min(timeit.repeat(each, number=1, repeat=30)) for each in large_products(*shape))
    return 2 * math.prod(shape) / min(times)


def play(config: str | None, settings: dict[str, Any], out: Path) -> dict[str, Any]:
    # Before PyTorch is imported, as in any run.
    import aitai_local  # noqa: F401

    meter, best = Meter(), throughput()
    meter.install()
    status = aitai.train_agent(config, out=out, settings=settings)
    seconds, used = time.monotonic() - meter.began, meter.used
    jobs = [each.job for each in aitai.read_run(out).episodes]
    fresh = [job for job in jobs if not job.reused]
    return {
        "seconds": seconds,
        "used": used,
        "parts": {name: meter.seconds[name] for name in PARTS},
        "episodes": len(fresh),
        "reused": len(jobs) - len(fresh),
        "trained": sum(job.status == "ok" for job in fresh),
        "updates": status.updates,
        "flops": meter.flops,
        "best": best,
    }


def report(run: dict[str, Any], cores: int) -> float:
    seconds, episodes = run["seconds"], run["episodes"]
    rate, whole = episodes / seconds * 3600, seconds * cores
    print(f"{workload.processor()}, cores: {cores}")
    print(
        f"  {seconds:.0f} s after {run['cold'] - seconds:.0f} s of start-up; {run['peak']:.1f} GB"
    )
    print(f"  {episodes} episodes and {run['reused']} reused ones; {run['updates']} updates")
    print(f"  {rate:.0f} episodes an hour; {run['trained'] / episodes:.0%} trained a job")
    if flops := run["flops"] / seconds:
        share, best = flops / run["best"], run["best"] / 1e9
        print(f"  {flops / 1e9:.0f} of {best:.0f} GFLOPS in the base model's products: {share:.0%}")
    print("  core-seconds an episode, and share of the cores' time")
    rest = {"other": run["used"] - sum(run["parts"].values()), "idle": whole - run["used"]}
    for name, used in (run["parts"] | rest).items():
        print(f"    {name:22} {used / episodes:6.2f} {used / whole:5.0%}")
    return rate


def setting(text: str) -> tuple[str, Any]:
    key, _, value = text.partition("=")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", nargs="?")
    parser.add_argument("--set", type=setting, action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--cores", type=int, nargs="+", default=[len(os.sched_getaffinity(0))])
    parser.add_argument("--out", type=Path, help="a folder in which to keep the runs")
    options, rates = parser.parse_args(), {}
    allowed = sorted(os.sched_getaffinity(0))
    if not all(0 < each <= len(allowed) for each in options.cores):
        parser.error(f"--cores must be from 1 to {len(allowed)}.")
    with tempfile.TemporaryDirectory() as scratch:
        for cores in options.cores:
            os.sched_setaffinity(0, allowed[-cores:])
            os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(cores))
            out = Path(options.out or scratch, f"cores-{cores}")
            run = workload.in_fresh_process(play, options.config, dict(options.set), out)
            rates[cores] = report(run, cores)
    for cores in sorted(rates)[1:]:
        print(
            f"{cores} cores give {rates[cores] / rates[min(rates)]:.2f}x the rate of {min(rates)}"
        )
