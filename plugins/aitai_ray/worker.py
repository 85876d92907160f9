"""aitai's worker as a Ray actor. Folders come and go as bytes, since nodes share no disk."""

import asyncio
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

import aitai

Files = Mapping[str, bytes]


class Actor:
    def __init__(self, cpus: int, home: str | None) -> None:
        # Before PyTorch and the model cache read them.
        os.environ |= {"OMP_NUM_THREADS": str(cpus)} | ({"HOME": home} if home else {})
        self._worker, self._runner = aitai.Worker(), asyncio.Runner()

    def ping(self) -> None:
        """Answers only while the actor lives."""

    def serve(self, files: Files) -> Files:
        with tempfile.TemporaryDirectory(prefix="aitai-") as scratch:
            request, result = Path(scratch, "request"), Path(scratch, "result")
            aitai.write_job(request, files)
            self._runner.run(self._worker.serve(request, result))
            return pack(result)


def pack(folder: Path) -> Files:
    paths = filter(Path.is_file, folder.rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
