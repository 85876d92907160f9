"""A sandbox executor. It starts programs in the strongest one here: replace that with your own."""

import contextlib
from asyncio.subprocess import Process
from collections.abc import AsyncIterator
from pathlib import Path

import attrs

import aitai


@attrs.frozen(kw_only=True)
class Options:
    """The keys of a config's `[sandbox]`."""


class Template:
    def __init__(self, options: Options) -> None:
        self._inner: aitai.SandboxExecutor | None = None

    @contextlib.asynccontextmanager
    async def start(
        self, program: Path, folder: Path, limits: aitai.SandboxLimits
    ) -> AsyncIterator[Process]:
        self._inner = self._inner or await aitai.choose_sandbox()
        async with self._inner.start(program, folder, limits) as process:
            yield process


@aitai.hookimpl
def aitai_sandbox_executors() -> list[aitai.Plugin[aitai.SandboxExecutor]]:
    return [aitai.Plugin("template", "Confines job code.", Template, options=Options)]
