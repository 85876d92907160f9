"""The folder that a training writes to. One that was stopped is taken up again."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from aitai import cli
from aitai.store.folders import UNFINISHED
from aitai_table.saved import ADAPTER, FILE, HEAD, SNIPPET, Saved, is_model
from aitai_table.snippet import snippet

CHECKPOINT, CANDIDATES = "checkpoint.pt", "candidates"


def default_folder(parent: Path, fingerprint: str) -> Path:
    """That of the same training if it was stopped, or else a new one."""
    marks = sorted(parent.glob(f"*/{UNFINISHED}"))
    same = [each.parent for each in marks if each.read_bytes() == fingerprint.encode()]
    return same[-1] if same else cli.new_folder(parent)


@contextlib.contextmanager
def claimed(folder: Path, fingerprint: str) -> Iterator[None]:
    """It stays marked as unfinished unless the work succeeds. Other work's remains move aside."""
    with contextlib.ExitStack() as stack:
        if not folder.exists():
            stack.callback(_remove_if_empty, folder)
        stack.enter_context(cli.results_folder(folder, fingerprint, redone=CANDIDATES))
        try:
            yield
        except BaseException as error:
            if is_model(folder):
                error.add_note(f"{folder} holds the best model so far. The same command goes on.")
            raise
        (folder / CHECKPOINT).unlink(missing_ok=True)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def keep(folder: Path, saved: Saved, save: Callable[[Path], object]) -> None:
    """Make this the folder's model. `save` writes its weights. Each file is replaced whole."""
    with tempfile.TemporaryDirectory(prefix=".aitai-", dir=folder) as scratch:
        save(new := Path(scratch))
        saved.write(new)
        (new / SNIPPET).write_text(snippet(saved), "utf-8")
        (folder / ADAPTER).mkdir(exist_ok=True)
        for each in [*new.glob(f"{ADAPTER}/*"), *new.glob(HEAD), new / FILE, new / SNIPPET]:
            each.replace(folder / each.relative_to(new))
    if not saved.has_head:
        (folder / HEAD).unlink(missing_ok=True)
