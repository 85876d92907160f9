"""What a policy trainer or a backend is told about the run that it serves."""

from pathlib import Path

import attrs

from aitai.money import Ledger
from aitai.sandbox.executor import SandboxExecutor


@attrs.frozen(kw_only=True)
class Context:
    run: str
    """An id of lower-case letters and digits, unique to the run and kept when it resumes."""
    folder: Path
    """A folder for this plugin's own state, kept when the run resumes."""
    seed: int
    models: tuple[str, ...]
    """The base models that jobs may name."""
    sandbox: SandboxExecutor
    ledger: Ledger
