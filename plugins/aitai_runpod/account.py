"""The user's Runpod account, through Runpod's REST API v2."""

import contextlib
import json
import logging
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from aitai import AitaiError, ConfigError, InfraError
from aitai_prime_rl import Offer, Pod, Refused
from aitai_runpod.options import RunpodOptions

DISK_GB = 80
DISK_USD_PER_HOUR = DISK_GB * 0.10 / 730
# The image is built on CUDA 12.8, and does not start under an older driver.
MIN_CUDA_VERSION = "12.8"
TIMEOUT_SECONDS, GLANCE_SECONDS = 30, 3
MAX_PAUSE_SECONDS = 60
"""A rate limit that lifts within this time is waited out. A longer one fails the call."""
LOG_LINES, LOG_QUIET_SECONDS, LOG_SECONDS = 200, 5, 15


class Account:
    name = "Runpod"
    switch = Path(__file__).with_name("switch.py")

    def __init__(self, options: RunpodOptions, *, patient: bool = True) -> None:
        """Unless it is `patient`, a call gives up within seconds."""
        self._options, self._longest_pause = options, MAX_PAUSE_SECONDS if patient else 0.5
        self._key = os.environ.get("RUNPOD_API_KEY", "").strip()
        url = os.environ.get("RUNPOD_API_BASE_URL", "https://api.runpod.io")
        timeout = TIMEOUT_SECONDS if patient else GLANCE_SECONDS
        self._client = httpx.Client(base_url=f"{url}/v2", timeout=timeout)
        self._limited_until = 0.0

    def gpu_types(self) -> list[str]:
        return [each["id"] for each in self._request("GET", "/catalog/gpus")["gpus"]]

    def offer(self, gpu: str) -> Offer:
        cloud, count = self._options.cloud, self._options.gpu_count
        query = {
            "include": "AVAILABILITY",
            "product": "POD",
            "cloud": cloud.upper(),
            "count": count,
            "minCudaVersion": MIN_CUDA_VERSION,
        }
        found = self._request("GET", f"/catalog/gpus/{quote(gpu, safe='')}", params=query)
        price = found[cloud] and found["price"][cloud]
        usd_per_hour = price * count + DISK_USD_PER_HOUR if price else None
        return Offer(usd_per_hour, in_stock=found.get("availability") != "NONE")

    def balance(self) -> float | None:
        """Only GraphQL tells it. That API is being retired, and a restricted key may not ask."""
        # On import the SDK turns on every library's logging, unless the root logger has a handler.
        logging.root.addHandler(placeholder := logging.NullHandler())
        try:
            from runpod.api.graphql import run_graphql_query

            answer = run_graphql_query("query { myself { clientBalance } }", self._key)
            return float(answer["data"]["myself"]["clientBalance"])
        except Exception:
            return None
        finally:
            logging.root.removeHandler(placeholder)

    def pods(self) -> list[Pod]:
        page = self._request("GET", "/pods")
        entries, cursors = page["pods"], set()
        while cursor := (page.get("pagination") or {}).get("nextCursor"):
            if cursor in cursors:
                raise InfraError("Runpod's list of pods goes round in a circle.")
            cursors.add(cursor)
            page = self._request("GET", "/pods", params={"cursor": cursor})
            entries += page["pods"]
        return [_pod(each) for each in entries if each["status"] != "TERMINATED"]

    def create(self, name: str, gpu: str, image: str, command: str, env: Mapping[str, str]) -> str:
        options = self._options
        body = {
            "name": name,
            "image": image,
            "cloud": options.cloud.upper(),
            "gpu": {"id": gpu, "count": options.gpu_count, "minCudaVersion": MIN_CUDA_VERSION},
            "disk": DISK_GB,
            "ports": ["22/tcp"],
            "args": command,
            "env": dict(env),
        }
        return str(self._request("POST", "/pods", json=body)["id"])

    def log(self, pod: str) -> str:
        """The log is a stream of server-sent events with no end, so this reads until a pause."""
        path, lines = f"/pods/{quote(pod, safe='')}/logs", []
        request = self._build("GET", path, params={"tail": LOG_LINES}, timeout=LOG_QUIET_SECONDS)
        deadline = time.monotonic() + LOG_SECONDS
        try:
            with contextlib.closing(self._client.send(request, stream=True)) as reply:
                if not reply.is_success:
                    reply.read()
                    raise self._refusal(reply, creating=False)
                for line in reply.iter_lines():
                    if line.startswith("data:"):
                        event = json.loads(line.removeprefix("data:"))
                        lines.append(f"{event['ts']} {event['source']}: {event['line']}")
                    if time.monotonic() > deadline:
                        break
        except (httpx.HTTPError, ValueError, KeyError, TypeError) as error:
            if not lines:
                raise InfraError(f"Runpod sent no log: {type(error).__name__}: {error}") from error
        return "\n".join(lines[-LOG_LINES:])

    def terminate(self, pod: str) -> None:
        self._request("DELETE", f"/pods/{quote(pod, safe='')}")

    def _build(self, method: str, path: str, **content: Any) -> httpx.Request:
        if not re.fullmatch(r"[!-~]+", self._key):
            raise ConfigError(
                "RUNPOD_API_KEY does not hold a key. Make one with read and write access under "
                "Settings in Runpod's console, and export it."
            )
        headers = {"Authorization": f"Bearer {self._key}"}
        return self._client.build_request(method, path, headers=headers, **content)

    def _request(self, method: str, path: str, **content: Any) -> Any:
        try:
            reply = self._send(self._build(method, path, **content))
            if reply.is_success:
                return reply.json() if method != "DELETE" else None
        except (httpx.HTTPError, ValueError) as error:
            raise InfraError(f"Runpod failed: {type(error).__name__}: {error}") from error
        raise self._refusal(reply, creating=method == "POST")

    def _send(self, request: httpx.Request) -> httpx.Response:
        """Rate limits are the account's, so every thread waits for the same one to lift."""
        deadline = time.monotonic() + self._longest_pause
        while self._limited_until < deadline:
            time.sleep(max(0, self._limited_until - time.monotonic()))
            if (reply := self._client.send(request)).status_code != 429:
                return reply
            pause = reply.headers.get("Retry-After", "")
            self._limited_until = time.monotonic() + (max(1, int(pause)) if pause.isdigit() else 10)
        seconds = self._limited_until - time.monotonic()
        raise Refused(f"Runpod's rate limit allows no request for another {seconds:.0f} s.")

    def _refusal(self, reply: httpx.Response, creating: bool) -> AitaiError:
        try:
            problem = reply.json()
            text = " ".join([problem["detail"], *(problem.get("errors") or ())])
        except (ValueError, KeyError, TypeError):
            text = reply.reason_phrase
        status, text = reply.status_code, text.replace(self._key, "[key]")[:500].rstrip(".")
        # To a create, 403 means that the account may not use this one GPU type.
        if status == 401 or (status == 403 and not creating):
            return AitaiError(
                f"Runpod refused RUNPOD_API_KEY: {text}. It must have read and write access."
            )
        if status == 402:
            return AitaiError(f"Runpod wants more credit: {text}. Add some, and use --resume.")
        if status == 422:
            return AitaiError(f"Runpod's API has changed, so update aitai. It says: {text}.")
        if reply.is_client_error and status != 408:
            return Refused(f"Runpod says: {text}.")
        return InfraError(f"Runpod failed with status {status}: {text}.")


def _pod(entry: Mapping[str, Any]) -> Pod:
    direct = entry["ssh"]["direct"]
    return Pod(
        id=entry["id"],
        name=entry["name"],
        status=entry["status"],
        gpu=(entry.get("gpu") or {}).get("id"),
        usd_per_hour=entry["cost"] + DISK_USD_PER_HOUR,
        started=entry["runtime"] is not None,
        stopped=entry["status"] in ("EXITED", "ERROR"),
        ssh=(direct["host"], direct["port"]) if direct else None,
    )
