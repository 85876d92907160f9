"""What runs on a node: a `local` backend in that node's own sandbox. Only bytes come and go."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import attrs

import aitai
from aitai_ray.options import RayOptions

T = TypeVar("T")
Files = Mapping[str, bytes]


class Worker:
    """An explained error is returned, since Ray would wrap a raised one in a traceback."""

    def __init__(self, options: RayOptions, home: str | None) -> None:
        # Before PyTorch and the model cache read them.
        os.environ |= {"OMP_NUM_THREADS": str(options.cpus)} | ({"HOME": home} if home else {})
        self._options, self._runner = options, asyncio.Runner()

    def _run(self, work: Coroutine[Any, Any, T]) -> T | aitai.AitaiError:
        try:
            return self._runner.run(work)
        except aitai.AitaiError as error:
            return error

    def open(self, run: str, seed: int, models: tuple[str, ...]) -> aitai.AitaiError | None:
        async def start() -> None:
            device = "cuda" if self._options.gpus else "cpu"
            self._local: aitai.Backend = aitai.create_plugin("gpu_backend", "local", device=device)
            sandbox = await aitai.choose_sandbox(self._options.sandbox)
            folder = Path(tempfile.gettempdir())
            await self._local.open(
                aitai.Context(
                    run=run, folder=folder, seed=seed, models=models, sandbox=sandbox, ledger=self
                )
            )

        return self._run(start())

    def charge(self, item: str, quantity: float, usd: float, episode: str | None = None) -> None:
        """The local backend costs nothing."""

    def ping(self) -> None:
        """Answers only while the worker lives."""

    def train(self, request: aitai.TrainRequest) -> tuple[aitai.Trained, Files] | aitai.AitaiError:
        async def work() -> tuple[aitai.Trained, Files]:
            with _unpacked({}) as folder:
                return await self._local.train(attrs.evolve(request, adapter=folder)), pack(folder)

        return self._run(work())

    def generate(
        self, request: aitai.GenerateRequest, adapter: Files
    ) -> Sequence[str] | aitai.AitaiError:
        with _unpacked(adapter) as folder:
            here = attrs.evolve(request, adapter=request.adapter and folder)
            return self._run(self._local.generate(here))


def pack(folder: Path) -> Files:
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def unpack(files: Files, folder: Path) -> None:
    for name, data in files.items():
        (folder / Path(name).name).write_bytes(data)


@contextlib.contextmanager
def _unpacked(files: Files) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="aitai-") as scratch:
        unpack(files, Path(scratch))
        yield Path(scratch)
