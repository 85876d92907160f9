"""What a run was made with. It is recorded at each start, and a resume must agree with it."""

import contextlib
import datetime
import hashlib
import platform
import re
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

import attrs
import psutil
import structlog

from aitai.cores import usable_cores
from aitai.errors import ConfigError
from aitai.seeds import digest, task_secret
from aitai.store.writer import RunWriter
from aitai.tasks.instance import TaskInstance

log = structlog.get_logger()

SAMPLED_BYTES = 2**20


def record_start(store: RunWriter) -> None:
    cpu = platform.processor()
    with contextlib.suppress(OSError):
        cpu = "".join(re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1])
    checkout = Path(__file__).parents[3]
    start = {
        "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "commit": _output("git", "--git-dir", str(checkout / ".git"), "rev-parse", "HEAD") or None,
        "system": platform.platform(),
        "cpu": cpu,
        "cores": usable_cores(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        "gpus": _output("nvidia-smi", "--query-gpu=name", "--format=csv,noheader").splitlines(),
    }
    store.record(starts=[*(store.fact("starts") or ()), start])


def _output(*command: str) -> str:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            command, stderr=subprocess.DEVNULL, text=True, timeout=10
        ).strip()
    return ""


def check_families(store: RunWriter, tasks: Sequence[TaskInstance]) -> None:
    """A family whose tasks changed must say so by its version, which the report then shows."""
    known = store.fact("fingerprints") or {}
    for task in tasks:
        if known.setdefault(f"{task.name} {task.version}", task.fingerprint) != task.fingerprint:
            raise ConfigError(
                f"The family {task.name} makes other tasks than when the run began. Restore its "
                "code and data, or give it a new `version` to go on with the new tasks."
            )
    store.record(fingerprints=known)


def secret(store: RunWriter, family: str, seed: int) -> str:
    """A run keeps the secret of each task that it plays, and so gives no other task away.

    Releases that had one secret for a whole run stored it, and their runs go on with it.
    """
    key = f"secret {seed} {family}"
    if found := store.fact("hidden_seed") or store.fact(key):
        return str(found)
    store.record(**{key: (made := task_secret(store.fact("config")["seed"], family, seed))})
    return made


def check_key(store: RunWriter) -> None:
    if not store.fact("hidden_seed"):
        mark = digest((task_secret(0, "", 0),))[:16]
        if store.fact("key_mark") not in (None, mark):
            log.warning(
                "This is not the hidden key that the run began with. The tasks that it has played "
                "keep their hidden items, and later ones get others than that key would give."
            )
        store.record(key_mark=store.fact("key_mark") or mark)


@attrs.frozen
class Model:
    revision: str | None
    """The commit on huggingface.co, for a model that comes from there."""
    weights: str | None
    """A digest of the ends of its files of weights, once they are on this machine."""


def check_models(store: RunWriter, names: Iterable[str]) -> None:
    known = store.fact("models") or {}
    for name in names:
        before, now = Model(**known.get(name, {"revision": None, "weights": None})), _model(name)
        if before.weights and now.weights and before.weights != now.weights:
            at = f", which are those of revision {before.revision}" if before.revision else ""
            raise ConfigError(
                f"The model {name} here has other weights than the run began with{at}. Resume "
                "where that name gives the same model."
            )
        known[name] = attrs.asdict(before if before.weights or not any(attrs.astuple(now)) else now)
    store.record(models=known)


def _model(name: str) -> Model:
    from huggingface_hub import try_to_load_from_cache

    folder, revision = Path(name), None
    if not folder.is_dir():
        config = None
        with contextlib.suppress(ValueError):
            config = try_to_load_from_cache(name, "config.json")
        if not isinstance(config, str):
            return Model(None, None)
        folder = Path(config).parent
        revision = folder.name
    ends = hashlib.sha256()
    for path in (files := sorted(folder.glob("*.safetensors"))):
        with path.open("rb") as file:
            ends.update(file.read(SAMPLED_BYTES))
            file.seek(max(0, path.stat().st_size - SAMPLED_BYTES))
            ends.update(file.read())
    return Model(revision, ends.hexdigest()[:16] if files else None)
