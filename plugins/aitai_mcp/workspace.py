"""The folder in which a command agent works. It may put anything there, so no link is followed."""

import contextlib
import itertools
import json
import math
import os
import stat
from collections.abc import Iterator
from pathlib import Path

import attrs

from aitai import JobError, TurnRequest
from aitai_mcp.options import Options
from aitai_mcp.relay import Edits, brief

MOST_FILES, MOST_BYTES = 200, 64 * 2**20
"""As for any job."""
MOST_FOLDERS = 2000
CALL_MILLISECONDS = 24 * 3600 * 1000
"""aitai limits each job's time, so a client need never give up on a call."""
RULES = """\
# Your workspace

The tools come from the MCP server in .mcp.json. You may also write the job with your own tools, as
UTF-8 text files in the folder job/, which already holds the task's files. What you change or delete
there is sent with your next call, and costs no tokens. What write_file and edit_file change does
not appear there. If you exit without calling submit, the job is submitted for you. You have
{seconds:g} seconds, apart from the time that the tools take, {memory_mb} MB of memory and {disk_mb}
MB of disk. The command aitai-python is a Python that can import verifiers.
"""


class Workspace:
    def __init__(self, folder: Path, request: TurnRequest, server: Path, options: Options) -> None:
        """`server` is the command that reaches the MCP server."""
        self._folder, self._sent = folder, {**request.task.draft, **request.task.files}
        files = {f"job/{name}": text for name, text in self._sent.items()}
        rules = RULES.format_map(attrs.asdict(options))
        files["TASK.md"] = f"# Your task\n\n{brief(request)}\n\n{rules}"
        entry = {"command": str(server), "timeout": CALL_MILLISECONDS}
        files[".mcp.json"] = json.dumps({"mcpServers": {"aitai": entry}})
        (folder / "job").mkdir(parents=True)
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text.encode())

    def edits(self) -> Edits:
        """What has changed in the job since this was last asked."""
        files: dict[str, str] = {}
        size = 0
        for name, folder in self._names():
            if (data := _read(Path(name).name, folder)) is None:
                continue
            if (size := size + len(data)) > MOST_BYTES or len(files) == MOST_FILES:
                raise JobError(
                    f"job/ holds over {MOST_FILES} files or {MOST_BYTES >> 20} MiB. Remove some."
                )
            try:
                files[name] = data.decode()
            except UnicodeDecodeError:
                raise JobError(f"job/{name} is not UTF-8 text. Move it out of job/.") from None
        sent, self._sent = self._sent, files
        return {name: files.get(name) for name in sent | files if files.get(name) != sent.get(name)}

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
