"""Ends the pod that it runs in, with the key that Runpod gives each pod for itself.

Runpod does not document which API accepts that key, so REST v2 is tried first and GraphQL second.
"""

import json
import os
import sys
import time
import urllib.error
import urllib.request

TRIES = 7
"""With waits that double from one second, enough to outlast a limit on requests per minute."""

Call = tuple[str, str, object]
"""A method, a path and a JSON body."""


def calls(action: str, pod: str) -> list[Call]:
    """The ways to do `action`, the best first."""
    path, target = f"/v2/pods/{pod}", f"(input: {{podId: {json.dumps(pod)}}})"
    if action == "check":
        return [("GET", path, None), graphql(f"query {{ pod{target} {{ id }} }}")]
    return [
        ("DELETE", path, None),
        graphql(f"mutation {{ podTerminate{target} }}"),
        # Should the pod not be allowed to end itself, stopping at least gives up the GPU.
        ("POST", f"{path}/action", {"action": "stop"}),
        graphql(f"mutation {{ podStop{target} {{ id }} }}"),
    ]


def graphql(query: str) -> Call:
    return "POST", "/graphql", {"query": query}


def send(method: str, path: str, body: object) -> None:
    url = os.environ.get("RUNPOD_API_BASE_URL", "https://api.runpod.io") + path
    headers = {
        "Authorization": f"Bearer {os.environ['RUNPOD_API_KEY']}",
        "Content-Type": "application/json",
        # Runpod's front end turns away urllib's own name.
        "User-Agent": "aitai",
    }
    data = json.dumps(body).encode() if body else None
    request = urllib.request.Request(url, data, headers, method=method)
    with urllib.request.urlopen(request, timeout=30) as reply:
        answer = json.loads(reply.read() or "{}")
    # GraphQL refuses with status 200, and gives null for a pod that the key may not see.
    if answer.get("errors") or answer.get("data") == {"pod": None}:
        raise PermissionError(answer.get("errors") or "it shows no such pod")


def is_passing(error: Exception) -> bool:
    """Whether the same call may work a little later, as after a rate limit."""
    if isinstance(error, urllib.error.HTTPError):
        return error.code == 429 or error.code >= 500
    return not isinstance(error, PermissionError)


def attempt(call: Call) -> Exception | None:
    for tries_left in reversed(range(TRIES)):
        try:
            send(*call)
            break
        except Exception as error:
            if not (tries_left and is_passing(error)):
                return error
            time.sleep(2 ** (TRIES - tries_left - 1))
    return None


def main(action: str) -> str | None:
    """Returns the cause of failure."""
    if not (os.environ.get("RUNPOD_API_KEY") and os.environ.get("RUNPOD_POD_ID")):
        return "Runpod gave the pod no key."
    causes = []
    for call in calls(action, os.environ["RUNPOD_POD_ID"]):
        if not (error := attempt(call)):
            return None
        causes.append(f"{call[0]} {call[1]}: {error}")
    return f"Runpod did not accept the pod's key ({'; '.join(causes)})."


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
