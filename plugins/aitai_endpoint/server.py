"""HTTP to the chat server: pacing, retries, and errors sorted by whose fault they are."""

import asyncio
import contextlib
import email.utils
import json
import os
import re
import time
from typing import Any

import httpx
import structlog
import tenacity

from aitai import AitaiError, ConfigError, InfraError
from aitai_endpoint.options import Options

log = structlog.get_logger()

ATTEMPTS = 5
FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 1.0, 120.0
MALFORMED = re.compile(
    r"tool_use_failed|output_parse_failed|malformed_function_call"
    r"|(error parsing|failed to parse) tool call|failed to parse input"
    r"|model produced output that does not match",
    re.I,
)
"""How Groq, Gemini, Ollama and llama.cpp say that their own model's reply did not parse."""
CROWDED = "Context size has been exceeded"
"""How llama.cpp says that the requests under way have together filled the context."""
FILTERED = re.compile(r"content_filter|content_policy|invalid_prompt")


class Malformed(Exception):
    """The server could not parse the agent's tool call. That is the agent's mistake."""


class Crowded(Exception):
    """The request may fit the server when fewer go with it."""


class Busy(InfraError):
    """A passing fault, for which nothing is billed."""


class Unanswered(InfraError):
    """The server took the request, so it may bill for it."""


class Refused(ConfigError):
    """The server will never take this request."""

    def __init__(self, url: httpx.URL, status: int, said: str, fix: str) -> None:
        super().__init__(f"{url} answered {status}: {said} {fix}")
        self.status, self.said = status, said


class Server:
    def __init__(self, options: Options) -> None:
        self._options, self._key = options, os.environ.get(options.key_env, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise ConfigError(f"{options.key_env} holds characters that no key has. Set it again.")
        self._url = re.sub(r"(/chat/completions|/responses)?/*$", "", options.url)
        self._client = httpx.AsyncClient(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx.Timeout(options.timeout_seconds, connect=20),
            # A proxy for the internet cannot reach this machine's own servers.
            trust_env=not options.is_nearby,
        )
        self._most, self._running, self._freed = options.concurrency, 0, asyncio.Event()
        self._not_before = 0.0

    async def close(self) -> None:
        await self._client.aclose()

    async def takes_tools(self, model: str | None) -> bool:
        """llama.cpp drops the tools unless its chat template has them. Only it has this page."""
        url = httpx.URL(f"{self._url.removesuffix('/v1')}/props", params=model and {"model": model})
        try:
            caps = (await self._send(str(url), None))["chat_template_caps"]
            return caps["supports_tools"] is not False
        except (AitaiError, Malformed, LookupError, TypeError):
            return True

    async def ask(self, path: str, body: Any = None, attempts: int = ATTEMPTS) -> Any:
        """GET, or with a body POST, and give the JSON that comes back."""

        def announce(state: tenacity.RetryCallState) -> None:
            log.warning("retrying", error=str(state.outcome and state.outcome.exception()))

        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(Busy),
            stop=tenacity.stop_after_attempt(attempts),
            wait=tenacity.wait_random_exponential(FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS),
            before_sleep=announce,
            reraise=True,
        )
        while True:
            while self._running >= self._most:
                self._freed.clear()
                await self._freed.wait()
            self._running += 1
            try:
                return await retrying(self._send, f"{self._url}/{path}", body)
            except Crowded:
                if (fewer := self._running // 2) < self._most:
                    self._most = fewer
                    log.info("the server is full, so fewer requests go at once", most=fewer)
            finally:
                self._running -= 1
                self._freed.set()

    async def _send(self, url: str, body: Any) -> Any:
        while (wait := self._not_before - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        if rate := self._options.requests_per_minute:
            self._pause(60 / rate)
        try:
            response = await self._client.request(
                "POST" if body else "GET",
                url,
                content=body and json.dumps(body),
                headers={"Content-Type": "application/json"},
            )
        except httpx.ReadTimeout:
            raise Unanswered(f"{url} gave no answer. Raise policy.timeout_seconds.") from None
        except httpx.RequestError as error:
            raise Busy(f"Cannot reach {url}: {error!r}. Check policy.url.") from None
        if not response.is_success:
            raise self._fault(response)
        try:
            return response.json()
        except ValueError:
            raise InfraError(f"{url} did not answer in JSON. Check policy.url.") from None

    def _pause(self, seconds: float) -> None:
        """Holds back every request, since a server's limit is on all of them."""
        self._not_before = max(self._not_before, time.monotonic() + seconds)

    def _fault(self, response: httpx.Response) -> Exception:
        url, status = response.url, response.status_code
        text = response.text.replace(self._key, "<key>") if self._key else response.text
        said = " ".join(text.split())[:400]
        if status in (401, 403):
            return Refused(url, status, said, f"Put a valid key in {self._options.key_env}.")
        if status == 402 or "insufficient_quota" in text:
            return Refused(url, 402, said, "Add credit to the account.")
        if found := MALFORMED.search(text):
            return Malformed(f"{found[0]}: {said}")
        if CROWDED in text and self._running > 1:
            return Crowded()
        if status in (408, 409, 429) or (status >= 500 and "exceed_context_size" not in text):
            self._pause(min(_retry_after(response), LONGEST_WAIT_SECONDS))
            return Busy(f"{url} answered {status}: {said}")
        if FILTERED.search(text):
            return InfraError(f"The content filter of {url} refused this episode: {said}")
        fix = "Check policy.url and policy.model, and that the server allows tool calls."
        return Refused(url, status, said, fix)


def _retry_after(response: httpx.Response) -> float:
    """The header is a number of seconds, or a date."""
    text = response.headers.get("Retry-After", "")
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        return float(text)
    with contextlib.suppress(ValueError):
        return email.utils.parsedate_to_datetime(text).timestamp() - time.time()
    return 0.0
