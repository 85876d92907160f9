"""The `tinker` policy trainer: the agent is a LoRA adapter that Tinker samples and trains.

A run's weights advance only through `save`. `load` makes a new model from saved state, so whatever
a killed process did after its last save, half an update or a whole one, is never built on.
"""

import asyncio
import datetime
import math
import secrets
from collections.abc import Sequence
from pathlib import Path

import attrs
import structlog
import tinker

from aitai import (
    AitaiError,
    ConfigError,
    Context,
    InfraError,
    Message,
    Quote,
    Trajectory,
    Turn,
    TurnRequest,
    Update,
    Workload,
)
from aitai_tinker import batch, checkpoints, money, preflight
from aitai_tinker.chat import Chat
from aitai_tinker.options import Options
from aitai_tinker.service import SessionState, address, asking, detached, session_state

log = structlog.get_logger()

HOUR, DAY = 3600, 24 * 3600
"""An hour is the shortest life that Tinker allows."""


@attrs.frozen
class Sampler:
    path: str
    client: tinker.SamplingClient


class TinkerPolicy:
    """The agent, as a LoRA adapter on Tinker."""

    def __init__(self, options: Options) -> None:
        self._options, self._parameters = options, money.parameters(options)
        self._service: tinker.ServiceClient | None = None
        self._unclosed: list[tinker.ServiceClient] = []
        self._training: tinker.TrainingClient | None = None
        self._sampler: Sampler | None = None
        self._saved: str | None = None
        self._newest: tuple[str, datetime.date] | None = None
        """The last checkpoint that this process saved, and when it expires."""
        self._weights = asyncio.Lock()

    def quote(self, workload: Workload) -> Quote:
        return money.quote(self._options, workload)

    async def preflight(self, workload: Workload) -> Sequence[str]:
        try:
            if found := [each async for each in preflight.problems(self._options)]:
                return found
            await detached(lambda: Chat(self._options))
        except AitaiError as error:
            return [str(error)]
        await detached(lambda: money.current_prices(self._options))
        return []

    async def open(self, context: Context) -> None:
        self._context = context
        self._chat = await detached(lambda: Chat(self._options))
        self._prices = await detached(lambda: money.current_prices(self._options))
        await self.new_session()

    async def new_session(self) -> None:
        """The weights go back to the last that were saved or loaded.

        An earlier session is left open until `close`, since a reply may still be under way in it.
        """
        where = address()
        service = tinker.ServiceClient({"aitai_run": self._context.run}, **where)
        self._unclosed.append(service)
        async with self._weights, asking("open a session"):
            self._rest = await detached(lambda: tinker.RestClient(**where))
            # The SDK connects on first use, and blocks while it does.
            await detached(lambda: service.holder)
            self._service, self._training = service, None
        await self._retire_sampler()

    async def session_state(self) -> SessionState:
        assert self._service
        return await session_state(self._service)

    async def _trainer(self) -> tinker.TrainingClient:
        """Made on first use, since a resumed run has no need of a fresh one. Hold the lock."""
        service, options = self._service, self._options
        assert service
        if self._training is None:
            if self._saved:
                making = service.create_training_client_from_state_with_optimizer(self._saved)
            elif options.adapter:
                start = checkpoints.locate(options.adapter)
                making = service.create_training_client_from_state(start)
            else:
                seed = self._context.seed % 2**31
                making = service.create_lora_training_client(options.model, options.rank, seed)
            self._training = await making
        return self._training

    async def sample(self, request: TurnRequest) -> Turn:
        prompt = self._chat.prompt(request)
        room = min(request.max_tokens, self._options.context_tokens - len(prompt))
        if room <= 0:
            return Turn(Message("assistant", ""), prompt, (), ())
        settings = tinker.SamplingParams(
            max_tokens=room, seed=request.seed % 2**31, stop=self._chat.stop
        )
        sampler = self._sampler or await self._publish()
        try:
            async with asking("sample"):
                model_input = tinker.ModelInput.from_ints(list(prompt))
                reply = await sampler.client.sample(model_input, 1, settings)
        except InfraError:
            # The weights may have expired. The next try saves them afresh.
            if self._sampler is sampler:
                await self._retire_sampler()
            raise
        tokens, logprobs = tuple(reply.sequences[0].tokens), reply.sequences[0].logprobs or []
        self._charge("prefill", len(prompt) - reply.prompt_cache_hit_tokens, request.episode)
        self._charge("cached_prefill", reply.prompt_cache_hit_tokens, request.episode)
        self._charge("sample", len(tokens), request.episode)
        if len(logprobs) != len(tokens):
            raise InfraError("Tinker sent tokens without their log-probabilities.")
        return Turn(self._chat.message(tokens, request.tools), prompt, tokens, tuple(logprobs))

    async def _publish(self) -> Sampler:
        async with self._weights, asking("save the weights for sampling"):
            if self._sampler is None:
                training = await self._trainer()
                # Should this process be killed, they expire all the same.
                saved = await training.save_weights_for_sampler(self._name(), ttl_seconds=DAY)
                self._charge_storage(self._parameters * money.WEIGHT_BYTES, days=1)
                self._sampler = Sampler(
                    saved.path, await training.create_sampling_client(saved.path)
                )
            return self._sampler

    async def _retire_sampler(self) -> None:
        """Spent weights expire rather than being deleted, as a reply may still be under way."""
        if spent := self._sampler:
            self._sampler = None
            try:
                async with asking("set when weights expire", quick=True):
                    await self._rest.set_checkpoint_ttl_from_tinker_path(spent.path, HOUR)
            except AitaiError as error:
                log.warning("expiry not shortened", weights=spent.path, error=str(error))

    async def update(self, trajectories: Sequence[Trajectory]) -> Update:
        rows = batch.rows(trajectories)
        async with self._weights, asking("update the agent"):
            training = await self._trainer()
            # Before the call, so that a kill cannot leave it out of the ledger.
            for row in rows:
                self._charge("train", row.datum.model_input.length, row.episode)
            data = [row.datum for row in rows]
            update = batch.measure(
                rows, await training.forward_backward(data, "importance_sampling")
            )
            if not update.applied:
                # Nothing clears a gradient, so go back to the saved state.
                self._training = None
                return update
            await training.optim_step(self._adam())
        await self._retire_sampler()
        return update

    async def as_turn(self, request: TurnRequest, message: Message) -> Turn:
        prompt, tokens = self._chat.prompt(request), self._chat.reply(request, message)
        if (length := len(prompt) + len(tokens)) > self._options.context_tokens:
            raise ConfigError(
                f"A demonstration has {length:,} tokens. Raise policy.context_tokens."
            )
        return Turn(message, prompt, tokens, ())

    async def imitate(self, turns: Sequence[Turn], rate: float) -> float:
        # A demonstration has no thinking. A loss on that would teach the agent to stop thinking.
        untaught = [self._chat.count_empty_thinking(each.tokens) for each in turns]
        data = batch.examples(turns, untaught)
        async with self._weights, asking("train the agent on examples"):
            training = await self._trainer()
            self._charge("train", sum(each.model_input.length for each in data), None)
            loss = batch.cross_entropy(data, await training.forward_backward(data, "cross_entropy"))
            if not math.isfinite(loss):
                self._training = None
                raise AitaiError("The agent's loss is not finite. Lower policy.lr.")
            await training.optim_step(self._adam(rate))
        await self._retire_sampler()
        return loss

    def _adam(self, rate: float = 1) -> tinker.AdamParams:
        return tinker.AdamParams(learning_rate=self._options.lr * rate, eps=1e-8)

    async def save(self, folder: Path) -> None:
        days = self._options.checkpoint_days
        expires = datetime.date.today() + datetime.timedelta(days)
        async with self._weights, asking("save a checkpoint"):
            saved = await (await self._trainer()).save_state(self._name(), ttl_seconds=days * DAY)
            self._saved, self._newest = saved.path, (saved.path, expires)
        checkpoints.write(folder, self._options.model, saved.path, expires)
        size = await self._size(saved.path) or self._parameters * money.STATE_BYTES
        self._charge_storage(size, days)

    async def load(self, folder: Path) -> None:
        state = checkpoints.read(folder)
        async with self._weights, asking(f"load {state}"):
            self._saved, self._training = state, None
            await self._trainer()
        await self._retire_sampler()

    async def export(self, checkpoint: Path, out: Path) -> None:
        """Write a PEFT adapter into `out`. Needs no `open`."""
        from aitai_tinker.export import write_adapter

        state, url = checkpoints.read(checkpoint), address()["base_url"]
        async with asking(f"export {state}"):
            await detached(lambda: write_adapter(state, self._options.model, out, url))

    async def close(self) -> None:
        if self._newest:
            (state, expires), self._newest = self._newest, None
            log.warning(
                f"Tinker deletes the newest checkpoint on {expires}. To keep the agent, use "
                f"`aitai export`, or go on paying with `{checkpoints.keep_command(state)}`."
            )
        await self._retire_sampler()
        services, self._unclosed, self._service = self._unclosed, [], None
        await asyncio.gather(*map(_close, services))

    async def _size(self, path: str) -> int | None:
        """The bytes of a checkpoint, if Tinker says."""
        try:
            async with asking("list the checkpoints", quick=True):
                run = tinker.ParsedCheckpointTinkerPath.from_tinker_path(path).training_run_id
                listed = (await self._rest.list_checkpoints(run)).checkpoints
        except AitaiError as error:
            log.warning("the checkpoint's size is estimated", error=str(error))
            return None
        return next((each.size_bytes for each in listed if each.tinker_path == path), None)

    def _charge_storage(self, size: int, days: float) -> None:
        """In advance, since most of it is billed after the run has ended."""
        if amount := money.gigabyte_months(size, days):
            self._context.ledger.charge("storage_gb_months", amount, amount * self._prices.storage)

    def _name(self) -> str:
        return f"aitai-{self._context.run}-{secrets.token_hex(4)}"

    def _charge(self, kind: str, tokens: int, episode: str | None) -> None:
        if tokens:
            usd = tokens * getattr(self._prices, kind) / 1e6
            self._context.ledger.charge(f"{kind}_tokens", tokens, usd, episode)


async def _close(service: tinker.ServiceClient) -> None:
    try:
        async with asking("close the session", quick=True):
            await detached(lambda: service.close("success").result())
    except AitaiError as error:
        log.warning("the Tinker session is left to lapse", error=str(error))
