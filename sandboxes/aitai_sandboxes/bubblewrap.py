"""An executor with its own mounts, process ids and network, made by bubblewrap."""

import contextlib
import shutil
import subprocess
from asyncio.subprocess import Process
from collections.abc import AsyncIterator
from pathlib import Path

from aitai import SandboxLimits
from aitai_sandboxes.launch import spawn, unguardable
from aitai_sandboxes.mounts import layout

RESTRICTED = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
APPARMOR = (
    "AppArmor keeps it from making namespaces. Install the package apparmor-profiles, copy "
    "/usr/share/apparmor/extra-profiles/bwrap-userns-restrict to /etc/apparmor.d, and load it "
    "with `sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`."
)


def unavailable() -> str | None:
    missing = None if shutil.which("bwrap") else "Install it: `apt install bubblewrap`."
    return unguardable() or missing or _forbidden()


def _forbidden() -> str | None:
    """Ubuntu 24.04 and later let a program use namespaces only if its AppArmor profile says so."""
    if not (RESTRICTED.exists() and RESTRICTED.read_text().strip() == "1"):
        return None
    trial = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"]
    return APPARMOR if subprocess.run(trial, capture_output=True).returncode else None


class Bubblewrap:
    @contextlib.asynccontextmanager
    async def start(
        self, program: Path, folder: Path, limits: SandboxLimits
    ) -> AsyncIterator[Process]:
        async with layout(program, folder, limits) as inside:
            command = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--die-with-parent"]
            for path, real in inside.mounts.items():
                command += ["--ro-bind", str(real), str(path)]
            command += ["--dev", "/dev", "--remount-ro", "/"]
            async with spawn([*command, "--", *inside.command]) as process:
                yield process
