"""How long to train, with an estimate of the time that needs no PyTorch."""

import math
import os
import statistics

import attrs

from aitai import Limits
from aitai.cores import usable_cores
from aitai_table import base_model
from aitai_table.base_model import MODEL, SIZES, is_encoder
from aitai_table.split import Split
from aitai_table.wording import Wording

BATCH_SIZE = 16
FEWEST_STEPS, FEWEST_EPOCHS, MOST_EPOCHS = 30, 2, 8
CORE_FLOPS, USEFUL_CORES = 50e9, 8
START_SECONDS, JOB_SECONDS = 15, 900
TEMPLATE_TOKENS = 16
"""What the chat template adds to a row, with its share of the start that a batch has in common."""


@attrs.frozen
class Work:
    """What a token costs, as a share of one pass through the whole model."""

    frozen: float
    """The first time that its row is trained on."""
    trained: float
    """Each time."""
    tested: float
    """For the untrained model and the trained one together."""


ENCODING, CLASSIFYING, WRITING = Work(1, 3, 2.5), Work(0.35, 0.54, 0.8), Work(0.3, 0.45, 1.2)


@attrs.frozen(kw_only=True)
class Plan:
    steps: int
    """The most. The clock and the validation rows may end training sooner."""
    timely_steps: int
    """Those for which this machine's CPU should have time."""
    seconds: float
    """For training: the budget, less what starting and testing should take."""
    expected_seconds: float
    """For the whole command."""
    rows: int
    """How many different rows should be trained on."""

    def limits(self, model: str, steps: int | None) -> Limits:
        """For a job. One that runs out of time is lost, so it gets well over the estimate."""
        steps = steps or self.timely_steps
        seconds = round(2 * self.expected_seconds * steps / self.timely_steps)
        return Limits(models=(model,), max_steps=steps, seconds=max(JOB_SECONDS, seconds))


def make_plan(
    split: Split, wording: Wording, model: str, minutes: float, steps: int | None, in_process: bool
) -> Plan:
    """Only training in this process can make a classifier, and use the validation rows."""
    size, rows = base_model.size(model), len(split.train)
    # English has about four bytes a token.
    tokens = statistics.fmean(len(row.input.encode()) for row in split.train) / 4 + 1
    work = ENCODING if is_encoder(model) else CLASSIFYING
    if not (wording.labels and in_process):
        work = WRITING
        tokens += statistics.fmean(len(row.target.encode()) for row in split.train) / 3
        tokens += TEMPLATE_TOKENS
    row = tokens * 2 * (size or SIZES[MODEL]).weights / (CORE_FLOPS * _cores())
    other = START_SECONDS + row * work.tested * (len(split.hidden) + len(split.validation))
    seconds = max(minutes * 60 - other, minutes * 20)

    epochs = (30 if wording.labels else 20) / rows ** (1 / 3)
    epochs = min(max(epochs, FEWEST_EPOCHS), MOST_EPOCHS)
    steps = steps or max(math.ceil(epochs * rows / BATCH_SIZE), FEWEST_STEPS)
    first_epoch = min(rows, seconds / (row * (work.frozen + work.trained)))
    affordable = (seconds / row - first_epoch * work.frozen) / work.trained
    timely = max(min(steps, int(affordable / BATCH_SIZE)), 1)
    seen = min(timely * BATCH_SIZE, rows + len(split.validation) * in_process)
    return Plan(
        steps=steps,
        timely_steps=timely,
        seconds=seconds,
        expected_seconds=other + row * (seen * work.frozen + timely * BATCH_SIZE * work.trained),
        rows=seen,
    )


def _cores() -> int:
    threads = os.environ.get("OMP_NUM_THREADS", "")
    cores = int(threads) if threads.isdecimal() else usable_cores()
    return min(max(cores, 1), USEFUL_CORES)
