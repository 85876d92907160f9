"""Keeps a table's text from being read as a chat model's control tokens.

A server tokenizes the whole chat at once, so the text itself must differ from the token. It gets a
space of no width, which the export's chat template can add too.
"""

from collections.abc import Mapping

from aitai_local.model.models import Model


def escapes(model: Model) -> dict[str, str]:
    """What to write for each control token."""
    tokens = (
        each.content for each in model.tokenizer.added_tokens_decoder.values() if each.special
    )
    return {each: f"{each[0]}\u200b{each[1:]}" for each in tokens}


def escaped(text: str, escapes: Mapping[str, str]) -> str:
    for token, spelling in escapes.items():
        text = text.replace(token, spelling)
    return text
