"""The folder in which a command agent works. It may put anything there, so no link is followed."""

import contextlib
import itertools
import json
import math
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from aitai import JobError, TurnRequest
from aitai_mcp.relay import brief

MOST_FILES, MOST_BYTES = 15, 16 * 2**20
"""The files are sent in one turn with the call that needs them, and a turn has 16 calls."""
MOST_FOLDERS = 100
RULES = """\
# Your workspace

The tools come from the MCP server in .mcp.json. You may also write the job with your own tools, as
UTF-8 text files in the folder job/, which already holds the task's files. What you change there is
sent with your next call, and counts towards your tokens as write_file does. If you exit without
calling submit, the job is submitted for you. You have {seconds:g} seconds, apart from the time that
the tools take. The command aitai-python is a Python that can import verifiers.
"""


class Workspace:
    def __init__(self, folder: Path, request: TurnRequest, server: Path, seconds: float) -> None:
        """`server` is the command that reaches the MCP server."""
        self._folder, self._sent = folder, dict(request.task.files)
        files = {f"job/{name}": text for name, text in self._sent.items()}
        files["TASK.md"] = f"# Your task\n\n{brief(request)}\n\n{RULES.format(seconds=seconds)}"
        files[".mcp.json"] = json.dumps({"mcpServers": {"aitai": {"command": str(server)}}})
        (folder / "job").mkdir(parents=True)
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text.encode())

    def changes(self) -> dict[str, str]:
        """The files of the job that have changed since they were last asked for."""
        changed = {}
        for name, folder in self._names():
            if (data := _read(Path(name).name, folder)) is None:
                continue
            if len(data) > MOST_BYTES:
                raise JobError(f"job/{name} is over {MOST_BYTES >> 20} MiB. Make it smaller.")
            try:
                text = data.decode()
            except UnicodeDecodeError:
                raise JobError(f"job/{name} is not UTF-8 text. Move it out of job/.") from None
            if text != self._sent.get(name):
                changed[name] = text
            if len(changed) > MOST_FILES:
                raise JobError(f"Over {MOST_FILES} files in job/ have changed. Use fewer.")
        self._sent |= changed
        return changed

    def _names(self) -> Iterator[tuple[str, int]]:
        job = self._folder / "job"
        with contextlib.suppress(OSError):
            for root, folders, names, descriptor in itertools.islice(os.fwalk(job), MOST_FOLDERS):
                folders[:] = [each for each in folders if not each.startswith((".", "__pycache__"))]
                for name in sorted(each for each in names if not each.startswith(".")):
                    yield str(Path(root, name).relative_to(job)), descriptor

    def reported_usd(self) -> float:
        """What the program says that it spent, in the file `cost_usd`."""
        try:
            usd = float(_read(str(self._folder / "cost_usd"), None) or 0)
        except ValueError:
            return 0.0
        return usd if 0 < usd < math.inf else 0.0


def _read(name: str, folder: int | None) -> bytes | None:
    """None for whatever is not a plain file."""
    try:
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except OSError:
        return None
    try:
        is_plain = stat.S_ISREG(os.fstat(descriptor).st_mode)
        return os.read(descriptor, MOST_BYTES + 1) if is_plain else None
    finally:
        os.close(descriptor)
