"""The `endpoint` policy."""

import collections
import json
import math
import re
from collections.abc import Sequence

import attrs
import structlog

from aitai import (
    AitaiError,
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
from aitai_endpoint.chat import ChatCompletions
from aitai_endpoint.options import Options
from aitai_endpoint.responses import Responses
from aitai_endpoint.server import MALFORMED, Malformed, Refused, Server, Unanswered
from aitai_endpoint.wire import Api, Reply

log = structlog.get_logger()

FULL = Turn(Message("assistant", ""), (), (), ())
SPENT = Turn(Message("assistant", "The episode reached policy.max_input_tokens."), (), (), ())
TOO_LONG = re.compile(r"context[ _](length|window|size)|too (long|large)|max_model_len", re.I)
LIMIT = re.compile(r"max[_ ]?(completion|output)?[_ ]?tokens", re.I)
WHOLE_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)
XML_CALL = re.compile(r"\s*<function=(\w+)>.*</function>\s*", re.DOTALL)
CALL_AS_TEXT = re.compile(r'<tool_call>|<function=|\[TOOL_CALLS]|"(arguments|parameters)"\s*:')
PARSER_OFF = (
    "the agent's tool calls come back as text, so the server's tool parser seems to be off; start "
    "vLLM with --enable-auto-tool-choice and --tool-call-parser, or llama.cpp with --jinja"
)
FEWEST_TOKENS = 256
BYTES_A_TOKEN = 3
"""For a reply that comes with no counts."""
USUAL_INPUT, USUAL_OUTPUT = 12_000, 2_500
MOST_PAID_INPUT = 200_000


