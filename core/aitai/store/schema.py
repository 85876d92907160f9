"""The database's format. A change appends a migration; released ones are never edited."""

import sqlite3
from pathlib import Path

from aitai.errors import AitaiError

MIGRATIONS = [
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
        script = f"BEGIN; {MIGRATIONS[number]}; PRAGMA user_version = {number + 1}; COMMIT;"
        database.executescript(script)
