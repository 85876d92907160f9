"""What `aitai train` says before, while and after it trains."""

import collections
import shlex
import threading
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Self

import click

from aitai import cli
from aitai_table.doubts import doubts, named
from aitai_table.plan import Plan
from aitai_table.reading.read import Table
from aitai_table.saved import Saved
from aitai_table.scores import Candidate, Result
from aitai_table.split import Split

if TYPE_CHECKING:
    from aitai_table.fit.loop import Step

SHOWN_LABELS = 12
QUIET_SECONDS = 20


def describe(
    table: Table, parts: Split, saved: Saved, plan: Plan, *, is_few: bool = False
) -> Iterator[str]:
    """Among a few examples, a label with only one is no cause for doubt."""
    counts = collections.Counter(row.target for row in table.rows)
    shown = [f"{label[:40]!r} ({n:,})" for label, n in counts.most_common(SHOWN_LABELS)]
    more = ", ..." if len(counts) > SHOWN_LABELS else ""
    size = f"{count(len(table.rows), 'row')}, {count(len(counts), 'target')}"
    yield f"{size}: {', '.join(shown)}{more}"
    if table.skipped:
        yield f"Skipped {skipped(table, 'row')}."
    if pairs := [f"{a[:40]!r} as {b[:40]!r}" for a, b in table.respelled.items()]:
        yield f"Read {', '.join(pairs[:SHOWN_LABELS])}{', ...' * (len(pairs) > SHOWN_LABELS)}."
    if parts.duplicates:
        yield f"Dropped {count(parts.duplicates, 'repeated input')}."
    if parts.tested:
        yield f"Dropped {count(parts.tested, 'input')} that the test rows have too."
    if parts.conflicts:
        yield f"Kept the most common target of {count(parts.conflicts, 'input')} with several."
    start, end = saved.characters, saved.last_characters
    if long := sum(max(map(len, row.cells)) > start + end for row in table.rows):
        kept = f"the first {start:,} and the last {end:,}" if end else f"{start:,}"
        yield f"Cut {count(long, 'input')} to {kept} characters. See --cut."
    if saved.wording.labels:
        yield from (f"warning: {each}" for each in doubts(counts) if not is_few)
        if unknown := sum(row.target not in counts for row in parts.hidden):
            yield f"warning: no training row has the label of {count(unknown, 'test row')}."
        if untested := sorted(counts.keys() - {row.target for row in parts.hidden}):
            yield _untested(untested)
    else:
        yield (
            "The targets count as free text"
            + ", to be written exactly. See --answers" * (not is_few)
            + "."
        )
    yield (
        f"{len(parts.train):,} rows are for training, {len(parts.validation):,} for validation "
        f"and {len(parts.hidden):,} for the test."
    )
    minutes = count(max(round(plan.expected_seconds / 60), 1), "minute")
    advice = " More --minutes would train longer." * (plan.timely_steps < plan.steps)
    yield f"The model is {saved.base}."
    yield f"On this CPU it takes about {minutes}, and sees {plan.rows:,} rows.{advice}"


def _untested(labels: Sequence[str]) -> str:
    return f"No test row has these labels, so they count in no score: {named(labels)}."


def skipped(table: Table, noun: str) -> str:
    reasons = ", ".join(f"{n:,} {reason}" for reason, n in table.skipped.items())
    return f"{count(sum(table.skipped.values()), noun)}: {reasons}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


class Progress:
    """Whole lines on standard error, which may be a file. While it is open, it is never silent."""

    def __init__(self) -> None:
        self._began = self._shown = time.monotonic()
        self.status, self._closed = "Starting.", threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._repeat, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()

    def _repeat(self) -> None:
        while not self._closed.wait(QUIET_SECONDS / 20):
            if time.monotonic() > self._shown + QUIET_SECONDS:
                self.stage(self.status)

    def stage(self, text: str) -> None:
        self.status, self._shown = text, time.monotonic()
        minutes, seconds = divmod(int(self._shown - self._began), 60)
        cli.echo(f"{minutes:3}:{seconds:02}  {text}", err=True)

    def step(self, step: "Step") -> None:
        text = f"step {step.number:,} of {step.steps:,}"
        if step.accuracy is not None:
            self.stage(f"{text}: {step.accuracy:.3f} on validation")
        else:
            self.status = f"{text}: loss {step.loss:.3f}"

    def candidate(self, candidate: Candidate) -> None:
        detail = (candidate.error or "").split("\n")[0][:160]
        if candidate.validation is not None:
            detail = f"{candidate.validation:.3f} on validation"
        self.stage(f"{candidate.name}: {candidate.status}, {detail}")
        self.status = "Training the other jobs."


def show(result: Result) -> None:
    scores = result.scores
    if len(result.candidates) > 1:
        _table(
            ["job", "status", "validation", ""],
            [
                [c.name, c.status, _number(c.validation), "chosen" * (c.name == result.chosen)]
                for c in result.candidates
            ],
        )
    _table(
        [f"on {scores.test.n:,} test rows", "accuracy (95% interval)", "macro-F1"],
        [
            [each.name, f"{each.interval:.3f}", _number(each.macro_f1)]
            for each in (*scores.baselines, scores.test)
        ],
    )
    _table(
        ["most confused: target", "prediction", "rows"],
        [[_short(each.target), _short(each.prediction), each.rows] for each in scores.confusions],
    )
    _table(
        ["worst mistakes: input", "target", "prediction", "confidence"],
        [
            [*map(_short, (each.input, each.target, each.prediction)), _number(each.confidence)]
            for each in scores.mistakes
        ],
    )
    click.echo()
    if scores.untested:
        cli.echo(_untested(scores.untested))
    if scores.calibration_error is not None:
        click.echo(f"The expected calibration error is {scores.calibration_error:.3f}.")
    if result.spent_usd:
        click.echo(f"${result.spent_usd:,.2f} spent.")
    command = shlex.join(["aitai", "predict", str(result.folder), "DATA", "--out", "labelled.csv"])
    cli.echo(f"Use the model: {command}")


def cautions(result: Result) -> Iterator[str]:
    """Reasons to doubt the test score."""
    n = result.scores.test.n
    if result.is_estimate:
        yield (
            f"warning: there is no test. The score is an estimate from {count(n, 'example')} that "
            "training had not yet seen, and on which the model was also chosen."
        )
    if copied := result.copied:
        rest = "" if copied.rest is None else f" On the others the model scores {copied.rest:.3f}."
        some = f"{copied.rows:,} of the {n:,} test rows"
        yield f"warning: the training data repeats or nearly repeats {some}.{rest}"


def _table(header: list[str], rows: list[list[object]]) -> None:
    if rows:
        click.echo()
        cli.print_table(header, rows)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _short(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= 50 else f"{text[:47]}..."
