"""The `endpoint` policy."""

import collections
import json
import re
from collections.abc import Sequence
from typing import Any

from aitai import (
    ConfigError,
    Context,
    InfraError,
    Message,
    Quote,
    Turn,
    TurnRequest,
    Workload,
)
from aitai_endpoint import wire
from aitai_endpoint.options import Options
from aitai_endpoint.server import Refused, Server

FULL = Turn(Message("assistant", ""), (), (), ())
TOO_LONG = re.compile(r"context[ _](length|window|size)|too (long|large)|max_model_len", re.I)
FEWEST_TOKENS = 256
USUAL_INPUT, USUAL_OUTPUT = 12_000, 2_500


class Endpoint:
    def __init__(self, options: Options) -> None:
        self._options, self._prices = options, options.prices()
        self._server: Server | None = None
        self._limit_field = "max_tokens"
        self._sent: collections.Counter[str] = collections.Counter()

    async def open(self, context: Context) -> None:
        self._ledger, self._server = context.ledger, Server(self._options)
        self._model = self._options.model or await _only_model(self._server)

    async def sample(self, request: TurnRequest) -> Turn:
        body = {
            **self._options.extra,
            "model": self._model,
            "messages": wire.messages(request),
            "tools": [wire.tool(each) for each in request.tools],
        }
        # A token is at least a byte, so this keeps an episode within its quote.
        size = len(json.dumps(body))
        if self._sent[request.episode] + size > self._options.max_input_tokens:
            return FULL
        room = min(request.max_tokens, self._options.max_tokens)
        if (answer := await self._complete(body, room)) is None:
            return FULL
        try:
            message, note = wire.reply(answer["choices"][0]["message"], len(request.earlier))
            usage = answer.get("usage") or {}
            read = int(usage.get("prompt_tokens") or size // 3)
            wrote = int(usage.get("completion_tokens") or min(len(note) // 3, room))
            # Some servers count reasoning only in the total, and bill it as output.
            wrote = max(wrote, int(usage.get("total_tokens") or 0) - read)
        except (LookupError, TypeError, AttributeError, ValueError):
            raise InfraError(f"This is not a chat completion: {str(answer)[:300]}") from None
        self._sent[request.episode] += read
        self._ledger.charge("input_tokens", read, read * self._prices[0], request.episode)
        self._ledger.charge("output_tokens", wrote, wrote * self._prices[1], request.episode)
        return Turn(message, (), (), (), note, length=wrote)

    async def _complete(self, body: dict[str, Any], room: int) -> Any:
        """None when the conversation no longer fits the model."""
        assert self._server
        while True:
            field = self._limit_field
            try:
                return await self._server.ask("chat/completions", body | {field: room})
            except Refused as error:
                too_long = error.status == 413 or TOO_LONG.search(str(error))
                if too_long and room >= 2 * FEWEST_TOKENS:
                    # Servers count the room for the reply as part of the context.
                    room //= 2
                elif too_long:
                    return None
                elif field == "max_tokens" and "max_completion_tokens" in str(error):
                    self._limit_field = "max_completion_tokens"
                else:
                    raise

    async def close(self) -> None:
        if self._server:
            await self._server.close()


class PaidEndpoint(Endpoint):
    def quote(self, workload: Workload) -> Quote:
        (per_input, per_output), most_input = self._prices, self._options.max_input_tokens
        most = most_input * per_input + workload.max_tokens * per_output
        usual = min(USUAL_INPUT * per_input + USUAL_OUTPUT * per_output, most)
        return Quote(
            expected_usd=workload.episodes * usual,
            episode_usd=most,
            basis=f"Assumes {USUAL_INPUT:,} tokens in and {USUAL_OUTPUT:,} out in an episode.",
        )

    async def preflight(self, workload: Workload) -> Sequence[str]:
        server = Server(self._options)
        try:
            await server.ask("models", attempts=2)
        except Refused as error:
            # Not every server lists its models, and some keys may only chat.
            return [str(error)] if error.status in (401, 402) else []
        except InfraError as error:
            return [str(error)]
        finally:
            await server.close()
        return []


async def _only_model(server: Server) -> str:
    try:
        names = [str(each["id"]) for each in (await server.ask("models", attempts=2))["data"]]
    except (LookupError, TypeError):
        names = []
    if len(names) != 1:
        listed = f" The server has: {', '.join(names[:30])}." if names else ""
        raise ConfigError(f"Name the server's model with --set policy.model=NAME.{listed}")
    return names[0]
