"""The one process in which job code runs. It lists the job's prompts, and plays its rollouts.

It says `{"jailed": true}` before it touches the job. Nothing that it says after that is trusted.
"""

import asyncio
import importlib
import itertools
import json
import os
import random
import re
import sys
import traceback
from pathlib import Path
from typing import Any

import numpy as np
import verifiers.v1 as vf
from verifiers.v1.utils.generic import concrete_type

from . import jail

MAX_TASKS = 50_000
# aitai's own job/rollouts.py, which is laid into this package when it is sent to a machine.
rollouts = importlib.import_module(".rollouts", __package__)


def matching(layers: list[str], patterns: list[str]) -> list[str]:
    """prime-rl's rule. It is applied here because a pattern can take for ever to match."""

    def matches(layer: str, pattern: str) -> bool:
        if set(pattern) & set(".*+?^$[]{}|()\\"):
            return re.search(pattern, layer) is not None
        return pattern in layer.split(".")

    return [layer for layer in layers if any(matches(layer, each) for each in patterns)]


async def load() -> tuple[Any, list[Any]]:
    module = importlib.import_module("taskset")
    exported = [getattr(module, name, None) for name in module.__all__]
    classes: list[Any] = [each for each in exported if isinstance(each, type)]
    [kind] = [each for each in classes if vf.Taskset in each.__mro__[1:]]
    config = concrete_type(kind, vf.TasksetConfig, origin=vf.Taskset) or vf.TasksetConfig
    world = rollouts.World(taskset := kind(config(id="taskset")), classes)
    return world, [await world.add(task) for task in itertools.islice(taskset, MAX_TASKS)]


def describe(error: BaseException, folder: Path) -> dict[str, Any]:
    # verifiers wraps the job's exception, and the innermost one has the line.
    while error.__cause__:
        error = error.__cause__
    frames = traceback.extract_tb(error.__traceback__)
    lines = [each.lineno for each in frames if each.filename == str(folder / "taskset.py")]
    return {"error": f"{type(error).__name__}: {error}", "line": lines[-1] if lines else None}


def main(user: int, folder: Path, seed: int) -> None:
    # The job's own prints and reads must not touch the pipes.
    requests, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.chdir(folder)
    jail.enter(user)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)
    answers.write('{"jailed": true}\n')
    sys.path.append(str(folder))
    random.seed(seed)
    np.random.seed(seed % 2**32)
    world: Any = None
    with asyncio.Runner() as runner:
        for request in map(json.loads, requests):
            answer: dict[str, Any]
            try:
                if "patterns" in request:
                    answer = {"layers": matching(request["layers"], request["patterns"])}
                elif "move" in request:
                    answer = {"result": runner.run(world.move(*request["move"]))}
                else:
                    world, chats = runner.run(load())
                    answer = {"chats": chats}
            except BaseException as error:
                answer = describe(error, folder)
            answers.write(json.dumps(answer) + "\n")


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
