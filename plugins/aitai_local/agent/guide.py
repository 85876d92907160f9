"""Holds a reply to a pattern with llguidance, the same way in sampling and in training."""

from collections.abc import Iterator, Sequence

import llguidance
import llguidance.hf
import torch
from torch import Tensor

from aitai import AitaiError
from aitai_local.agent.chat import CLOSE, OPEN
from aitai_local.model.models import Model


def vocabulary(model: Model) -> llguidance.LLTokenizer:
    width = model.network.get_output_embeddings().weight.shape[0]
    return llguidance.hf.from_tokenizer(model.tokenizer, width, slices=[])


def _lark(tokenizer: llguidance.LLTokenizer, pattern: str) -> str:
    """Where a call's tags are tokens of their own, as in Qwen, no pattern of text reaches them."""
    for tag in (OPEN, CLOSE):
        tokens = tokenizer.tokenize_str(tag)
        if len(tokens) == 1 and tokenizer.is_special_token(tokens[0]):
            pattern = pattern.replace(tag, f"\0<[{tokens[0]}]>\0")
    lines = [line.split("\0") for line in pattern.replace("/", r"\/").split("\n")]
    return "start: " + " | ".join(
        " ".join(p if i % 2 else f"/{p}/" for i, p in enumerate(parts) if p) for parts in lines
    )


class PatternGuide:
    def __init__(self, tokenizer: llguidance.LLTokenizer, pattern: str) -> None:
        grammar = llguidance.LLMatcher.grammar_from_lark(_lark(tokenizer, pattern))
        self._matcher = llguidance.LLMatcher(tokenizer, grammar, log_level=0)
        self._end = tokenizer.eos_token

    def forced(self) -> list[int]:
        tokens = self._matcher.compute_ff_tokens()
        for token in tokens:
            self.take(token)
        return [*tokens, self._end] if self._matcher.is_stopped() else tokens

    def allowed(self) -> Tensor:
        return (
            torch.frombuffer(bytearray(self._matcher.compute_logit_bias()), dtype=torch.uint8) > 0
        )

    def take(self, token: int) -> None:
        if not self._matcher.consume_token(token):
            raise AitaiError(
                f"Guided mode cannot drive this tokenizer ({self._matcher.get_error():.80})."
                ' Use another model, or set policy.mode = "free".'
            )

    def replay(self, tokens: Sequence[int]) -> Iterator[tuple[int, Tensor]]:
        """The position and the mask of each token that the model chose."""
        position = len(self.forced())
        while position < len(tokens):
            mask = self.allowed()
            if mask.sum() > 1:
                yield position, mask
            self.take(tokens[position])
            position += 1 + len(self.forced())
