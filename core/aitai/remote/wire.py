"""A request folder and a result folder. Each is one JSON file, with any adapter beside it."""

import base64
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

import attrs
import cattrs.preconf.json

from aitai.errors import AitaiError, ConfigError, InfraError, JobError, Problem, redact
from aitai.types.backend import GenerateRequest, Trained, TrainRequest

FORMAT = 1
ADAPTER = Path("adapter")


@attrs.frozen(kw_only=True)
class Request:
    """With nothing to train or generate, the worker only shows that it can start."""

    settings: Mapping[str, Any]
    """Config keys that choose the worker's own backend and sandbox."""
    run: str
    seed: int
    models: tuple[str, ...]
    train: TrainRequest | None = None
    generate: GenerateRequest | None = None
    """Its adapter is in the request's folder, unless this request trains one."""
    linger_seconds: float = 0
    """How long the worker then waits for a further request: see `place`."""


@attrs.frozen(kw_only=True)
class Result:
    trained: Trained | None = None
    replies: tuple[str, ...] = ()
    blame: Literal["job", "config", "machine"] | None = None
    problem: Problem | None = None

    @classmethod
    def of(cls, error: Exception) -> "Result":
        if isinstance(error, JobError):
            return cls(blame="job", problem=error.problem, trained=error.trained)
        text = str(error) if isinstance(error, AitaiError) else f"The worker failed: {error!r}"
        is_lasting = isinstance(error, AitaiError) and not isinstance(error, InfraError)
        problem = Problem(None, None, redact(text))
        return cls(blame="config" if is_lasting else "machine", problem=problem)

    def raise_fault(self) -> None:
        if not (problem := self.problem):
            return
        if self.blame == "job":
            error = JobError(problem.message, problem.file, problem.line)
            error.trained = self.trained
            raise error
        raise (ConfigError if self.blame == "config" else InfraError)(problem.message)


T = TypeVar("T", Request, Result)


def place(folder: Path, number: int) -> Path:
    """The first request or result is the folder itself, and later ones are numbered within it."""
    return folder / str(number) if number else folder


def path(folder: Path, kind: type[T]) -> Path:
    return folder / f"{kind.__name__.lower()}.json"


def write(folder: Path, value: T) -> None:
    """The file appears whole, and says that the rest of the folder is ready."""
    folder.mkdir(parents=True, exist_ok=True)
    text = json.dumps({"format": FORMAT, **_converter.unstructure(value)})
    (partial := folder / "partial.json").write_text(text, "utf-8")
    partial.replace(path(folder, type(value)))


def read(folder: Path, kind: type[T]) -> T:
    file = path(folder, kind)
    try:
        table = json.loads(file.read_bytes())
        if (found := table.pop("format")) != FORMAT:
            raise ConfigError(
                f"{file} has format {found}, and this aitai reads {FORMAT}. Install the same "
                "version of aitai on both machines."
            )
        return _converter.structure(table, kind)
    except (OSError, ValueError, KeyError, TypeError, AttributeError, ExceptionGroup) as error:
        cause = (
            "; ".join(cattrs.transform_error(error)) if isinstance(error, ExceptionGroup) else error
        )
        raise InfraError(f"{file} cannot be read: {cause}") from error


_converter = cattrs.preconf.json.make_converter()
# Its own choice, base85, is written in Python and takes seconds for a large job.
_converter.register_unstructure_hook(bytes, lambda data: base64.b64encode(data).decode())
_converter.register_structure_hook(bytes, lambda text, _: base64.b64decode(text))
