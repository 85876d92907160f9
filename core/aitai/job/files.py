"""A job's files: which names and sizes are allowed, and reading and writing the folder."""

import codecs
import os
import re
from collections.abc import Mapping
from pathlib import Path

from aitai.errors import ConfigError, InfraError, JobError

MAX_FILES = 200
MAX_BYTES = 64 * 2**20
MAX_DEPTH = 8
MAX_PATH_BYTES = 200

_FORBIDDEN = re.compile(r"[\x00-\x1f\x7f\\\ud800-\udfff]")


def clean_path(path: str) -> str:
    """The one spelling of a path inside a job."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    shown = ascii(path[:80])
    if path.startswith(("/", "~")) or ".." in parts:
        raise JobError(f"{shown} is outside the workspace. Use a relative path such as job.toml.")
    if not parts or _FORBIDDEN.search(path):
        raise JobError(f"{shown} is not a file name. Use a relative path such as job.toml.")
    if len(parts) > MAX_DEPTH or len(path.encode()) > MAX_PATH_BYTES:
        raise JobError(f"{shown} is over {MAX_PATH_BYTES} bytes or {MAX_DEPTH} levels. Shorten it.")
    return "/".join(parts)


def check_sizes(sizes: Mapping[str, int]) -> None:
    if len(sizes) > MAX_FILES:
        raise JobError(f"A job may have at most {MAX_FILES} files. Merge or remove some.")
    if sum(sizes.values()) > MAX_BYTES:
        raise JobError(
            f"A job's files may hold at most {MAX_BYTES // 2**20} MB in all. Use less data.",
            max(sizes, key=sizes.__getitem__),
        )


def read_folder(folder: Path) -> dict[str, bytes]:
    """Hidden files, `__pycache__` and a macOS folder's icon are no part of a job."""
    sizes = {}
    try:
        for root, folders, names in os.walk(folder):
            folders[:] = [each for each in folders if _counts(each)]
            for path in (Path(root, each) for each in [*folders, *names] if _counts(each)):
                name = clean_path(f"./{path.relative_to(folder).as_posix()}")
                if path.is_symlink() or not (path.is_file() or path.is_dir()):
                    raise JobError("Only plain files may be in a job. Copy the file here.", name)
                if path.is_file():
                    sizes[name] = path.stat().st_size
                    check_sizes(sizes)
        return {name: (folder / name).read_bytes() for name in sorted(sizes)}
    except OSError as error:
        raise ConfigError(f"Cannot read {error.filename}: {error.strerror}.") from error


def _counts(name: str) -> bool:
    return name[0] != "." and name not in ("__pycache__", "Icon\r")


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def write_job(folder: Path, files: Mapping[str, str | bytes]) -> None:
    """Make `folder`, with a job's files in it as a sandbox needs them."""
    folder.mkdir()
    for name, data in encoded(files).items():
        try:
            # Some editors add this mark, and json.loads refuses it.
            write_folder(folder, {clean_path(name): data.removeprefix(codecs.BOM_UTF8)})
        except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
            raise JobError("A file and a folder share this name. Rename one.", name) from error
        except OSError as error:
            raise InfraError(f"The job could not be written to {folder}: {error}.") from error
    # An executor may run it as another user. The parent folder keeps everyone else out.
    for path in [folder, *folder.rglob("*")]:
        path.chmod(0o755 if path.is_dir() else 0o644)


def encoded(files: Mapping[str, str | bytes]) -> dict[str, bytes]:
    return {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
