"""A trained model, ready to answer."""

import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import attrs

from aitai import ConfigError
from aitai_table.base_model import require_tokenizer
from aitai_table.saved import Saved, read_saved

if TYPE_CHECKING:
    from aitai_table.fit.classifier import Classifier
    from aitai_table.fit.writer import Writer

BATCH_ROWS = 256


class Prediction(NamedTuple):
    prediction: str
    confidence: float | None
    """The chance that the prediction is right. An empty input has no prediction, and None here."""


@attrs.frozen
class TableModel:
    """What `load_model` gives. Only `predict` is public."""

    saved: Saved
    learner: "Classifier | Writer"

    def predict(self, rows: Iterable[str | Sequence[str]]) -> Iterator[Prediction]:
        """The prediction for each row. Rows are read a batch at a time, so they can be a stream.

        A row is a text, or a text for each input column that the model was trained with.
        """
        if isinstance(rows, str):
            raise ConfigError("predict takes a list of texts. Put the one text in a list.")
        return self.answer(map(self._text, rows))

    def answer(self, texts: Iterable[str]) -> Iterator[Prediction]:
        """For texts that are already cut and joined."""
        texts, saved = iter(texts), self.saved
        while batch := list(itertools.islice(texts, BATCH_ROWS)):
            asked = list(dict.fromkeys(filter(None, batch)))
            found = {"": Prediction("", None)}
            replies = self.learner.predict(asked) if asked else []
            for text, (said, probability) in zip(asked, replies, strict=True):
                target = said if saved.has_head else saved.wording.read(said)
                found[text] = Prediction(target, saved.calibration(probability))
            yield from (found[text] for text in batch)

    def _text(self, row: str | Sequence[str]) -> str:
        cells, columns = [row] if isinstance(row, str) else row, self.saved.columns
        if not isinstance(cells, list | tuple) or not all(isinstance(c, str) for c in cells):
            raise ConfigError(f"A row must be a text or a list of texts, not {row!r:.80}.")
        if len(cells) != len(columns.inputs):
            raise ConfigError(
                f"The model reads {len(columns.inputs)} input(s), {', '.join(columns.inputs)}, "
                f"and a row has {len(cells)}. Give one for each, in that order."
            )
        return columns.text(cells, self.saved.characters, self.saved.last_characters)


def load_model(folder: str | os.PathLike[str], device: str = "auto") -> TableModel:
    """The model that `aitai train` left in `folder`. `device` is "auto", "cpu" or "cuda"."""
    return open_model(read_saved(Path(folder)), Path(folder), device)


def open_model(
    saved: Saved, start: Path | int, device: str, precision: Literal["auto", "float32"] = "float32"
) -> TableModel:
    """`start` is the folder of the weights, or the seed of a model that is still to be trained.

    `precision` is for training on free text. It never applies to the answers.
    """
    require_tokenizer(saved.base)
    from aitai_local.model import models
    from aitai_table.fit.classifier import Classifier
    from aitai_table.fit.encoders import load_encoder
    from aitai_table.fit.writer import Writer

    load = load_encoder if saved.is_encoder else models.load
    if isinstance(start, int) and not (saved.is_encoder or saved.wording.labels):
        load = functools.partial(models.borrow, arithmetic=precision)
    base, wording = load(saved.base, device), saved.wording
    if isinstance(start, int):
        has_head = bool(wording.labels) and Classifier.suits(base)
        saved = attrs.evolve(saved, has_head=has_head)
    if saved.has_head:
        return TableModel(saved, Classifier(base, wording.labels, start, saved.is_literal))
    form = wording.question, wording.lead_in, wording.reply_tokens
    return TableModel(saved, Writer(base, *form, start, saved.is_literal))
