"""Any OpenAI-compatible chat server as the agent. It samples, and is never trained."""

from aitai import Plugin, Policy, hookimpl
from aitai_endpoint.options import Options


def _policy(options: Options) -> Policy:
    from aitai_endpoint.policy import Endpoint, PaidEndpoint

    return PaidEndpoint(options) if any(options.prices()) else Endpoint(options)


def _server(place: str) -> dict[str, str] | None:
    return {"url": place} if place.startswith(("http://", "https://")) else None


@hookimpl
def aitai_policy_trainers() -> list[Plugin[Policy]]:
    description = "A chat server, which only samples."
    return [Plugin("endpoint", description, _policy, options=Options, opens=_server)]
