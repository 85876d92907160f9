"""Stands in for prime-rl's programs, keeping to their command lines, files and routes.

They fail on demand and start at once, which the real programs of `tests/real` cannot.

A test steers them through files in the folder $STANDIN, and reads what they saw in its `seen`.
"""

import json
import os
import sys
import tomllib
from pathlib import Path

CONTROL = Path(os.environ["STANDIN"])


def config():
    assert sys.argv[1] == "@"
    return tomllib.loads(Path(sys.argv[2]).read_text("utf-8"))


def asked(name):
    return CONTROL / name if (CONTROL / name).exists() else None


def note(program, **facts):
    facts |= {"program": program, "pid": os.getpid(), "gpu": os.environ["CUDA_VISIBLE_DEVICES"]}
    facts["offline"] = os.environ.get("HF_HUB_OFFLINE")
    facts["download_seconds"] = os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT")
    with (CONTROL / "seen").open("a") as file:
        file.write(json.dumps(facts) + "\n")


def logprob(value):
    """That of any token, under an adapter whose matrices B hold this value."""
    return -0.5 - 100 * value


class Config:
    def __init__(self, **table):
        if (refused := asked("unknown key")) and refused.read_text() in table:
            raise ValueError(f"{refused.read_text()}: Extra inputs are not permitted")
