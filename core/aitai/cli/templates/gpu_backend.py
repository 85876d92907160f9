"""A backend. It passes each call on to the default one: replace those calls with your own.

If all that your machines can be given is a command, subclass `aitai.CommandBackend` instead.
"""

from collections.abc import Sequence

import attrs

import aitai


@attrs.frozen(kw_only=True)
class Options:
    """The keys of a config's `[backend]`. Import heavy libraries only when `Template` is made."""


class Template:
    def __init__(self, options: Options) -> None:
        self._inner: aitai.Backend = aitai.load_setup().create("backend")

    async def open(self, context: aitai.Context) -> None:
        await self._inner.open(context)

    async def train(self, request: aitai.TrainRequest) -> aitai.Trained:
        """Run the job's code only through `aitai.open_taskset`, and save to `request.adapter`."""
        return await self._inner.train(request)

    async def generate(self, request: aitai.GenerateRequest) -> Sequence[str]:
        return await self._inner.generate(request)

    async def close(self) -> None:
        await self._inner.close()


@aitai.hookimpl
def aitai_gpu_backends() -> list[aitai.Plugin[aitai.Backend]]:
    tables = "sft", "trainer.scheduler"
    return [aitai.Plugin("template", "Trains jobs.", Template, options=Options, job_tables=tables)]
