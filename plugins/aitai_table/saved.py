"""A model's folder: the weights, and in `model.json` all else that is needed to use them."""

import ast
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from aitai import ConfigError
from aitai_table.calibration import Calibration
from aitai_table.reading.columns import Columns
from aitai_table.wording import Wording

FILE, FORMAT = "model.json", 3
ADAPTER, HEAD, SNIPPET = "adapter", "head.safetensors", "predict.py"
RESULT = "result.json"
SOURCES = FILE, SNIPPET, RESULT
"""The first of these that a folder has describes its model."""


@attrs.frozen(kw_only=True)
class Saved:
    base: str
    columns: Columns
    characters: int
    """Those kept of a long input's start."""
    last_characters: int = 0
    wording: Wording
    is_encoder: bool = False
    """The base model is a chat model if not."""
    is_literal: bool = False
    """Whether text that looks like a control token was kept as text. A job does not do that."""
    has_head: bool = False
    """A classifier has a head. Any other model writes its answer."""
    calibration: Calibration = attrs.Factory(Calibration)

    def write(self, folder: Path) -> None:
        text = json.dumps({"format": FORMAT} | attrs.asdict(self), indent=1, ensure_ascii=False)
        (folder / FILE).write_text(text, "utf-8")


@attrs.frozen(kw_only=True)
class Abbreviated(Wording):
    """For a model with no `model.json`, which answers with a word or a number for each label."""

    pattern: str
    starts: Mapping[str, str]

    def read(self, reply: str) -> str:
        said = found[1] if (found := re.match(self.pattern, reply)) else ""
        return self.starts.get(said.lower(), "") if self.starts else said.strip()


def is_model(folder: Path) -> bool:
    return (folder / ADAPTER).is_dir() and any((folder / each).is_file() for each in SOURCES)


def read_saved(folder: Path) -> Saved:
    if not is_model(folder):
        raise ConfigError(
            f"{folder} holds no model. Give the --out of `aitai train`, `teach` or `job run`."
        )
    path = next(filter(Path.is_file, (folder / each for each in SOURCES)))
    try:
        text = path.read_text("utf-8")
        if path.name == SNIPPET:
            return _from_snippet(text)
        return (_from_json if path.name == FILE else _from_result)(json.loads(text))
    except (ValueError, LookupError, TypeError, AttributeError, SyntaxError) as error:
        raise ConfigError(
            f"{path} is damaged ({type(error).__name__}: {error}). Restore it from a copy, or "
            "train the model again."
        ) from error


def _from_json(table: dict[str, Any]) -> Saved:
    if table["format"] > FORMAT:
        raise ConfigError("A newer aitai wrote this model. Upgrade aitai.")
    return Saved(
        base=table["base"],
        columns=Columns(tuple(table["columns"]["inputs"]), table["columns"]["target"]),
        characters=int(table["characters"]),
        last_characters=int(table.get("last_characters", 0)),
        wording=Wording(**table["wording"]),
        is_encoder=table.get("is_encoder", False),
        is_literal=table.get("is_literal", False),
        has_head=table["has_head"],
        calibration=Calibration(**table["calibration"]),
    )


def _from_result(table: dict[str, Any]) -> Saved:
    """That of a job. Its model takes the family's whole prompt, and its whole reply counts."""
    if table["status"] != "ok":
        raise ConfigError(f"The job gave no model: it ended as {table['status']}.")
    tokens, question = table["reply_tokens"], table.get("prompt_start", "")
    wording = Wording(
        question=question, lead_in=table["lead_in"], reply_tokens=tokens, lines=tokens
    )
    return Saved(base=table["model"], columns=Columns(("text",)), characters=10**6, wording=wording)


def _from_snippet(code: str) -> Saved:
    """A model with no `model.json` has these facts in `predict.py`, which is never run."""
    tree = ast.parse(code)
    given = {
        ast.unparse(each.targets[0]): ast.literal_eval(each.value)
        for each in tree.body
        if isinstance(each, ast.Assign) and ast.unparse(each.targets[0]).isupper()
    }
    function = next((ast.unparse(each) for each in tree.body if type(each) is ast.FunctionDef), "")
    [characters] = re.findall(r"text\.strip\(\)\[:(\d+)\]", function)
    [tokens] = re.findall(r"max_new_tokens=(\d+)", function)
    [pattern] = re.findall(r"re\.match\((.*), reply\)", function)
    wording = Abbreviated(
        question=given["QUESTION"],
        lead_in=given["LEAD_IN"],
        reply_tokens=int(tokens),
        labels=tuple(given.get("LABELS", {}).values()),
        pattern=ast.literal_eval(pattern),
        starts=given.get("LABELS", {}),
    )
    return Saved(
        base=given["MODEL"], columns=Columns(("text",)), characters=int(characters), wording=wording
    )
