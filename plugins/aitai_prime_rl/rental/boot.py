"""A pod's first process: it starts sshd, and ends the pod when the orchestrator falls silent.

This file travels in the pod's environment. A cloud restarts a container that exits and goes on
billing, so the pod has to ask the cloud to end it, which the cloud's `switch` script does.
"""

import base64
import os
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

# An SSH session does not inherit the image's environment.
INHERITED = (
    *("PATH", "LD_LIBRARY_PATH", "CUDA_HOME", "UCX_HOME", "TMPDIR"),
    *("HF_ENDPOINT", "HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"),
)


def switch(action: str, log: Path) -> None:
    """Run the cloud's script. If it fails, `log` keeps the cause for the orchestrator to read."""
    script = base64.b64decode(os.environ["AITAI_SWITCH"])
    done = subprocess.run([sys.executable, "-", action], input=script, stderr=subprocess.PIPE)
    sys.stderr.buffer.write(done.stderr)
    log.write_bytes((done.stderr or b"It gave no reason.") if done.returncode else b"")


def start_sshd(folder: Path, heartbeat: Path, switch_log: Path) -> None:
    for name in ("AITAI_HOST_KEY", "AITAI_LOGIN_KEY"):
        (folder / name).touch(0o600)
        (folder / name).write_bytes(base64.b64decode(os.environ[name]))
    session = {name: os.environ[name] for name in INHERITED if name in os.environ}
    session |= {"AITAI_HEARTBEAT": str(heartbeat), "AITAI_SWITCH_LOG": str(switch_log)}
    settings = [
        f"HostKey {folder}/AITAI_HOST_KEY",
        f"AuthorizedKeysFile {folder}/AITAI_LOGIN_KEY",
        "AuthenticationMethods publickey",
        "PermitRootLogin prohibit-password",
        "StrictModes no",
        "PidFile none",
        "SetEnv " + " ".join(f'"{name}={value}"' for name, value in session.items()),
    ]
    (folder / "sshd_config").write_text("\n".join(settings) + "\n")
    # prime-rl's image runs as a user who has sudo.
    as_root = ["sudo", "-n"] if os.getuid() else []
    sshd = shutil.which("sshd") or "/usr/sbin/sshd"
    subprocess.run([*as_root, "mkdir", "-p", "-m", "755", "/run/sshd"], check=True, timeout=60)
    subprocess.Popen([*as_root, sshd, "-D", "-e", "-f", str(folder / "sshd_config")])


def main() -> None:
    silence = float(os.environ["AITAI_SILENCE_SECONDS"])
    deadline = time.time() + float(os.environ["AITAI_BOOT_SECONDS"])
    folder = Path(tempfile.mkdtemp(prefix="aitai-boot-"))
    heartbeat, switch_log = folder / "heartbeat", folder / "switch.log"
    try:
        switch("check", switch_log)
        start_sshd(folder, heartbeat, switch_log)
    except Exception:
        traceback.print_exc()
        deadline = 0
    while True:
        if heartbeat.exists():
            deadline = heartbeat.stat().st_mtime + silence
        if time.time() > deadline:
            switch("end", switch_log)
        time.sleep(min(10, silence / 10))


if __name__ == "__main__":
    main()
