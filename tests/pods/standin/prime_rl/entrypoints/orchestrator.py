"""Asks the worker for prompts and rewards as the bridge does. A reply is a word of its prompt."""

import json
import os
import random
import socket
import statistics
import time
from pathlib import Path

from prime_rl import asked, config

table, bridge, rng = config(), Path(os.environ["PYTHONPATH"].split(":")[0]), random.Random(0)
run = Path(table["output_dir"], "run_default")
run.mkdir()


def ask(**request):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(bridge / "socket"))
        connection.sendall(json.dumps(request).encode() + b"\n")
        answer = connection.makefile().readline()
    # prime-rl drops a rollout that fails, and goes on for ever.
    while not answer:
        time.sleep(1)
    return json.loads(answer)


count, drawn = int((bridge / "count").read_text()), 0
for step in range(1, table["max_steps"] + 1):
    rewards = []
    for _ in range(table["orchestrator"]["batch_size"] // table["orchestrator"]["group_size"]):
        task, drawn = drawn % count, drawn + 1
        while asked("rollouts fail"):
            ask(failure="upstream 500")
        for _ in range(table["orchestrator"]["group_size"]):
            result = ask(rollout=(rollout := str(rng.random())), task=task)
            while isinstance(result, list):
                result = ask(rollout=rollout, reply=rng.choice(result[-1]["content"].split()))
            rewards.append(result)
    row = {"step": step, "train/agg/all/agent/reward/mean": statistics.fmean(rewards)}
    with (run / "metrics.jsonl").open("a") as file:
        file.write(json.dumps(row) + "\n")
    (run / f"batch_{step}").touch()
