"""Writes a run folder, so that a crash at any moment leaves it whole.

Files are written first and a database transaction then makes them count. Whatever the database
does not mention is written again when the run resumes.
"""

import asyncio
import contextlib
import datetime
import json
import os
import platform
import secrets
import shutil
import sqlite3
import time
import zlib
from collections.abc import Iterator, Sequence
from importlib.metadata import distributions
from pathlib import Path

import filelock
import tomli_w
from structlog.contextvars import bound_contextvars

from aitai import logs
from aitai.config.run import Config, KeepConfig, to_table
from aitai.errors import ConfigError, Halted, redact
from aitai.store import schema
from aitai.store.folders import EARLIER, UNFINISHED, new_folder
from aitai.store.reader import DATABASE, LOCK, RunReader, T, checksum, converter
from aitai.types.events import Alarm, Episode
from aitai.types.policy import Update

PARTIAL, INPUTS = f"{DATABASE}.partial", "inputs"
AT_THE_START = (DATABASE, LOCK, "config.toml", "log.jsonl", INPUTS, "plugins", "checkpoints")
"""All that a run writes before its first checkpoint counts."""


@contextlib.contextmanager
def open_store(folder: Path, config: Config, *, is_new: bool) -> Iterator["RunWriter"]:
    """Be the one writer of a folder's store."""
    existed = folder.exists()
    if is_new:
        _require_unused(folder)
        folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / LOCK)
    try:
        # A reader takes the lock for an instant, to see whether the run is live.
        lock.acquire(timeout=1)
    except filelock.Timeout:
        raise ConfigError(f"Another aitai is running in {folder}. Stop it first.") from None
    try:
        if is_new:
            _require_unused(folder)
            _create(folder, config)
        with RunWriter(folder) as store:
            try:
                yield store
            except BaseException:
                if is_new and not store.has_begun():
                    # Nothing was done, so leave the name free for a corrected config.
                    _take_back(folder, existed)
                raise
    finally:
        lock.release()


def _take_back(folder: Path, existed: bool) -> None:
    with contextlib.suppress(OSError):
        for path in (folder / name for name in AT_THE_START):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        if not existed:
            folder.rmdir()


def _require_unused(folder: Path) -> None:
    if (folder / DATABASE).exists():
        raise ConfigError(f"{folder} holds a run. Add --resume to go on, or give another --out.")
    ours = LOCK, PARTIAL, UNFINISHED, EARLIER
    if folder.exists() and not (
        folder.is_dir() and all(each.name.startswith(ours) for each in folder.iterdir())
    ):
        raise ConfigError(f"{folder} is not an empty folder. Give another --out.")


def _create(folder: Path, config: Config) -> None:
    packages = dict(sorted((each.name, each.version) for each in distributions() if each.name))
    facts = {
        "id": secrets.token_hex(5),
        "state": "running",
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "config": to_table(config),
        "packages": {"python": platform.python_version(), **packages},
    }
    (folder / PARTIAL).unlink(missing_ok=True)
    with contextlib.closing(sqlite3.connect(folder / PARTIAL)) as database:
        schema.migrate(database, folder)
        with database:
            rows = [(key, json.dumps(value)) for key, value in facts.items()]
            database.executemany("INSERT INTO run VALUES (?, ?)", rows)
    (folder / PARTIAL).rename(folder / DATABASE)


