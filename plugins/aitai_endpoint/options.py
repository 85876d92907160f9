"""The `[policy]` table of the endpoint."""

import ipaddress
from collections.abc import Mapping
from typing import Any, Literal
from urllib.parse import urlsplit

import attrs
from attrs.validators import ge, gt, optional

from aitai import ConfigError

RESERVED = ("model", "messages", "input", "tools", "stream", "n")
LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


@attrs.frozen(kw_only=True)
class Options:
    url: str
    """What comes before /chat/completions or /responses."""
    api: Literal["chat", "responses"] | None = None
    """By default chat completions, unless the server asks for the Responses API."""
    model: str | None = None
    """May be left out where the server has only one."""
    key_env: str = "AITAI_ENDPOINT_KEY"
    """The variable that holds the key. No provider's own is read unasked: it could go astray."""
    usd_per_million_input: float | None = attrs.field(default=None, validator=optional(ge(0)))
    usd_per_million_output: float | None = attrs.field(default=None, validator=optional(ge(0)))
    max_tokens: int | None = attrs.field(default=None, validator=optional(ge(1)))
    """Of one turn. By default, all that the episode has left, which is what the agent is told."""
    max_input_tokens: int | None = attrs.field(default=None, validator=optional(ge(1)))
    """Of all an episode's requests together. By default, only a server with prices has a limit."""
    concurrency: int = attrs.field(default=8, validator=ge(1))
    requests_per_minute: float | None = attrs.field(default=None, validator=optional(gt(0)))
    timeout_seconds: float = attrs.field(default=600.0, validator=gt(0))
    extra: Mapping[str, Any] = attrs.Factory(dict)
    """More fields for each request, such as `temperature`."""

    def __attrs_post_init__(self) -> None:
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("policy.url must be an address such as http://localhost:8000/v1.")
        if "@" in parts.netloc or parts.query:
            raise ValueError(
                f"policy.url may hold no password and no query. Put the key in {self.key_env}."
            )
        if taken := [key for key in RESERVED + LIMITS if key in self.extra]:
            raise ValueError(f"policy.extra may not set {taken[0]}. Remove it.")

    @property
    def is_nearby(self) -> bool:
        """On this machine or a private network."""
        host = urlsplit(self.url).hostname or ""
        try:
            return ipaddress.ip_address(host).is_private
        except ValueError:
            return "." not in host

    def prices(self) -> tuple[float, float]:
        """Dollars for one token in, and for one out."""
        given = self.usd_per_million_input, self.usd_per_million_output
        if given == (None, None) and self.is_nearby:
            return 0.0, 0.0
        if given[0] is None or given[1] is None:
            raise ConfigError(
                f"{self.url} may charge for its work. Set policy.usd_per_million_input and "
                "policy.usd_per_million_output to its prices, or both to 0 if it is free."
            )
        return given[0] / 1e6, given[1] / 1e6
