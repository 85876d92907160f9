"""The agent's tools, over a workspace that is held in memory: no path of it reaches a disk."""

import contextlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from aitai.config.run import EpisodeConfig
from aitai.errors import ConfigError, JobError, suggest
from aitai.job.files import check_sizes, clean_path
from aitai.types.policy import Tool, ToolCall
from aitai.types.tools import ExtraTool

READ_CHARACTERS = 4000
TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
TYPES: dict[str, list[type]] = {"string": [str], "integer": [int], "number": [int, float]}
TYPES |= {"boolean": [bool], "array": [list], "object": [dict]}


class InvalidJob(JobError):
    def __init__(self, problems: Iterable[object]) -> None:
        super().__init__("\n".join(map(str, problems)))


def _tool(name: str, description: str, optional: tuple[str, ...] = (), **properties: Any) -> Tool:
    required = [each for each in properties if each not in optional]
    return Tool(
        name, description, {"type": "object", "properties": properties, "required": required}
    )


FILE_TOOLS = (
    _tool("list_files", "List the job's files and their sizes."),
    _tool(
        "read_file", "Read a file, from a character offset.", ("offset",), path=TEXT, offset=NUMBER
    ),
    _tool("write_file", "Create or replace a file.", path=TEXT, content=TEXT),
    _tool("edit_file", "Replace the one occurrence of `old`.", path=TEXT, old=TEXT, new=TEXT),
)
SUBMIT = _tool("submit", "Validate the job. A valid job is trained, and your work ends.")
RESEARCH_TOOLS = (
    _tool("run_experiment", "Validate the job, train it, and give its development score."),
    _tool("read_result", "Show an experiment's curve and sample replies.", experiment=NUMBER),
    _tool("submit", "Send an experiment's model to the hidden test, and end.", experiment=NUMBER),
)


def offered(config: EpisodeConfig, extras: Iterable[ExtraTool]) -> dict[str, Tool]:
    """An episode's tools, by name."""
    budgeted = [
        attrs.evolve(each.tool, description=f"{each.tool.description} Calls allowed: {each.calls}.")
        for each in extras
    ]
    last = RESEARCH_TOOLS if config.experiments > 1 else [SUBMIT]
    if taken := {each.name for each in budgeted} & {each.name for each in (*FILE_TOOLS, *last)}:
        raise ConfigError(f"A plugin offers the tool {min(taken)}, which aitai has. Rename it.")
    return {tool.name: tool for tool in (*FILE_TOOLS, *budgeted, *last)}


def parse_arguments(call: ToolCall, tools: Mapping[str, Tool]) -> dict[str, Any]:
    """The call's arguments, checked against its tool. Those that it does not take are dropped."""
    if not call.name:
        raise JobError("The tool call is malformed. Check its syntax, and close every tag.")
    if call.name not in tools:
        raise JobError(f"There is no tool {call.name[:80]!a}. {suggest(call.name, tools)}")
    try:
        given = _load(call.arguments or "{}")
    except (ValueError, RecursionError) as error:
        if _ends_early(error):
            raise JobError("The call was cut off before its end. Write less in a call.") from error
        raise JobError(f"The arguments are not valid JSON text: {error}.") from error
    schema, types = tools[call.name].parameters, tools[call.name].types
    if isinstance(given, dict | None):
        meant = {
            name: _meant(value, types.get(name, ()))
            for name, value in (given or {}).items()
            if name in types or schema.get("additionalProperties")
        }
        # Models write null for what they mean to leave out.
        arguments = {name: value for name, value in meant.items() if value is not None}
        if all(name in arguments for name in schema.get("required", ())) and all(
            _fits(value, types.get(name, ())) for name, value in arguments.items()
        ):
            return arguments
    wanted = ", ".join(f"{name} ({' or '.join(each) or 'any'})" for name, each in types.items())
    raise JobError(f"{call.name} takes {wanted or 'no arguments'}.")


def _load(text: str) -> Any:
    value = json.loads(text)
    # JSON can spell half a character, which no file can hold.
    json.dumps(value, ensure_ascii=False).encode()
    return value


def _fits(value: object, types: Sequence[str]) -> bool:
    return not types or any(type(value) in TYPES.get(each, ()) for each in types)


def _meant(value: object, types: Sequence[str]) -> object:
    """MCP clients send "120" or 120.0 for 120, and "" for a field that was left empty."""
    if isinstance(value, str) and not _fits(value, types):
        with contextlib.suppress(ValueError, RecursionError):
            value = _load(value or "null")
    if isinstance(value, float) and value.is_integer() and not _fits(value, types):
        return int(value)
    return value


def _ends_early(error: Exception) -> bool:
    return isinstance(error, json.JSONDecodeError) and (
        error.pos == len(error.doc) or error.msg.startswith("Unterminated string")
    )


class Workspace:
    """Each file tool is a method that returns its reply, or raises `JobError`."""

    def __init__(self, public: Mapping[str, str], draft: Mapping[str, str]) -> None:
        self._public = public
        self.files = {**draft, **public}

    def list_files(self) -> str:
        lines = [f"{name} ({len(text)} characters)" for name, text in sorted(self.files.items())]
        return "\n".join(lines) or "There are no files."

    def read_file(self, path: str, offset: int = 0) -> str:
        text, end = self._text(path), max(offset, 0) + READ_CHARACTERS
        more = f"\n[{len(text) - end} more characters: read on from offset {end}]"
        return text[max(offset, 0) : end] + (more if len(text) > end else "")

    def write_file(self, path: str, content: str) -> str:
        name = clean_path(path)
        if name in self._public:
            raise JobError(f"{name} belongs to the task and is read-only. Write another file.")
        for other in self.files:
            if other.startswith(f"{name}/") or name.startswith(f"{other}/"):
                raise JobError(f"{name} clashes with {other}: a file cannot also be a folder.")
        files = self.files | {name: content}
        check_sizes({each: len(text) for each, text in files.items()})
        self.files = files
        return f"Wrote {name}."

    def edit_file(self, path: str, old: str, new: str) -> str:
        text = self._text(path)
        if not old or text.count(old) != 1:
            found = text.count(old) if old else 0
            raise JobError(f"`old` stands {found} times in {path}. Quote text that stands once.")
        return self.write_file(path, text.replace(old, new))

    def take(self, edits: Mapping[str, str | None]) -> list[str]:
        """Apply what the agent did without the tools, and give the error of each refused file."""
        self.files = {k: v for k, v in self.files.items() if k not in edits} | dict(self._public)
        errors = []
        for path, text in edits.items():
            try:
                if text is not None:
                    self.write_file(path, text)
            except JobError as error:
                errors.append(f"Error: {error}")
        return errors

    def _text(self, path: str) -> str:
        name = clean_path(path)
        if name not in self.files:
            raise JobError(f"There is no file {name}. {suggest(name, self.files)}")
        return self.files[name]
