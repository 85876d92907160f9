"""Scores a model beside its baselines, on the same held-out rows."""

import collections
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal

import attrs

from aitai import Interval, bootstrap
from aitai_table.calibration import calibration_error
from aitai_table.model import Prediction
from aitai_table.reading.read import Row
from aitai_table.wording import Wording

COMMON, UNTRAINED = "most common target", "untrained model"
PROMPTED, BUILT_IN_TRAINING = "untrained, with the examples", "built-in training"
SHOWN = 5


@attrs.frozen(kw_only=True)
class Candidate:
    name: str
    author: Literal["built-in", "agent"]
    status: str
    validation: float | None
    seconds: float | None
    error: str | None = None


@attrs.frozen(kw_only=True)
class Score:
    """A mean score, with a 95% interval: Wilson's, unless rows get partial scores."""

    name: str
    score: float
    low: float
    high: float
    n: int
    macro_f1: float | None
    beaten: bool | None = None
    """For a baseline: whether the model is right more often than luck explains."""

    @property
    def interval(self) -> Interval:
        return Interval(self.score, self.low, self.high, self.n)


@attrs.frozen
class Confusion:
    target: str
    prediction: str
    rows: int


@attrs.frozen
class Mistake:
    input: str
    target: str
    prediction: str
    confidence: float | None


@attrs.frozen(kw_only=True)
class Scores:
    test: Score
    baselines: tuple[Score, ...]
    untested: tuple[str, ...]
    """The labels that no test row has. No score says anything about them."""
    calibration_error: float | None
    confusions: tuple[Confusion, ...]
    mistakes: tuple[Mistake, ...]
    """Those that the model was surest of."""

    @property
    def verdict(self) -> str:
        advice = "More rows, more --minutes or a larger --model may help."
        best = max(self.baselines, key=lambda each: each.score)
        if not next(each for each in self.baselines if each.name == COMMON).beaten:
            return f"warning: the model is not clearly better than the {COMMON}. {advice}"
        if best.score > self.test.score:
            scores = f"{best.score:.3f} against {self.test.score:.3f}"
            return f"warning: the baseline '{best.name}' beats the model, {scores}. {advice}"
        if close := [f"'{each.name}'" for each in self.baselines if each.beaten is False]:
            return (
                f"No baseline beats the model, but {self.test.n:,} rows cannot tell it from "
                f"{' or '.join(close)}."
            )
        return "The model clearly beats every baseline."


@attrs.frozen
class Copied:
    """The test rows that the chosen model's training data repeats, or nearly."""

    rows: int
    rest: float | None
    """The score on the other rows."""


@attrs.frozen(kw_only=True)
class Result:
    model: str
    agent: str | None
    candidates: tuple[Candidate, ...]
    chosen: str
    rows_seen: int | None
    """The different rows that the built-in training in this process learned from."""
    scores: Scores
    is_estimate: bool = False
    """The validation rows stood in for a test."""
    copied: Copied | None = None
    spent_usd: float
    folder: Path

    def to_json(self) -> dict[str, object]:
        table = attrs.asdict(self)
        del table["scores"], table["folder"]
        return table | attrs.asdict(self.scores)


def exact_marks(rows: Sequence[Row], said: Sequence[str]) -> list[float]:
    return [float(each == row.target) for row, each in zip(rows, said, strict=True)]


def score(
    rows: Sequence[Row],
    wording: Wording,
    predictions: Sequence[Prediction],
    baselines: Mapping[str, Sequence[str]],
    mark: Callable[[Sequence[Row], Sequence[str]], list[float]] = exact_marks,
) -> Scores:
    """`mark` scores an answer to each row."""

    def summary(name: str, said: Sequence[str], beaten: bool | None = None) -> Score:
        from scipy.stats import binomtest

        n, wins = len(rows), sum(marks := mark(rows, said))
        if set(marks) <= {0, 1}:
            low, high = map(float, binomtest(int(wins), n).proportion_ci(method="wilson"))
        else:
            interval = bootstrap(marks, (0, 1))
            low, high = interval.low or 0, 1 if interval.high is None else interval.high
        f1 = macro_f1([row.target for row in rows], said) if wording.labels else None
        return Score(name=name, score=wins / n, low=low, high=high, n=n, macro_f1=f1, beaten=beaten)

    def is_itself(name: str) -> bool:
        return name == BUILT_IN_TRAINING and baselines[name] == ours

    ours = [each.prediction for each in predictions]
    marks = mark(rows, ours)
    right = [each == 1 for each in marks]
    wrong = [
        Mistake(row.input, row.target, *said)
        for row, said, won in zip(rows, predictions, right, strict=True)
        if not won
    ]
    pairs = collections.Counter((each.target, each.prediction) for each in wrong if wording.labels)
    confidences = [each.confidence for each in predictions if each.confidence is not None]
    return Scores(
        test=summary("this model", ours),
        baselines=tuple(
            summary(name, said, None if is_itself(name) else beats(marks, mark(rows, said)))
            for name, said in baselines.items()
        ),
        untested=tuple(sorted(set(wording.labels) - {row.target for row in rows})),
        calibration_error=calibration_error(confidences, right) if confidences else None,
        confusions=tuple(Confusion(*pair, n) for pair, n in pairs.most_common(SHOWN)),
        mistakes=tuple(sorted(wrong, key=lambda each: -(each.confidence or 0))[:SHOWN]),
    )


def macro_f1(targets: Sequence[str], said: Sequence[str]) -> float:
    """Over the labels that some row has."""
    hits = collections.Counter(a for a, b in zip(targets, said, strict=True) if a == b)
    uses = collections.Counter([*targets, *said])
    return statistics.fmean(2 * hits[label] / uses[label] for label in set(targets))


def beats(new: Sequence[float], old: Sequence[float]) -> bool:
    """Whether `new` is right on more rows than luck explains, by the exact sign test."""
    from scipy.stats import binomtest

    wins = [a > b for a, b in zip(new, old, strict=True) if a != b]
    return bool(wins and binomtest(sum(wins), len(wins), alternative="greater").pvalue < 0.025)
