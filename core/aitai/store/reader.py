"""Reads a run folder: live, crashed, finished, or copied from elsewhere."""

import contextlib
import fcntl
import hashlib
import sqlite3
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import attrs
from cattrs.preconf.json import make_converter

from aitai.config.run import Config, from_table
from aitai.errors import AitaiError, ConfigError
from aitai.store import schema
from aitai.types.events import Alarm, Episode, Summary

T = TypeVar("T")
DATABASE, LOCK = "run.sqlite", "run.lock"
converter = make_converter()


def checksum(folder: Path) -> dict[str, str]:
    """That of each file in the folder."""
    files = (each for each in folder.rglob("*") if each.is_file())
    return {str(each.relative_to(folder)): _sha256(each) for each in files}


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@attrs.frozen
class GroupReward:
    """The mean reward of a training group."""

    step: int
    family: str
    reward: float


class RunReader:
    def __init__(self, folder: Path) -> None:
        if not (folder / DATABASE).is_file():
            raise ConfigError(f"{folder} is not a run: it has no {DATABASE}. Give a run's folder.")
        self.folder = folder
        self._db = sqlite3.connect(folder / DATABASE, timeout=60)
        with contextlib.ExitStack() as closing:
            closing.push(self)
            if not self._one("PRAGMA user_version"):
                raise sqlite3.DatabaseError("it is empty")
            if (verdict := self._one("PRAGMA quick_check(1)")) != "ok":
                raise sqlite3.DatabaseError(verdict.splitlines()[-1])
            self._upgrade()
            closing.pop_all()

    def _upgrade(self) -> None:
        """Reading never changes a folder: an older format is migrated in memory."""
        if schema.version(self._db, self.folder) < len(schema.MIGRATIONS):
            on_disk, self._db = self._db, sqlite3.connect(":memory:")
            on_disk.backup(self._db)
            on_disk.close()
            schema.migrate(self._db, self.folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._db.close()
        # Its subclasses are for other faults, such as a full disk.
        if kind is sqlite3.DatabaseError:
            raise AitaiError(
                f"{self.folder / DATABASE} is damaged ({error}). Restore it from a copy. The "
                "jobs, transcripts and checkpoints beside it do not depend on it."
            ) from error

    def _load(self, text: str | bytes, kind: type[T]) -> T:
        """SQLite has no checksums, so damage inside a long value shows only here."""
        try:
            return converter.loads(zlib.decompress(text) if isinstance(text, bytes) else text, kind)
        except (ValueError, zlib.error) as error:
            raise sqlite3.DatabaseError("a record cannot be read") from error

    def _one(self, query: str, *values: object) -> Any:
        row = self._db.execute(query, values).fetchone()
        return row and row[0]

    def fact(self, key: str) -> Any:
        """What the run recorded under a key, such as id, state, config or packages. Or None."""
        text = self._one("SELECT value FROM run WHERE key = ?", key)
        return self._load(text or "null", cast(type, Any))

    def config(self) -> Config:
        if (table := self.fact("config")) is None:
            raise sqlite3.DatabaseError("it has no config")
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

    def has_begun(self) -> bool:
        tables = ("steps", "episodes", "drafts", "charges")
        return any(self._one(f"SELECT count(*) FROM {each}") for each in tables)

    def steps_done(self) -> int:
        return int(self._one("SELECT max(step) FROM steps") or 0)

    def updates(self) -> int:
        return int(self._one("SELECT count(*) FROM steps WHERE step AND checkpoint = step"))

    def checkpoint(self) -> Path | None:
        """The agent as the last finished step left it."""
        step = self._one("SELECT max(checkpoint) FROM steps")
        return None if step is None else self.checkpoint_folder(step)

    def checkpoints(self) -> dict[int, Path]:
        """Those that are still kept, by step."""
        rows = self._db.execute("SELECT DISTINCT checkpoint FROM steps ORDER BY checkpoint")
        return {step: path for (step,) in rows if (path := self.checkpoint_folder(step)).is_dir()}

    def is_whole(self, step: int) -> bool:
        """Whether a checkpoint is there, with its files as they were saved, if that is known."""
        folder, saved = self.checkpoint_folder(step), self.fact(f"checksum {step}") or {}
        return folder.is_dir() and saved.items() <= checksum(folder).items()

    def first_checkpoint(self) -> Path | None:
        return self.checkpoint_folder(0) if self.checkpoint() and self.is_whole(0) else None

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

    def machine_use(self, episode: str) -> tuple[float, float]:
        """The rented seconds that an episode was charged for, and all of its dollars."""
        query = """
            SELECT total(CASE WHEN item = 'gpu_seconds' THEN quantity END), total(usd)
            FROM charges WHERE episode = ?
        """
        seconds, usd = self._db.execute(query, (episode,)).fetchone()
        return seconds, usd

    def count_episodes(self, *, scored: bool = False) -> int:
        return int(self._one(f"SELECT count({'reward' if scored else '*'}) FROM episodes"))

    def episode(self, episode: str) -> Episode | None:
        record = self._one("SELECT record FROM episodes WHERE id = ?", episode)
        return self._load(record, Episode) if record else None

    def episodes(self) -> Iterator[Episode]:
        # Fetched at once, so that a slow reader never holds up a live run.
        for (record,) in self._db.execute(
            "SELECT record FROM episodes ORDER BY step, id"
        ).fetchall():
            yield self._load(record, Episode)

    def summaries(
        self, *, held_out: bool, first: int = 0, last: int | None = None
    ) -> list[Summary]:
        """One for each step that has episodes, up to the last finished step by default."""
        # To SQLite, a record that holds a NaN is not JSON.
        rows = self._db.execute(
            """
            SELECT step, count(*), count(*) - count(reward), avg(reward),
                avg(CASE WHEN reward IS NOT NULL THEN status != 'invalid' END),
                avg(CASE WHEN reward IS NOT NULL THEN gain END),
                avg(CASE WHEN json_valid(record) THEN json_extract(record, '$.entropy') END),
                CASE WHEN NOT held_out AND json_valid(policy_update)
                    THEN json_extract(policy_update, '$.kl') END
            FROM episodes LEFT JOIN steps USING (step)
            WHERE held_out = ? AND step BETWEEN ? AND ? GROUP BY step ORDER BY step
            """,
            (held_out, first, self.steps_done() if last is None else last),
        )
        names = attrs.fields_dict(Summary)
        return [Summary(**dict(zip(names, row, strict=True))) for row in rows]

    def spreads(self, first: int, last: int) -> dict[str, float]:
        """For each family, the mean range of the rewards in its groups of these steps."""
        query = """
            SELECT family, avg(spread) FROM (
                SELECT json_extract(record, '$.family') AS family,
                    max(reward) - min(reward) AS spread
                FROM episodes WHERE held_out = 0 AND step BETWEEN ? AND ? AND reward IS NOT NULL
                    AND json_valid(record)
                GROUP BY step, json_extract(record, '$.task_seed')
            ) GROUP BY family
        """
        return dict(self._db.execute(query, (first, last)))

    def group_rewards(self, last: int) -> list[GroupReward]:
        query = """
            SELECT step, json_extract(record, '$.family'), avg(reward) FROM episodes
            WHERE held_out = 0 AND step <= ? AND reward IS NOT NULL AND json_valid(record)
            GROUP BY step, json_extract(record, '$.task_seed')
        """
        return [GroupReward(*row) for row in self._db.execute(query, (last,))]

    def alarms(self) -> list[Alarm]:
        rows = self._db.execute("SELECT step, kind, message FROM alarms ORDER BY rowid")
        return [Alarm(step=step, kind=kind, message=message) for step, kind, message in rows]
