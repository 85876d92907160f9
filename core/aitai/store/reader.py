"""Reads a run folder: live, crashed, finished, or copied from elsewhere."""

import fcntl
import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from cattrs.preconf.json import make_converter

from aitai.config.run import Config, from_table
from aitai.errors import AitaiError, ConfigError
from aitai.store import schema
from aitai.types.events import Alarm, Episode, Summary

DATABASE, LOCK = "run.sqlite", "run.lock"
converter = make_converter()


class RunReader:
    def __init__(self, folder: Path) -> None:
        if not (folder / DATABASE).is_file():
            raise ConfigError(f"{folder} is not a run: it has no {DATABASE}. Give a run's folder.")
        self.folder = folder
        self._db = sqlite3.connect(folder / DATABASE, timeout=60)
        try:
            self._upgrade()
        except BaseException as error:
            self._db.close()
            if isinstance(error, sqlite3.DatabaseError):
                raise AitaiError(
                    f"Cannot read {folder / DATABASE}: {error}. Restore it from a copy."
                ) from error
            raise

    def _upgrade(self) -> None:
        """Reading never changes a folder: an older format is migrated in memory."""
        if schema.version(self._db, self.folder) < len(schema.MIGRATIONS):
            on_disk, self._db = self._db, sqlite3.connect(":memory:")
            on_disk.backup(self._db)
            on_disk.close()
            schema.migrate(self._db, self.folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def _one(self, query: str, *values: object) -> Any:
        row = self._db.execute(query, values).fetchone()
        return row and row[0]

    def fact(self, key: str) -> Any:
        """One of: id, state, error, config, packages, hidden_seed, sandbox, created."""
        return json.loads(self._one("SELECT value FROM run WHERE key = ?", key) or "null")

    def config(self) -> Config:
        if (table := self.fact("config")) is None:
            raise AitaiError(f"{self.folder / DATABASE} is empty. Restore it from a copy.")
        return from_table(table, {})

    def state(self) -> str:
        state = str(self.fact("state"))
        return "crashed" if state == "running" and not self._locked() else state

    def _locked(self) -> bool:
        try:
            with (self.folder / LOCK).open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def steps_done(self) -> int:
        return int(self._one("SELECT max(step) FROM steps") or 0)

    def updates(self) -> int:
        return int(self._one("SELECT count(*) FROM steps WHERE step AND checkpoint = step"))

    def checkpoint(self) -> Path | None:
        """The agent as the last finished step left it."""
        step = self._one("SELECT max(checkpoint) FROM steps")
        return None if step is None else self.checkpoint_folder(step)

    def checkpoints(self) -> dict[int, Path]:
        """Those that are whole and still kept, by step."""
        rows = self._db.execute("SELECT DISTINCT checkpoint FROM steps ORDER BY checkpoint")
        return {step: path for (step,) in rows if (path := self.checkpoint_folder(step)).is_dir()}

    def checkpoint_folder(self, step: int) -> Path:
        return self.folder / "checkpoints" / f"{step:04}"

    def episode_folder(self, episode: str) -> Path:
        return self.folder / "episodes" / episode

    def spent_usd(self) -> float:
        return float(self._one("SELECT total(usd) FROM charges"))

    def spending(self) -> dict[str, float]:
        return dict(self._db.execute("SELECT item, total(usd) FROM charges GROUP BY item"))

    def spending_by_step(self) -> dict[int, float]:
        query = "SELECT step, total(usd) FROM charges GROUP BY step ORDER BY step"
        return dict(self._db.execute(query))

    def count_episodes(self) -> int:
        return int(self._one("SELECT count(*) FROM episodes"))

    def episode(self, episode: str) -> Episode | None:
        record = self._one("SELECT record FROM episodes WHERE id = ?", episode)
        return converter.loads(record, Episode) if record else None

    def episodes(self) -> Iterator[Episode]:
        # Fetched at once, so that a slow reader never holds up a live run.
        for (record,) in self._db.execute(
            "SELECT record FROM episodes ORDER BY step, id"
        ).fetchall():
            yield converter.loads(record, Episode)

    def summaries(
        self, *, held_out: bool, first: int = 0, last: int | None = None
    ) -> list[Summary]:
        """One for each step that has episodes, up to the last finished step by default."""
        rows = self._db.execute(
            """
            SELECT step, count(*), count(*) - count(reward), avg(reward),
                avg(CASE WHEN reward IS NOT NULL THEN status != 'invalid' END),
                avg(CASE WHEN reward IS NOT NULL THEN gain END)
            FROM episodes WHERE held_out = ? AND step BETWEEN ? AND ? GROUP BY step ORDER BY step
            """,
            (held_out, first, self.steps_done() if last is None else last),
        )
        return [
            Summary(step=step, episodes=n, infra_failed=lost, reward=r, valid_rate=valid, gain=gain)
            for step, n, lost, r, valid, gain in rows
        ]

    def alarms(self) -> list[Alarm]:
        rows = self._db.execute("SELECT step, kind, message FROM alarms ORDER BY rowid")
        return [Alarm(step=step, kind=kind, message=message) for step, kind, message in rows]
