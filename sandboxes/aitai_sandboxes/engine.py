"""A running Podman or Docker, and the sandbox's image in it.

The engine may be in a virtual machine, as on a Mac, so nothing here names a file of this one.
"""

import contextlib
import hashlib
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import attrs
import structlog

from aitai import AitaiError
from aitai_sandboxes.view import closure

log = structlog.get_logger()

ANSWER_SECONDS = 20
BASE = f"docker.io/library/python:{sys.version_info.major}.{sys.version_info.minor}-slim"
CONTAINERFILE = """\
FROM {base}
RUN printf '%s\\n' {pins} >/constraints.txt \\
 && python -m pip install --no-cache-dir --constraint /constraints.txt verifiers \\
 && python -c 'import compileall, os; compileall.compile_dir(os.path.dirname(os.__file__), \
quiet=2)'
"""
"""The base image has no bytecode, and a sandbox cannot save any."""


@attrs.frozen
class Engine:
    command: tuple[str, ...]
    has_cgroups: bool = True
    """Rootless Podman on cgroup v1 has none, and refuses the flags that need them."""

    @property
    def name(self) -> str:
        return Path(self.command[0]).name

    def run(
        self, *arguments: str, text: str = "", seconds: float | None = None
    ) -> subprocess.CompletedProcess[str]:
        command = [*self.command, *arguments]
        try:
            return subprocess.run(
                command, input=text, capture_output=True, text=True, check=False, timeout=seconds
            )
        except subprocess.TimeoutExpired:
            raise AitaiError(f"{self.name} gave no answer in {seconds} s. Restart it.") from None


def running_engine() -> Engine:
    installed = [path for name in ("podman", "docker") if (path := shutil.which(name))]
    if not installed:
        raise AitaiError("Install Podman or Docker.")
    for path in installed:
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            command = [path, "info", "--format={{json .}}"]
            said = subprocess.run(command, capture_output=True, check=True, timeout=ANSWER_SECONDS)
            # Podman's answer has "host". Docker's has "ServerErrors" if its daemon is down.
            match json.loads(said.stdout):
                case {"host": {"cgroupControllers": controllers, "serviceIsRemote": remote}}:
                    # crun, Podman's first choice, refuses a machine with both kinds of cgroup.
                    mixed = Path("/sys/fs/cgroup/unified").exists() and shutil.which("runc")
                    runtime = ["--runtime=runc"] if mixed and not remote else []
                    return Engine((path, *runtime), {"memory", "pids"} <= set(controllers or ()))
                case dict(info) if not info.get("ServerErrors"):
                    return Engine((path,))
    names = " or ".join(Path(path).name for path in installed)
    raise AitaiError(
        f"No answer came from {names}. Start Docker, or run `podman machine start`. "
        "Docker also needs you to be in the group `docker`."
    )


def image(engine: Engine) -> str:
    """The name of an image with this Python's release and verifiers, built if it is missing."""
    pins = sorted(f"{each.name}=={each.version}" for each in closure("verifiers"))
    recipe = CONTAINERFILE.format(base=BASE, pins=shlex.join(pins))
    name = f"localhost/aitai-sandbox:{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    if engine.run("image", "inspect", name, seconds=ANSWER_SECONDS).returncode:
        log.info("building the sandbox's image, once", engine=engine.name, base=BASE)
        built = engine.run("build", "--network=host", f"--tag={name}", "-", text=recipe)
        if built.returncode:
            raise AitaiError(
                f"{engine.name} could not build the sandbox's image. It must be able to download "
                f"{BASE}, and packages from PyPI. It said: {built.stderr.strip()[-1500:]}"
            )
    return name
