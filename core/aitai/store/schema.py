"""The database's format. A change appends a migration; released ones are never edited."""

import json
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any

from aitai.errors import AitaiError


def _to_format_3(config: dict[str, Any], folder: Path) -> None:
    """Drops dead keys, and writes in what a marker file or an absent key used to decide."""
    policy, backend = config["policy"], config["backend"]
    config["tasks"].setdefault("stages", ["sft", "rl"])
    # A run from before these tools goes on without them.
    config["episode"] = {"validations": 0, "scripts": 0, "samples": 0} | config["episode"]
    if backend["name"] == "ssh":
        backend.pop("allow_weak_isolation", None)
    if backend["name"] == "local":
        backend.setdefault("precision", "float32")
    if policy["name"] == "tinker" and "start_from" in policy:
        policy["adapter"] = policy.pop("start_from")
    if policy["name"] == "local":
        start = policy.setdefault("adapter", False)
        places = [*folder.glob("checkpoints/*")] or [Path(start or folder).expanduser()]
        is_warm = start in ("builtin:start", "builtin:trained") or any(
            (each / "warm-start.txt").is_file() for each in places
        )
        distills = is_warm and policy["mode"] == "free" and policy["epochs"] > 1
        policy["loss"] = "self-distillation" if distills else "grpo"
        if start and not is_warm:
            policy["layers"] = 0
        config["policy"] = {"min_p": 0.0, "max_tokens": 0, "precision": "float32"} | policy


# Each is SQL, or a function that edits the stored config, given the run's folder.
MIGRATIONS: list[str | Callable[[dict[str, Any], Path], None]] = [
    """
    CREATE TABLE run (key TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE episodes (
        id TEXT PRIMARY KEY,
        step INTEGER NOT NULL,
        held_out INTEGER NOT NULL,
        status TEXT NOT NULL,
        reward REAL,
        gain REAL NOT NULL,
        has_adapter INTEGER NOT NULL,
        record TEXT NOT NULL
    );
    CREATE INDEX episodes_by_step ON episodes (held_out, step, status, reward, gain);
    CREATE INDEX episodes_with_adapter ON episodes (id) WHERE has_adapter;
    CREATE TABLE drafts (
        id TEXT PRIMARY KEY, step INTEGER NOT NULL, held_out INTEGER NOT NULL, data BLOB NOT NULL
    );
    CREATE TABLE steps (
        step INTEGER PRIMARY KEY,
        checkpoint INTEGER NOT NULL,
        policy_update TEXT,
        time REAL NOT NULL
    );
    CREATE TABLE charges (
        step INTEGER NOT NULL,
        episode TEXT,
        item TEXT NOT NULL,
        quantity REAL NOT NULL,
        usd REAL NOT NULL,
        time REAL NOT NULL
    );
    CREATE TABLE alarms (step INTEGER NOT NULL, kind TEXT NOT NULL, message TEXT NOT NULL);
    """,
    # The reward became a plugin. This is the formula that every earlier run was scored with.
    """
    UPDATE run SET value = json_set(value, '$.reward.name', 'ai-trains-ai') WHERE key = 'config'
    """,
    _to_format_3,
]


def version(database: sqlite3.Connection, folder: Path) -> int:
    found: int = database.execute("PRAGMA user_version").fetchone()[0]
    if found > len(MIGRATIONS):
        raise AitaiError(
            f"{folder} has format {found}, and this aitai reads up to {len(MIGRATIONS)}. "
            "Upgrade aitai to open it."
        )
    return found


def migrate(database: sqlite3.Connection, folder: Path) -> None:
    """Each migration is one transaction, so a crash leaves a whole older format."""
    for number in range(version(database, folder), len(MIGRATIONS)):
        step = MIGRATIONS[number]
        with database:
            database.executescript(f"BEGIN; {step if isinstance(step, str) else ''};")
            if not isinstance(step, str):
                _edit_config(database, step, folder)
            database.execute(f"PRAGMA user_version = {number + 1}")


def _edit_config(database: sqlite3.Connection, edit: Callable[..., None], folder: Path) -> None:
    for (text,) in database.execute("SELECT value FROM run WHERE key = 'config'").fetchall():
        try:
            edit(config := json.loads(text), folder)
        except (ValueError, KeyError, TypeError) as error:
            raise sqlite3.DatabaseError("its config cannot be read") from error
        database.execute("UPDATE run SET value = ? WHERE key = 'config'", [json.dumps(config)])
