"""What the suites put a plugin in: a small task, a context, and a ledger that keeps count."""

import contextlib
import json
import math
import secrets
import tempfile
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import TypeVar

from aitai.api import choose_sandbox
from aitai.types.backend import Backend
from aitai.types.money import Context, Paid, Workload
from aitai.types.policy import Policy
from aitai.types.tasks import Limits, Task

T = TypeVar("T", bound=Backend | Policy)

EPISODES, TURNS, TOKENS, SECONDS = 16, 2, 1024, 600
PROMPTS = ("Name a colour.", "Name a fruit that is yellow, and long.", "Name a city: Zürich?")


class Broken(Exception):
    """Its message is a rule of the contract."""


def require(holds: object, rule: str) -> None:
    if not holds:
        raise Broken(rule)


def small_task(model: str) -> Task:
    rows = [json.dumps({"prompt": each, "answer": "yes"}) + "\n" for each in PROMPTS]
    limits = Limits(
        models=(model,),
        max_steps=12,
        batch_size=128,
        seq_len=256,
        max_completion_tokens=8,
        lora_rank=16,
        seconds=SECONDS,
    )
    files = {"train.jsonl": "".join(rows)}
    return Task(brief="Teach a model to say yes.", files=files, limits=limits, reply_tokens=3)


class CountingLedger:
    def __init__(self) -> None:
        self.charges: list[float] = []

    def charge(self, item: str, quantity: float, usd: float, episode: str | None = None) -> None:
        self.charges.append(usd)


@contextlib.asynccontextmanager
async def staged(create: Callable[[], T], model: str) -> AsyncIterator[tuple[T, Context]]:
    """An open plugin, whose bill is held against its quote once it has closed."""
    # A run closes a plugin whose `open` failed at its first line.
    await create().close()
    plugin, ledger, most = create(), CountingLedger(), 0.0
    if isinstance(plugin, Paid):
        workload = Workload(
            level="small",
            models=(model,),
            steps=1,
            episodes=EPISODES,
            in_flight=2,
            max_turns=TURNS,
            max_tokens=TOKENS,
            job_seconds=SECONDS,
        )
        quote = plugin.quote(workload)
        most = quote.standing_usd + EPISODES * quote.episode_usd
        require(0 <= quote.expected_usd <= most < math.inf, f"A quote must be bounded: {quote}.")
        problems = await plugin.preflight(workload)
        require(not problems, f"preflight found problems: {problems}")
    sandbox = await choose_sandbox()
    with tempfile.TemporaryDirectory(prefix="aitai-") as scratch:
        (folder := Path(scratch, "plugin")).mkdir()
        context = Context(
            run=secrets.token_hex(5),
            folder=folder,
            seed=0,
            models=(model,),
            sandbox=sandbox,
            ledger=ledger,
        )
        try:
            await plugin.open(context)
            yield plugin, context
        finally:
            await plugin.close()
    require(
        all(usd >= 0 for usd in ledger.charges) and sum(ledger.charges) <= most,
        f"It charged ${sum(ledger.charges):g}, but may charge ${most:g}. "
        "A plugin that costs money must be `aitai.Paid`, and quote its worst case.",
    )
