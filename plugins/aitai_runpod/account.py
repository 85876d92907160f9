"""The user's Runpod account, through the SDK. Every call blocks."""

import logging
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from aitai import AitaiError, ConfigError, InfraError
from aitai_prime_rl import Offer, Pod, Refused
from aitai_runpod.options import RunpodOptions

# On import the SDK turns on every library's logging, unless the root logger has a handler.
logging.root.addHandler(_placeholder := logging.NullHandler())
try:
    import runpod
    from runpod.api.graphql import run_graphql_query
finally:
    logging.root.removeHandler(_placeholder)

DISK_GB = 80
DISK_USD_PER_HOUR = DISK_GB * 0.10 / 730
# The image is built on CUDA 12.8, and does not start under an older driver.
CUDA_VERSIONS = ["12.8", "12.9", "13.0"]


class Account:
    name = "Runpod"
    switch = Path(__file__).with_name("switch.py")

    def __init__(self, options: RunpodOptions) -> None:
        self._options = options
        self._key = os.environ.get("RUNPOD_API_KEY", "").strip()

    def _call(self, call: Callable[[], Any]) -> Any:
        if not re.fullmatch(r"[!-~]+", self._key):
            raise ConfigError(
                "RUNPOD_API_KEY does not hold a key. Make one with read and write access under "
                "Settings in Runpod's console, and export it."
            )
        # The calls that create and end a pod take no key of their own.
        runpod.api_key = self._key
        try:
            return call()
        except Exception as error:
            text = str(error).replace(self._key, "[key]")[:500]
            answered = isinstance(error, runpod.error.RunPodError)
        if answered and re.search(r"unauthori[sz]ed|not authori[sz]ed|permission", text, re.I):
            raise AitaiError(
                f"Runpod refused RUNPOD_API_KEY: {text} It must have read and write access."
            )
        if answered and re.search(r"balance|funds|credit|spend(ing)? limit", text, re.I):
            raise AitaiError(f"Runpod wants more credit: {text} Add some, and use --resume.")
        raise Refused(f"Runpod says: {text}") if answered else InfraError(f"Runpod failed: {text}")

    def pods(self) -> list[Pod]:
        return list(self._call(lambda: filter(None, [_pod(each) for each in runpod.get_pods()])))

    def gpu_types(self) -> list[str]:
        return list(self._call(lambda: [each["id"] for each in runpod.get_gpus()]))

    def balance(self) -> float:
        query = "query { myself { clientBalance } }"
        return float(
            self._call(lambda: float(run_graphql_query(query)["data"]["myself"]["clientBalance"]))
        )

    def offer(self, gpu: str) -> Offer:
        options = self._options

        def ask() -> Offer:
            found = runpod.get_gpu(gpu, options.gpu_count)
            price = found[f"{options.cloud}Cloud"] and found[f"{options.cloud}Price"]
            return Offer(
                price * options.gpu_count + DISK_USD_PER_HOUR if price else None,
                in_stock=bool((found["lowestPrice"] or {}).get("uninterruptablePrice")),
            )

        offer: Offer = self._call(ask)
        return offer

    def create(self, name: str, gpu: str, command: str, env: Mapping[str, str]) -> str:
        """`command` and `env` go into the query as they are: no double quotes, no newlines."""
        options = self._options
        pod: str = self._call(
            lambda: runpod.create_pod(
                name,
                options.image,
                gpu,
                cloud_type=options.cloud.upper(),
                gpu_count=options.gpu_count,
                container_disk_in_gb=DISK_GB,
                min_vcpu_count=4,
                min_memory_in_gb=24,
                allowed_cuda_versions=CUDA_VERSIONS,
                start_ssh=False,
                ports="22/tcp",
                docker_args=command,
                env=dict(env),
            )["id"]
        )
        return pod

    def terminate(self, pod: str) -> None:
        self._call(lambda: runpod.terminate_pod(pod))


def _pod(entry: Mapping[str, Any]) -> Pod | None:
    if entry["desiredStatus"] == "TERMINATED":
        return None
    ports = (entry["runtime"] or {}).get("ports") or []
    ssh = [(p["ip"], p["publicPort"]) for p in ports if p["isIpPublic"] and p["privatePort"] == 22]
    return Pod(
        id=entry["id"],
        name=entry["name"] or "",
        status=entry["desiredStatus"],
        gpu=(entry["machine"] or {}).get("gpuDisplayName"),
        usd_per_hour=(entry["costPerHr"] or 0) + DISK_USD_PER_HOUR,
        started=bool(entry["runtime"]),
        stopped=entry["desiredStatus"] in ("EXITED", "DEAD"),
        ssh=ssh[0] if ssh else None,
    )