class RunWriter(RunReader):
    ended: str | None = None
    """The state in which `running` left it."""

    def _upgrade(self) -> None:
        schema.migrate(self._db, self.folder)

    def record(self, **facts: object) -> None:
        with self._db:
            rows = [(key, json.dumps(value)) for key, value in facts.items()]
            self._db.executemany("REPLACE INTO run VALUES (?, ?)", rows)

    @contextlib.contextmanager
    def running(self, config: Config) -> Iterator[None]:
        """Keep the config and the log of the work inside this, and how it ends."""
        self.record(state="running", error=None, config=to_table(config))
        state, cause = "finished", None
        try:
            (self.folder / "config.toml").write_text(tomli_w.dumps(to_table(config)), "utf-8")
            with logs.to_file(self.folder / "log.jsonl"), bound_contextvars(run=self.fact("id")):
                yield
        except BaseException as error:
            stopped = "stopped" if isinstance(error, asyncio.CancelledError) else "failed"
            state, cause = error.state if isinstance(error, Halted) else stopped, str(error)
            raise
        finally:
            self.ended = state
            # The disk may be full. The run then shows as crashed, and resumes all the same.
            with contextlib.suppress(sqlite3.Error):
                self.record(state=state, error=redact(cause) if cause else None)

    def save_draft(self, episode: str, step: int, held_out: bool, draft: object) -> None:
        data = zlib.compress(converter.dumps(draft).encode(), 1)
        with self._db:
            self._db.execute(
                "REPLACE INTO drafts VALUES (?, ?, ?, ?)", (episode, step, held_out, data)
            )

    def draft(self, episode: str, kind: type[T]) -> T | None:
        data = self._one("SELECT data FROM drafts WHERE id = ?", episode)
        return self._load(data, kind) if data else None

    def unfinished_evaluations(self) -> dict[int, Path]:
        """The steps with held-out episodes that were begun and never scored, and their weights."""
        rows = self._db.execute(
            """
            SELECT step, checkpoint FROM steps WHERE step IN (
                SELECT step FROM drafts WHERE held_out
                UNION SELECT step FROM episodes WHERE held_out AND reward IS NULL
            ) ORDER BY step
            """
        )
        return {step: self.checkpoint_folder(checkpoint) for step, checkpoint in rows}

    def save_episode(self, episode: Episode) -> None:
        job, reward = episode.job, episode.reward and episode.reward.total
        if job.status != "ok":
            shutil.rmtree(self.episode_folder(episode.id) / "adapter", ignore_errors=True)
        row = (episode.id, episode.step, episode.held_out, job.status, reward, job.gain)
        with self._db:
            self._db.execute(
                "REPLACE INTO episodes VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (*row, job.status == "ok", converter.dumps(episode)),
            )
            if episode.reward:
                self._db.execute("DELETE FROM drafts WHERE id = ? AND held_out", (episode.id,))

    @contextlib.contextmanager
    def new_checkpoint(self, step: int) -> Iterator[Path]:
        """An empty folder to fill. It counts only once `finish_step` names it."""
        partial = self.folder / "checkpoints" / "partial"
        for leftover in (partial, self.checkpoint_folder(step)):
            shutil.rmtree(leftover, ignore_errors=True)
        partial.mkdir(parents=True)
        yield partial
        for path in [*partial.rglob("*"), partial]:
            _flush(path)
        partial.rename(self.checkpoint_folder(step))
        _flush(partial.parent)
        self.record(**{f"checksum {step}": checksum(self.checkpoint_folder(step))})

    def finish_step(self, step: int, update: Update | None, alarms: Sequence[Alarm] = ()) -> None:
        saved = step == 0 or (update and update.applied)
        checkpoint = step if saved else self._one("SELECT max(checkpoint) FROM steps")
        with self._db:
            self._db.execute(
                "INSERT INTO steps VALUES (?, ?, ?, ?)",
                (step, checkpoint, update and converter.dumps(update), time.time()),
            )
            self._db.execute("DELETE FROM drafts WHERE step = ? AND NOT held_out", (step,))
            rows = [(step, alarm.kind, alarm.message) for alarm in alarms]
            self._db.executemany("INSERT INTO alarms VALUES (?, ?, ?)", rows)

    def go_back(self, step: int) -> None:
        """Undo the later steps. A copy of all that they left is set aside, and their cost stays."""
        if step not in (whole := [each for each in self.checkpoints() if self.is_whole(each)]):
            raise ConfigError(f"Step {step} has no whole checkpoint. Choose from {whole}.")
        (aside := new_folder(self.folder / EARLIER)).mkdir(parents=True)
        with contextlib.closing(sqlite3.connect(aside / DATABASE)) as copy:
            self._db.backup(copy)
        with self._db:
            for table in ("steps", "episodes", "drafts", "alarms"):
                self._db.execute(f"DELETE FROM {table} WHERE step > ?", (step,))
        for path in [*self.folder.glob("checkpoints/[0-9]*"), *self.folder.glob("episodes/[0-9]*")]:
            if int(path.name.partition("-")[0]) > step:
                os.renames(path, aside / path.relative_to(self.folder))

    def charge(
        self, step: int, episode: str | None, item: str, quantity: float, usd: float
    ) -> None:
        with self._db:
            row = (step, episode, item, quantity, usd, time.time())
            self._db.execute("INSERT INTO charges VALUES (?, ?, ?, ?, ?, ?)", row)

    def prune(self, keep: KeepConfig, lag: int) -> None:
        """Delete the checkpoints and inner adapters that are neither the best nor the latest.

        A checkpoint is judged by the training episodes sampled from it, `lag` steps later. The
        held-out families are not used for this, and the untrained agent always stays.
        """
        present = sorted(int(each.name) for each in self.folder.glob("checkpoints/[0-9]*"))
        if len(present) > keep.checkpoints + 1:
            query = """
                SELECT avg(reward) FROM steps JOIN episodes ON episodes.step = steps.step + ?
                WHERE checkpoint = ? AND held_out = 0
            """
            best = sorted(present[1:], key=lambda step: self._one(query, lag, step) or 0)
            for step in set(present[1 : -keep.checkpoints]) - set(best[-keep.checkpoints :]):
                shutil.rmtree(self.checkpoint_folder(step))
        rows = self._db.execute("SELECT step, id, gain FROM episodes WHERE has_adapter").fetchall()
        latest, top = sorted(rows, reverse=True), sorted(rows, key=lambda row: (-row[2], row[1]))
        unwanted = [
            (each,) for _, each, _ in set(latest[keep.adapters :]) & set(top[keep.adapters :])
        ]
        for (episode,) in unwanted:
            shutil.rmtree(self.episode_folder(episode) / "adapter", ignore_errors=True)
        with self._db:
            self._db.executemany("UPDATE episodes SET has_adapter = 0 WHERE id = ?", unwanted)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
