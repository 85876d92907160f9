"""The one process in which job code runs. It lists the job's prompts, and scores replies.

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
from verifiers.v1.state import state_cls
from verifiers.v1.utils.generic import concrete_type

from . import jail

MAX_TASKS = 50_000


def matching(layers: list[str], patterns: list[str]) -> list[str]:
    """prime-rl's rule. It is applied here because a pattern can take for ever to match."""

    def matches(layer: str, pattern: str) -> bool:
        if set(pattern) & set(".*+?^$[]{}|()\\"):
            return re.search(pattern, layer) is not None
        return pattern in layer.split(".")

    return [layer for layer in layers if any(matches(layer, each) for each in patterns)]


def load() -> list[Any]:
    module = importlib.import_module("taskset")
    exported = [getattr(module, name, None) for name in module.__all__]
    classes: list[Any] = [each for each in exported if isinstance(each, type)]
    [taskset] = [each for each in classes if vf.Taskset in each.__mro__[1:]]
    config = concrete_type(taskset, vf.TasksetConfig, origin=vf.Taskset) or vf.TasksetConfig
    return list(itertools.islice(taskset(config(id="taskset")), MAX_TASKS))


def chat(task: Any) -> list[Any]:
    prompt, system = task.data.prompt, task.data.system_prompt
    opening = [vf.SystemMessage(content=system)] if system else []
    return [*opening, *([vf.UserMessage(content=prompt)] if isinstance(prompt, str) else prompt)]


def text(message: Any) -> str:
    content = message.content or ""
    return content if isinstance(content, str) else "\n".join(part.text for part in content)


async def score(task: Any, reply: str) -> float:
    messages = [*chat(task), vf.AssistantMessage(content=reply)]
    trace: Any = vf.Trace(
        task=vf.TraceTask(type=type(task).__name__, data=task.data),
        state=state_cls(type(task))(),
        agent=vf.AgentInfo(config=vf.AgentConfig()),
        nodes=[
            vf.MessageNode(parent=n - 1 if n else None, message=each, sampled=each is messages[-1])
            for n, each in enumerate(messages)
        ],
    )
    await task.score(trace)
    return float(trace.reward)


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
    tasks: list[Any] = []
    with asyncio.Runner() as runner:
        for request in map(json.loads, requests):
            answer: dict[str, Any]
            try:
                if "patterns" in request:
                    answer = {"layers": matching(request["layers"], request["patterns"])}
                elif "reply" in request:
                    answer = {"reward": runner.run(score(tasks[request["task"]], request["reply"]))}
                else:
                    tasks = load()
                    answer = {"chats": [[[m.role, text(m)] for m in chat(each)] for each in tasks]}
            except BaseException as error:
                answer = describe(error, folder)
            answers.write(json.dumps(answer) + "\n")


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
