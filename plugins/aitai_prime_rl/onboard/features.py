"""Tests the installed prime-rl for what the worker uses.

Its version tells little: a build between two releases carries the number of the earlier one.
"""

import importlib
import importlib.metadata
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

from . import config
from .protocol import PRIME_RL, Fault, Spec

_SPEC = Spec(
    model="model",
    max_steps=1,
    seq_len=256,
    rank=8,
    alpha=16,
    target_modules=["q_proj"],
    temperature=1,
    max_completion_tokens=1,
)


def require() -> None:
    fix = f"Install prime-rl {PRIME_RL}, or rent its image."
    if not importlib.util.find_spec("prime_rl"):
        raise Fault("setup", f"{sys.executable} has no prime-rl. {fix}")
    if lacking := list(_lacking()):
        versions = [each.version for each in importlib.metadata.distributions(name="prime-rl")]
        found = " ".join(["prime-rl", *versions[:1]])
        raise Fault("setup", "\n".join([f"aitai cannot drive this {found}. {fix}", *lacking]))


def _lacking() -> Iterator[str]:
    folder = Path("model")
    serving = config.inference(folder, port=8000, length=256, rank=8, shared_gpu=True)
    # These classes refuse a key that they do not know.
    for module, name, table in (
        ("trainer", "TrainerConfig", config.trainer(_SPEC, folder, Path("output"))),
        ("orchestrator", "OrchestratorConfig", config.run(_SPEC, folder)),
        ("inference", "InferenceConfig", serving),
    ):
        try:
            getattr(importlib.import_module(f"prime_rl.configs.{module}"), name)(**table)
        except Exception as error:
            yield f"Its {name} does not take aitai's config: {_brief(error)}"
    try:
        from prime_rl.transport import (
            FileSystemTrainingBatchSender,  # noqa: F401
            TrainingBatch,
            TrainingSample,
        )

        sample = TrainingSample(
            token_ids=[0],
            mask=[True],
            env_name="job",
            **dict.fromkeys(
                ("logprobs", "temperatures", "advantages", "rl_weights", "ce_weights"), (1.0,)
            ),
        )
        TrainingBatch(examples=[sample], step=1)
    except Exception as error:
        yield f"Its trainer does not take batches from files: {_brief(error)}"


def _brief(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]
