"""Settings and replies for an agent on the local Tinker server."""

import itertools
import json

import attrs

from support.plugins import QUICK, Echo
from tinkering.server import CHECKPOINT_BYTES

PRICES = {"prefill": 2.0, "cached_prefill": 0.5, "sample": 7.0, "train": 5.0}


def table(tinker, **options):
    return {"model": tinker.base.name, "renderer": "qwen3_5", "prices": PRICES, **options}


def xml(name, **arguments):
    """A tool call as Qwen3.5 and 3.6 write it."""
    values = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in arguments.items())
    return f"<tool_call>\n<function={name}>\n{values}</function>\n</tool_call>"


def thought(*calls, thinking="Let me see."):
    return f"{thinking}\n</think>\n\n" + "\n".join(calls)


def settings(tinker, model):
    """For a whole run in which every other episode has its first submission refused."""
    task = Echo().task(0, "small")
    task = attrs.evolve(task, limits=attrs.evolve(task.limits, models=(model,)))
    files = Echo().reference_job(task).items()
    job = thought(*(xml("write_file", path=k, content=v) for k, v in files), xml("submit"))
    hasty = itertools.cycle([True, False])

    def author(prompt, seed):
        return thought(xml("submit")) if "<tool_response>" not in prompt and next(hasty) else job

    tinker.author = author
    return {
        **{f"policy.{key}": value for key, value in table(tinker).items() if key != "prices"},
        **{f"policy.prices.{kind}": price for kind, price in PRICES.items()},
        **QUICK,
        "policy.name": "tinker",
        "policy.context_tokens": 8000,
        "episode.max_turns": 2,
        "tasks.models": [model],
        "tasks.held_out": [],
    }


def bill(tinker):
    """What the tokens cost by the server's own count, and the checkpoints for three months."""
    tokens = sum(PRICES[kind] * count for kind, count in tinker.tokens.items()) / 1e6
    return tokens + len(tinker.kept("weights")) * CHECKPOINT_BYTES / 1e9 * 3 * 0.10


def newest(tinker, run):
    """The state that the run's newest checkpoint names."""
    path = max(run.glob("checkpoints/[0-9]*/tinker.json"))
    return tinker.saved[json.loads(path.read_text())["state"]]
