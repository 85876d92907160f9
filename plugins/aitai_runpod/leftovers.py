"""Finds the pods that a dead run left billing."""

import os

from aitai import AitaiError
from aitai_runpod.options import RunpodOptions


def notice() -> str | None:
    """It never fails, since the command that the user gave may have nothing to do with Runpod."""
    if not os.environ.get("RUNPOD_API_KEY"):
        return None
    from aitai_runpod.account import Account

    try:
        pods = Account(RunpodOptions(), patient=False).pods()
    except AitaiError:
        return None
    if not (left := [pod for pod in pods if pod.run and pod.is_abandoned]):
        return None
    return (
        f"Runpod is still billing ${sum(pod.usd_per_hour for pod in left):.2f} an hour for pods "
        f"that no run is using: {', '.join(pod.name for pod in left)}. "
        "End them with `aitai pods reap`."
    )
