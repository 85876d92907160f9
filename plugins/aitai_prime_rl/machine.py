"""A GPU machine, seen from the orchestrator."""

import asyncio
import base64
import contextlib
import dataclasses
import hashlib
from collections.abc import Callable, Mapping, Sequence

import structlog

from aitai import (
    AitaiError,
    Context,
    GenerateRequest,
    JobError,
    JobSpec,
    Taskset,
    Trained,
    TrainRequest,
    open_taskset,
    run_inner_loop,
    time_limit,
)
from aitai.job.inner import all_steps
from aitai.job.problems import matching
from aitai.types.policy import Chat
from aitai_prime_rl import limits
from aitai_prime_rl.link import Link
from aitai_prime_rl.onboard.protocol import Spec
from aitai_prime_rl.onboard.weights import CONFIG, WEIGHTS
from aitai_prime_rl.trainer import RemoteTrainer, as_json

log = structlog.get_logger()


def _digest(adapter: Mapping[str, bytes]) -> list[bytes]:
    return [hashlib.sha256(adapter[name]).digest() for name in (CONFIG, WEIGHTS)]


class Machine:
    def __init__(self, link: Link, bill: Callable[[str | None], None] = lambda _: None) -> None:
        self.name, self.bill = link.name, bill
        self.model: str | None = None
        self._link = link
        self._adapter: list[bytes] = []

    @property
    def lost(self) -> bool:
        return self._link.lost

    async def survey(self, gpus: Sequence[str] = ()) -> None:
        """Check that the machine has these GPUs, and a prime-rl that aitai can drive."""
        await self._link.call("survey", 300, wanted=gpus)

    async def prepare(self, context: Context) -> None:
        """Download the models and start the sampler, which also shows that the GPU works."""
        self._layers = await self._link.call("prepare", 3600, names=context.models)
        self.model, self._sandbox = context.models[-1], context.sandbox

    async def train(self, request: TrainRequest) -> Trained:
        try:
            trained = await self._train(request)
        except AitaiError:
            # A machine that has frozen fails here too, and so its job is not blamed for the time.
            if not self.lost:
                await self.end()
            raise
        await self.end()
        return trained

    async def _train(self, request: TrainRequest) -> Trained:
        now = asyncio.get_running_loop().time
        ready_by = now() + limits.TRAIN_OVERHEAD_SECONDS - limits.END_SECONDS
        async with contextlib.AsyncExitStack() as stack:
            taskset = await self._load(request, stack)
            spec = request.job.spec
            trainer = await self.begin(spec, request.lead_in, request.seed, ready_by - now())
            try:
                # The job's clock stops while its code waits for a core. A pod's bill does not.
                async with time_limit(ready_by + request.seconds - now()):
                    trained = await run_inner_loop(trainer, taskset, request)
            except TimeoutError:
                raise JobError("The job ran far past its time limit.", "taskset.py") from None
        log.debug("job trained", machine=self.name, mismatch=max(trainer.mismatches, default=None))
        for name, content in (await self.adapter(ready_by + request.seconds - now())).items():
            (request.adapter / name).write_bytes(content)
        return trained

    async def begin(
        self, spec: JobSpec, lead_in: str, seed: int, within: float | None = None
    ) -> RemoteTrainer:
        """Start prime-rl's trainer on a fresh adapter. It runs until `end`."""
        needed = Spec(
            model=spec.model,
            max_steps=all_steps(spec),
            seq_len=spec.seq_len,
            rank=spec.rank,
            alpha=spec.alpha,
            target_modules=matching(self._layers[spec.model], spec.target_modules, spec.model),
            temperature=spec.temperature,
            max_completion_tokens=spec.max_completion_tokens,
        )
        self.model, self._adapter = spec.model, []
        table = dataclasses.asdict(needed)
        await self._link.call("begin", within, spec=table, lead_in=lead_in, seed=seed)
        return RemoteTrainer(self._link)

    async def adapter(self, within: float | None = None) -> dict[str, bytes]:
        """The files of the adapter that has been trained. The machine keeps a copy."""
        encoded = await self._link.call("adapter", within)
        files = {name: base64.b64decode(encoded[name]) for name in (CONFIG, WEIGHTS)}
        self._adapter = _digest(files)
        return files

    async def end(self) -> None:
        await self._link.call("end", limits.END_SECONDS)

    async def shift(self, chats: Sequence[Chat]) -> float:
        """The nats by which the machine's copy of the adapter moves its sampler, at the least."""
        sent = list(map(as_json, chats))
        return float(await self._link.call("shift", None, name=self.model, chats=sent))

    async def _load(self, request: TrainRequest, stack: contextlib.AsyncExitStack) -> Taskset:
        files, seconds, seed = request.job.files, request.seconds, request.seed
        try:
            async with time_limit(limits.LOAD_SECONDS):
                opening = open_taskset(files, self._sandbox, seconds=seconds, seed=seed)
                return await stack.enter_async_context(opening)
        except TimeoutError:
            raise JobError(f"Loading took over {limits.LOAD_SECONDS} s.", "taskset.py") from None

    async def generate(self, request: GenerateRequest) -> Sequence[str]:
        self.model, upload = request.model, None
        if request.adapter:
            try:
                files = {name: (request.adapter / name).read_bytes() for name in (CONFIG, WEIGHTS)}
            except OSError as error:
                raise AitaiError(f"The adapter cannot be read: {error}") from error
            upload = {}
            if _digest(files) != self._adapter:
                upload = {name: base64.b64encode(each).decode() for name, each in files.items()}
                self._adapter = []
        replies: list[str] = await self._link.call(
            "generate",
            limits.GENERATE_SECONDS,
            name=request.model,
            adapter=upload,
            chats=[as_json(chat) for chat in request.chats],
            lead_in=request.lead_in,
            limit=request.max_tokens,
        )
        return replies
