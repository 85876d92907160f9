"""Trains the agent on Tinker."""

from importlib.util import find_spec

from aitai import Plugin, PolicyTrainer, hookimpl
from aitai_tinker import checkpoints
from aitai_tinker.options import Options


def _missing() -> str | None:
    if absent := [name for name in ("tinker", "tinker_cookbook") if not find_spec(name)]:
        return f'It needs {" and ".join(absent)}. In the checkout, run: pip install ".[tinker]"'
    return None


def _create(options: Options) -> PolicyTrainer:
    from aitai_tinker.lasting import LastingPolicy

    return LastingPolicy(options)


@hookimpl
def aitai_policy_trainers() -> list[Plugin[PolicyTrainer]]:
    return [
        Plugin(
            "tinker",
            "A LoRA agent on Tinker.",
            _create,
            options=Options,
            unavailable=_missing,
            resumable=("checkpoint_days", "prices"),
            opens=checkpoints.opens,
        )
    ]
