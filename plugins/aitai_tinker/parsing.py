"""Hides from the cookbook's parser the parts of a reply that are only text.

That parser looks for tags anywhere, so a `<tool_call>` that the agent mentions while it thinks, or
a `</think>` in a file that it writes, would change what it did. The parser also strips each XML
value and reads it as JSON if it can: `1e-4` would become 0.0001, and code would lose its indent.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tinker_cookbook import renderers

from aitai import Tool

_THINKING = re.compile(r"(\s*<think>)?(.*?)(?=</think>)", re.DOTALL)
_TAG = re.compile(r"</?(?:tool_call|think)>")
_ARGUMENTS = re.compile(
    r"(?P<xml><parameter=[^>\n]+>\n?)(?P<value>.*?)"
    r"(?=\n?</parameter>\s*(?:<parameter=|</function>|</tool_call>))"
    r'|(?<=<tool_call>)\s*\{(?:"(?:[^"\\]|\\.)*+"|[^"<])*+',
    re.DOTALL,
)
"""The value of a parameter in XML, or a whole call in JSON."""
_MARK = re.compile("\ue000[0-9]+\ue001")
"""These characters are for private use, and so mean nothing to a parser."""


class Masked:
    """A reply in which marks stand for the text that a parser could mistake."""

    def __init__(self, reply: str, *, starts_thinking: bool) -> None:
        """`starts_thinking` says that the prompt has already opened the reply's `<think>`."""
        self._hidden: dict[str, str] = {}
        thinking = ""
        if (found := _THINKING.match(reply)) and (starts_thinking or found[1]):
            thinking = (found[1] or "") + _TAG.sub(lambda tag: self._hide(tag[0]), found[2])
            reply = reply[found.end() :]
        self.text = thinking + _ARGUMENTS.sub(self._hide_arguments, reply)

    def _hide(self, text: str) -> str:
        self._hidden[mark := f"\ue000{len(self._hidden)}\ue001"] = text
        return mark

    def _hide_arguments(self, found: re.Match[str]) -> str:
        if found["xml"]:
            return found["xml"] + self._hide(found["value"])
        return _TAG.sub(lambda tag: tag[0].replace("<", r"\u003c"), found[0])

    def restore(self, parsed: renderers.Message, tools: Sequence[Tool]) -> None:
        """Puts the hidden text back into the message that was parsed from `text`."""
        if isinstance(content := parsed["content"], str):
            parsed["content"] = self._reveal(content)
        else:
            for part in content:
                if part["type"] == "text":
                    part["text"] = self._reveal(part["text"])
                elif part["type"] == "thinking":
                    part["thinking"] = self._reveal(part["thinking"])
        for unparsed in parsed.get("unparsed_tool_calls", []):
            unparsed.raw_text = self._reveal(unparsed.raw_text)
        types = {tool.name: tool.types for tool in tools}
        for call in parsed.get("tool_calls", []):
            wanted = types.get(call.function.name, {})
            arguments = self._as_written(json.loads(call.function.arguments), wanted)
            call.function.arguments = json.dumps(arguments)

    def _as_written(self, arguments: Any, types: Mapping[str, Sequence[str]]) -> Any:
        if not isinstance(arguments, dict):
            return arguments
        return arguments | {
            key: _typed(self._hidden[value], types.get(key, ()))
            for key, value in arguments.items()
            if isinstance(value, str) and value in self._hidden
        }

    def _reveal(self, text: str) -> str:
        return _MARK.sub(lambda mark: self._hidden.get(mark[0], mark[0]), text)


def _typed(written: str, types: Sequence[str]) -> Any:
    """XML has no types, so the tool's schema says whether a value is text."""
    try:
        return written if "string" in types else json.loads(written)
    except ValueError:
        return written
