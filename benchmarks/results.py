"""A folder of results that several processes fill, and that an interrupted one goes on with."""

import json
import shutil
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

Row = dict[str, Any]
RESULT = "result.json"


async def once(folder: Path, measure: Callable[[Path], Awaitable[Row]]) -> None:
    """Store what `measure` finds in `folder`, unless that is done or under way."""
    try:
        with FileLock(f"{folder}.lock", timeout=0):
            if not (folder / RESULT).exists():
                shutil.rmtree(folder, ignore_errors=True)
                text = json.dumps(await measure(folder))
                (folder / RESULT).write_text(text)
                print(text, flush=True)
    except Timeout:
        pass


def read(out: Path) -> list[Row]:
    return [json.loads(path.read_text()) for path in sorted(out.glob(f"*/{RESULT}"))]
