"""Every random choice in a run derives from its seed, and hidden items also from a secret."""

import hashlib
import os
import secrets

import platformdirs
from filelock import FileLock

from aitai.errors import ConfigError


def derive_seed(*parts: object) -> int:
    """A 31-bit seed that depends on all the parts."""
    return int(digest(parts)[:8], 16) >> 1


def task_secret(run_seed: int, family: str, task_seed: int) -> str:
    """The secret behind one task's hidden items. It says nothing of any other task's.

    It comes from a key that this user keeps, so the same command gives the same scores twice,
    and job code, which can see neither, cannot make the items again.
    """
    return digest((os.environ.get("AITAI_HIDDEN_SEED") or _user_key(), run_seed, family, task_seed))


def _user_key() -> str:
    path = platformdirs.user_state_path("aitai") / "hidden-seed"
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with FileLock(f"{path}.lock"):
            if not path.exists() or not path.stat().st_size:
                path.write_text(secrets.token_hex(16))
            return path.read_text()
    except OSError as error:
        raise ConfigError(
            f"Cannot keep the hidden items' key in {path}: {error.strerror}. "
            "Set AITAI_HIDDEN_SEED to any private text instead."
        ) from error


def digest(parts: tuple[object, ...]) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
