"""A policy trainer. It passes each call on to the default one: replace those with your own."""

from collections.abc import Sequence
from pathlib import Path

import attrs

import aitai


@attrs.frozen(kw_only=True)
class Options:
    """The keys of a config's `[policy]`. Import heavy libraries only when `Template` is made."""

    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Template:
    def __init__(self, options: Options) -> None:
        setup = aitai.load_setup(None, {"policy.model": options.model})
        self._inner: aitai.PolicyTrainer = setup.create("policy")

    async def open(self, context: aitai.Context) -> None:
        await self._inner.open(context)

    async def sample(self, request: aitai.TurnRequest) -> aitai.Turn:
        return await self._inner.sample(request)

    async def update(self, trajectories: Sequence[aitai.Trajectory]) -> aitai.Update:
        return await self._inner.update(trajectories)

    async def save(self, folder: Path) -> None:
        await self._inner.save(folder)

    async def load(self, folder: Path) -> None:
        await self._inner.load(folder)

    async def close(self) -> None:
        await self._inner.close()


@aitai.hookimpl
def aitai_policy_trainers() -> list[aitai.Plugin[aitai.Policy]]:
    return [aitai.Plugin("template", "Trains the agent.", Template, options=Options)]
