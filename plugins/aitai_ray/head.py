"""A private Ray cluster on this machine, which ends when its owner does, even on `kill -9`."""

import contextlib
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from aitai import InfraError

PROGRAM = """
import os, ray, sys
reply = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
cpus = int(sys.argv[1]) or None
cluster = ray.init("local", num_cpus=cpus, include_dashboard=False, object_store_memory=2**30)
print(cluster.address_info["gcs_address"], file=reply, flush=True)
sys.stdin.read()
ray.shutdown()
"""


def make_private() -> None:
    """Ray reads these as it is imported: loopback only, a token of our own, no telemetry."""
    os.environ |= {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))


@contextlib.contextmanager
def private_cluster(cpus: int = 0) -> Iterator[str]:
    """Gives the address. Its processes have a home folder of their own."""
    with tempfile.TemporaryDirectory(prefix="aitai-") as home, Path(home, "log").open("w+") as log:
        # Unless it finds this file, Ray asks cloud metadata servers where it is, telemetry or not.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        with subprocess.Popen(
            [sys.executable, "-c", PROGRAM, str(cpus)],
            env=os.environ | {"HOME": home, "RAY_TMPDIR": home},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            start_new_session=True,
        ) as head:
            assert head.stdout
            if not (address := head.stdout.readline().strip()):
                log.seek(0)
                raise InfraError(f"Ray did not start: {log.read()[-500:].strip()}")
            yield address
