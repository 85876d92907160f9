"""The files beside a job that show how it came by its score."""

import json
from collections.abc import Sequence
from pathlib import Path

import attrs

from aitai.errors import redact
from aitai.job.runner import JobOutcome
from aitai.tasks.instance import TaskInstance
from aitai.types.events import JobResult
from aitai.types.tasks import Item

TRAINING, HIDDEN = "training.json", "hidden.jsonl"


def write_evidence(folder: Path, outcome: JobOutcome, items: Sequence[Item]) -> None:
    """What training saw, and the replies to each hidden item before and after."""
    if trained := outcome.trained:
        # The job gives the prompts, the result the time, and the groups the samples.
        record = attrs.asdict(
            trained, filter=attrs.filters.exclude("prompts", "seconds", "samples")
        )
        (folder / TRAINING).write_text(redact(json.dumps(record)), "utf-8")
    if (before := outcome.before) and (after := outcome.after):
        rows = [
            attrs.asdict(item)
            | {"before": before.replies[i], "after": after.replies[i]}
            | {"pre": before.scores[i], "post": after.scores[i]}
            | ({"earlier": after.earlier[i]} if any(after.earlier) else {})
            | ({"parts": after.parts[i]} if any(after.parts) else {})
            for i, item in enumerate(items)
        ]
        (folder / HIDDEN).write_text("".join(f"{json.dumps(row)}\n" for row in rows), "utf-8")


def write_result(folder: Path, result: JobResult, instance: TaskInstance) -> None:
    """With all that it takes to ask the folder's adapter as the test did."""
    task, start = instance.task, getattr(instance.family, "prompt_start", "")
    asking = {"prompt_start": start, "lead_in": task.lead_in, "reply_tokens": task.reply_tokens}
    text = json.dumps(attrs.asdict(result) | asking, indent=1)
    (folder / "result.json").write_text(text, "utf-8")