class Endpoint:
    """An agent behind a chat server."""

    def __init__(self, options: Options) -> None:
        self._options, self._prices = options, options.prices()
        usual_limit = MOST_PAID_INPUT if any(self._prices) else math.inf
        self._most_input = options.max_input_tokens or usual_limit
        self._server: Server | None = None
        responses = options.api == "responses" or options.url.rstrip("/").endswith("/responses")
        self._api: Api = Responses() if responses else ChatCompletions()
        self._sent: collections.Counter[str] = collections.Counter()
        self._has_called, self._warned = False, set[str]()

    async def open(self, context: Context) -> None:
        self._ledger, self._server = context.ledger, Server(self._options)
        self._model = self._options.model or await _only_model(self._server)
        if not await self._server.takes_tools(self._model):
            raise ConfigError(
                f"The chat template of {self._options.url} drops the tools, so the agent would "
                "never see them. Start llama-server with --chat-template-file and a template that "
                "takes tools, or serve a model whose own template does."
            )

    async def sample(self, request: TurnRequest) -> Turn:
        # A token is at least a byte, so this keeps an episode within its quote.
        size = len(json.dumps(self._api.body(request, self._options.extra)))
        if self._sent[request.episode] + size > self._most_input:
            return SPENT
        room = min(request.max_tokens, self._options.max_tokens or request.max_tokens)
        try:
            if (reply := await self._complete(request, room)) is None:
                return FULL
        except Unanswered:
            self._charge(size // BYTES_A_TOKEN, room, request.episode)
            raise
        if MALFORMED.search(reply.fault):
            call = wire.read_call({"arguments": reply.fault}, None, len(request.earlier), 0)
            reply = attrs.evolve(reply, calls=(call,), items=self._api.items(call), fault="")
        if reply.fault:
            self._charge(reply.input_tokens, reply.output_tokens, request.episode)
            raise InfraError(f"The server did not finish the agent's turn: {reply.fault[:400]}")
        note = json.dumps(reply.items)
        read = reply.input_tokens or size // BYTES_A_TOKEN
        wrote = reply.output_tokens or min(len(note) // BYTES_A_TOKEN + 1, room)
        self._charge(read, wrote, request.episode)
        self._advise(reply, request)
        self._sent[request.episode] += read
        return Turn(Message("assistant", reply.text, reply.calls), (), (), (), note, length=wrote)

    async def _complete(self, request: TurnRequest, room: int) -> Reply | None:
        """None when the conversation no longer fits the model."""
        assert self._server
        while True:
            api, field = self._api, self._api.limit_field
            body = api.body(request, self._options.extra)
            body |= {field: max(room, api.fewest_tokens)}
            body |= {"model": self._model} if self._model else {}
            try:
                return _read(api, await self._server.ask(api.path, body), len(request.earlier))
            except Malformed as error:
                return Reply(fault=str(error))
            except Refused as error:
                too_long = error.status == 413 or TOO_LONG.search(error.said)
                may_switch = not (self._options.api or request.earlier or api.path == "responses")
                if too_long and room >= 2 * FEWEST_TOKENS:
                    # Servers count the room for the reply as part of the context.
                    room //= 2
                elif too_long:
                    return None
                elif field == "max_tokens" and "max_completion_tokens" in error.said:
                    api.limit_field = "max_completion_tokens"
                elif may_switch and "v1/responses" in error.said:
                    self._api = Responses()
                elif LIMIT.search(error.said) and room >= 2 * FEWEST_TOKENS:
                    # A model may also have a limit on one reply.
                    room //= 2
                else:
                    raise

    def _charge(self, read: int, wrote: int, episode: str) -> None:
        self._ledger.charge("input_tokens", read, read * self._prices[0], episode)
        self._ledger.charge("output_tokens", wrote, wrote * self._prices[1], episode)

    def _advise(self, reply: Reply, request: TurnRequest) -> None:
        """Names the settings that would make a good agent score badly."""
        self._has_called |= bool(reply.calls)
        if not self._has_called and CALL_AS_TEXT.search(reply.text):
            if _holds_a_sound_call(reply.text, request):
                raise InfraError(f"The server is at fault: {PARSER_OFF}.")
            self._warn_once(PARSER_OFF)
        if reply.cut and (self._options.max_tokens or math.inf) < request.max_tokens:
            self._warn_once("a reply was cut off; raise policy.max_tokens if the agent needs more")

    def _warn_once(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            log.warning(warning)

    async def close(self) -> None:
        if self._server:
            await self._server.close()


class PaidEndpoint(Endpoint):
    """An endpoint that has prices, and so needs a budget."""

    def quote(self, workload: Workload) -> Quote:
        per_input, per_output = self._prices
        most = self._most_input * per_input + workload.max_tokens * per_output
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
            return await self._key_problems(server) if error.status in (401, 402) else []
        except InfraError as error:
            return [str(error)]
        finally:
            await server.close()
        return []

    async def _key_problems(self, server: Server) -> list[str]:
        """A request with no messages costs nothing, and is refused for its key before its form."""
        try:
            await server.ask(self._api.path, {"model": self._options.model}, attempts=1)
        except (AitaiError, Malformed) as error:
            return [str(error)] if isinstance(error, Refused) and error.status in (401, 402) else []
        return []


def _holds_a_sound_call(text: str, request: TurnRequest) -> bool:
    """One that any tool parser would have read, in Hermes' JSON or Qwen's XML."""
    for written in WHOLE_CALL.findall(text):
        call, xml = wire.parse(written), XML_CALL.fullmatch(written)
        name = call.get("name") if isinstance(call, dict) and "arguments" in call else None
        if any(tool.name in (name, xml and xml[1]) for tool in request.tools):
            return True
    return False


def _read(api: Api, answer: wire.Json, turn: int) -> Reply:
    try:
        return api.read(answer, turn)
    except (LookupError, TypeError, AttributeError, ValueError):
        raise InfraError(f"This is not a reply of /{api.path}: {str(answer)[:300]}") from None


async def _only_model(server: Server) -> str | None:
    """None if the server will not list its models. It may still answer a chat that names none."""
    try:
        names = [str(each["id"]) for each in (await server.ask("models", attempts=2))["data"]]
    except Refused:
        return None
    except (LookupError, TypeError):
        names = []
    if len(names) != 1:
        listed = f" The server has: {', '.join(names[:30])}." if names else ""
        raise ConfigError(f"Name the server's model with --set policy.model=NAME.{listed}")
    return names[0]
